"""Producer-consumer fusion: compute a `GenerateOp` inside the one op that reads it."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from meshdsl.scalar.expressions import Scalar
from meshdsl.tensor.elements import as_read, evaluated, reads, reads_arrays, rewritten, tensors_in
from meshdsl.tensor.ir import (
    ForOp,
    GenerateOp,
    IfOp,
    ImperativeOp,
    Indices,
    LoopOp,
    RoutineOp,
    Shape,
    TensorBlock,
    TensorFunction,
    UpdateOp,
    Value,
)
from meshdsl.tensor.nest_formation import is_nest
from meshdsl.tensor.sizes import capacities
from meshdsl.tensor.traversal import expressions, lengths, map_expressions, operands, regions, root

_MOST_PRODUCERS = 512
_MOST_READS = 32
"""Each takes a register for its address and a stream of the prefetcher."""
_MOST_NAMES = 32
"""Lowering recurses into each named producer."""


@dataclass(eq=False)
class _Group:
    """A consumer with all that is fused into it."""

    consumer: GenerateOp | UpdateOp
    position: int
    reads: set[tuple[Value, Indices]] = field(default_factory=set)
    producers: int = 0
    names: int = 0


def fuse(function: TensorFunction) -> TensorFunction:
    """A fused producer disappears, unless it has a name. Then it stays, marked `is_fused`."""
    _Fuser(function.live_out).visit(function.body)
    return function


class _Fuser:
    def __init__(self, live_out: Iterable[Value]) -> None:
        self._in_memory = set(live_out)
        self._uses: dict[Value, set[tuple[_Group, Indices]]] = defaultdict(set)

    def visit(self, block: TensorBlock, in_nest: bool = False) -> Iterable[Value]:
        """Goes backwards, so that all uses of a value are known when it is reached. Gives what it updates."""
        updated_at: dict[Value, int] = {}
        for position, op in reversed(list(enumerate(block.ops))):
            if isinstance(op, GenerateOp) and in_nest and lengths(op):
                op.fusible = True  # It can't be a kernel, and no inspector sees through scratch memory.
            if isinstance(op, GenerateOp) and (use := self._only_use(op, updated_at)):
                self._join(op, *use)
            elif isinstance(op, GenerateOp | UpdateOp):
                self._read(_Group(op, position), expressions(op))
            else:
                self._in_memory |= tensors_in(expressions(op))
            self._in_memory.update(operands(op), tensors_in(lengths(op)))
            for region in regions(op):
                updated = self.visit(region, in_nest or (isinstance(op, ForOp) and is_nest(op)))
                updated_at.update(dict.fromkeys(updated if isinstance(op, IfOp) else (), position))
            if isinstance(op, UpdateOp | ImperativeOp | RoutineOp):
                updated_at.update(dict.fromkeys(map(root, op.starts), position))
            elif isinstance(op, LoopOp):
                updated_at.update({root(each.source): position for each in op.carried})
        _substitute(block)
        return updated_at

    def _read(self, group: _Group, scalars: Iterable[Scalar]) -> None:
        for value, indices in reads(scalars):
            self._uses[value].add((group, indices))
            group.reads.add((value, indices))

    def _join(self, producer: GenerateOp, group: _Group, indices: Indices) -> None:
        producer.is_fused = True
        group.reads.remove((producer, indices))
        group.producers, group.names = group.producers + 1, group.names + bool(producer.name)
        self._read(group, [evaluated(producer.expression, indices)])

    def _only_use(self, op: GenerateOp, updated_at: dict[Value, int]) -> tuple[_Group, Indices] | None:
        """Its one use, if computing it there repeats no work and keeps no old contents alive."""
        if op in self._in_memory or not op.fusible or len(self._uses[op]) != 1:
            return None
        ((group, indices),) = self._uses[op]
        user = group.consumer
        # Only an assignment is kept from reading what it has just written, by `assign_in_place`.
        last_read = group.position + (isinstance(user, UpdateOp) and not user.is_assignment)
        iterations = (
            _count(user.shape) / user.recomputes if isinstance(user, GenerateOp) else _count(user.extents)
        )
        fits = (
            user.block is op.block
            and (isinstance(user, GenerateOp) or user.fusible)
            and iterations <= _count(op.shape)
            and not any(map(reads_arrays, indices))
            and group.producers < _MOST_PRODUCERS
            and group.names < _MOST_NAMES
            and sum(bool(value.shape) for value, _ in group.reads) < _MOST_READS
            and all(
                updated_at.get(root(value), math.inf) >= last_read for value in tensors_in([op.expression])
            )
        )
        return (group, indices) if fits else None


def _count(extents: Shape) -> int:
    return math.prod(capacities(extents))


def _substitute(block: TensorBlock) -> None:
    """Moves the expressions of the fused producers that have no name into their readers."""
    gone: dict[Value, Scalar] = {}

    def element(part: Scalar) -> Scalar:
        found = as_read(part)
        return evaluated(gone[found[0]], found[1]) if found and found[0] in gone else part

    for op in block.ops:
        if isinstance(op, GenerateOp | UpdateOp) and not gone.keys().isdisjoint(tensors_in(expressions(op))):
            map_expressions(op, lambda each: rewritten(each, element))
        if isinstance(op, GenerateOp) and op.is_fused and (lengths(op) or not (op.name and op.shape)):
            gone[op] = op.expression
    block.ops = [op for op in block.ops if op not in gone]
