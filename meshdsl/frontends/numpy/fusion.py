"""Decide which steps are needed, and which formulas are computed inside the one step that reads them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from meshdsl.frontends.numpy.recording import Block
from meshdsl.frontends.numpy.values import (
    Assertion,
    Derived,
    Formula,
    Indices,
    Loop,
    Nest,
    Step,
    Value,
    evaluated,
    reads,
    reads_arrays,
    root,
)
from meshdsl.scalar.expressions import Scalar, Symbol
from meshdsl.scalar.quasi_affine import value_range

_MOST_FORMULAS = 512
_MOST_READS = 32
"""Each takes a register for its address and a stream of the prefetcher."""
_MOST_NAMES = 32
"""The reader recurses into each named formula."""


@dataclass(eq=False)
class Host:
    """A step with all that is fused into it."""

    step: Formula | Nest
    position: int
    reads: set[tuple[Value, Indices]] = field(default_factory=set)
    formulas: int = 0
    names: int = 0


class Fusion:
    def __init__(self, block: Block, outputs: Sequence[Value]) -> None:
        self.needed: set[Step] = set(outputs)
        self.fused: set[Value] = set()
        self._whole = set(outputs)
        self._uses: dict[Value, set[tuple[Host, Indices]]] = defaultdict(set)
        self._hosts: dict[Step, Host] = {}
        self._visit(block)

    def overlaps(self, nest: Nest) -> bool:
        """Whether it may read an element of its start that another iteration replaces."""
        start = nest.starts[0]
        return any(
            value is not start or (indices != nest.indices and not _are_apart(indices, nest))
            for value, indices in self._hosts[nest].reads
            if root(value) is root(start)
        )

    def _visit(self, block: Block) -> None:
        updated_at: dict[Value, int] = {}
        for position, step in reversed(list(enumerate(block.steps))):
            if isinstance(step, Assertion) or (
                isinstance(step, Nest | Loop) and not self.needed.isdisjoint(step.results)
            ):
                self.needed.add(step)
            if step not in self.needed:
                continue
            match step:
                case Formula() if use := self._only_use(step, updated_at):
                    self._fuse(step, *use)
                case Formula():
                    self._read(self._host(step, position), [step.expression])
                case Nest():
                    self._read(self._host(step, position), [*step.indices, *step.expressions])
                    self._need(*step.starts)
                    updated_at.update(dict.fromkeys(map(root, step.starts), position))
                case Loop():
                    self._need(*step.carried, *(each.final for each in step.carried if each.final))
                    self._need_for(step.count)
                    self._visit(step.body)
                    updated_at.update({root(each.source): position for each in step.carried})
                case Assertion():
                    self._need_for(step.expression)
                case Derived():
                    self._need(step.source)

    def _host(self, step: Formula | Nest, position: int) -> Host:
        return self._hosts.setdefault(step, Host(step, position))

    def _need(self, *values: Value) -> None:
        self.needed.update(values)
        self._whole.update(values)

    def _need_for(self, expression: Scalar | None) -> None:
        self._need(*(value for value, _ in reads([expression] if expression else [])))

    def _read(self, host: Host, expressions: Sequence[Scalar]) -> None:
        for value, indices in reads(expressions):
            self.needed.add(value)
            self._uses[value].add((host, indices))
            host.reads.add((value, indices))

    def _fuse(self, step: Formula, host: Host, indices: Indices) -> None:
        self.fused.add(step)
        host.reads.remove((step, indices))
        host.formulas, host.names = host.formulas + 1, host.names + bool(step.name)
        self._read(host, [evaluated(step.expression, indices)])

    def _only_use(self, step: Formula, updated_at: dict[Value, int]) -> tuple[Host, Indices] | None:
        """Its one use, if computing it there repeats no work and keeps no old contents alive."""
        if step in self._whole or not step.fusible or len(self._uses[step]) != 1:
            return None
        ((host, indices),) = self._uses[step]
        user = host.step
        fits = (
            user.block is step.block
            and (isinstance(user, Formula) or user.fusible)
            and math.prod(user.shape if isinstance(user, Formula) else user.extents) <= step.size
            and not any(map(reads_arrays, indices))
            and host.formulas < _MOST_FORMULAS
            and host.names < _MOST_NAMES
            and sum(bool(value.shape) for value, _ in host.reads) < _MOST_READS
            and all(
                updated_at.get(root(value), math.inf) >= host.position
                for value, _ in reads([step.expression])
            )
        )
        return (host, indices) if fits else None


def _are_apart(indices: Indices, nest: Nest) -> bool:
    """Whether, along some dimension, all that these subscripts reach lies beside all that the nest stores."""
    theirs, ours = ([Symbol("index", "at", range(extent)) for extent in nest.extents] for _ in range(2))
    for read, stored in zip(indices, nest.indices, strict=True):
        gaps = None if reads_arrays(read) else value_range(evaluated(read, theirs) - evaluated(stored, ours))
        if gaps is not None and 0 not in gaps:
            return True
    return False
