"""The accumulators that a reduction's loops carry: how they are initialised, updated and stored."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

from mlir import ir

from meshdsl.lowering.scalars import floats
from meshdsl.lowering.scalars.accumulators import Accumulator, State, WideSum, split_states
from meshdsl.lowering.scalars.extrema import Extremum
from meshdsl.lowering.scalars.sums import FEW_TERMS, is_sum, reduction_chain
from meshdsl.lowering.utils.iterations import LoopIndices, accumulate, load, store
from meshdsl.lowering.utils.linalg_ops import LinalgOp
from meshdsl.mlir.traversal import body, terminator


def reduction_chains(op: LinalgOp) -> list[list[ir.Operation]]:
    """For each output, its chain of additions or multiplications. It is empty for any other update."""
    last = terminator(body(op.op))
    found = [reduction_chain(total, last) for total in op.output_arguments]
    return [
        steps if steps and steps[-1].result == value else []
        for steps, value in zip(found, last.operands, strict=True)
    ]


def term_count(op: LinalgOp) -> float:
    """The number of terms of each output element. It is infinite if a size is dynamic."""
    return math.prod(math.inf if (size := op.static_size(x)) is None else size for x in op.reductions)


@dataclass(frozen=True)
class ReductionState:
    """The accumulators of each output at one or more positions. A `State` is all their values in a row."""

    op: LinalgOp
    accumulators: Sequence[Accumulator]
    places: Sequence[LoopIndices] = ()

    @classmethod
    def of(cls, op: LinalgOp, *, with_keys: bool) -> Self:
        """With `with_keys`, float extrema are carried as integer keys."""
        widens = floats.may_widen(op.op) and term_count(op) > FEW_TERMS

        def accumulator(total: ir.Value, updated: ir.Value, steps: list[ir.Operation]) -> Accumulator:
            if widens and is_sum(steps):
                return WideSum.of(total.type)
            return (with_keys and Extremum.of(total, updated)) or Accumulator(total.type)

        return cls(op, list(map(accumulator, op.output_arguments, op.yielded, reduction_chains(op))))

    def at(self, *places: LoopIndices) -> Self:
        return replace(self, places=places)

    def plain(self, kind: type[WideSum]) -> Self:
        """A copy that carries the sums of this kind in their own type."""
        accumulators = [Accumulator(x.element) if isinstance(x, kind) else x for x in self.accumulators]
        return replace(self, accumulators=accumulators)

    def start(self) -> State:
        outputs = product(self.places, zip(self.accumulators, self.op.outputs, strict=True))
        return _joined(each.start(load(output, at)) for at, (each, output) in outputs)

    def step(self, state: State, term: LoopIndices) -> State:
        states, updated = iter(self._split(state)), []
        for place in self.places:
            at, own = {**place, **term}, [next(states) for _ in self.accumulators]
            argument = [each.argument(part) for each, part in zip(self.accumulators, own, strict=True)]
            results = accumulate(self.op, at, argument)
            updated += [
                x.updated(*rest) for x, *rest in zip(self.accumulators, own, argument, results, strict=True)
            ]
        return _joined(updated)

    def with_subtotals(
        self, state: State, kind: type[WideSum], build: "Callable[[ReductionState, State], State]"
    ) -> State:
        """`build` adds some terms. Sums of this kind receive them as one subtotal in their own type."""
        inner, before = self.plain(kind), list(zip(self._all, self._split(state), strict=True))
        starts = _joined([each.zero()] if isinstance(each, kind) else own for each, own in before)
        return _joined(
            each.added(own, *end) if isinstance(each, kind) else end
            for (each, own), end in zip(before, inner._split(build(inner, starts)), strict=True)
        )

    def finish(self, state: State) -> None:
        states = iter(self._split(state))
        for at in self.places:
            store(self.op, at, [each.value(next(states)) for each in self.accumulators])

    @property
    def _all(self) -> list[Accumulator]:
        return [*self.accumulators] * len(self.places)

    def _split(self, state: State) -> list[State]:
        return split_states(state, self._all)


def _joined(states: Iterable[State]) -> State:
    return [part for state in states for part in state]
