"""The totals that a reduction's loops carry: how they start, take in terms, and are stored."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

from mlir import ir

from meshdsl.lowering.building.iterations import Positions, compute, load, store
from meshdsl.lowering.building.structured import Structured
from meshdsl.lowering.scalars import floats
from meshdsl.lowering.scalars.accumulators import Accumulator, State, WideSum, divided
from meshdsl.lowering.scalars.extrema import Extremum
from meshdsl.lowering.scalars.sums import FEW_TERMS, accumulation, is_sum
from meshdsl.mlir.traversal import body, terminator


def updates(op: Structured) -> list[list[ir.Operation]]:
    """For each output, the ops that add to it or multiply it, if that is all that happens to it."""
    last = terminator(body(op.op))
    found = [accumulation(total, last) for total in op.accumulators]
    return [
        steps if steps and steps[-1].result == value else []
        for steps, value in zip(found, last.operands, strict=True)
    ]


def term_count(op: Structured) -> float:
    """Of each total. It is infinite if it isn't known yet."""
    return math.prod(math.inf if (size := op.static_size(x)) is None else size for x in op.reductions)


@dataclass(frozen=True)
class Totals:
    """Those of each output at each of some places. A state has all their parts in a row."""

    op: Structured
    accumulators: Sequence[Accumulator]
    places: Sequence[Positions] = ()

    @classmethod
    def of(cls, op: Structured, *, with_keys: bool) -> Self:
        widens = floats.may_widen(op.op) and term_count(op) > FEW_TERMS

        def accumulator(total: ir.Value, updated: ir.Value, steps: list[ir.Operation]) -> Accumulator:
            if widens and is_sum(steps):
                return WideSum.of(total.type)
            return (with_keys and Extremum.of(total, updated)) or Accumulator(total.type)

        return cls(op, list(map(accumulator, op.accumulators, op.yielded, updates(op))))

    def at(self, *places: Positions) -> Self:
        return replace(self, places=places)

    def plain(self, kind: type[WideSum]) -> Self:
        """With the sums of this kind carried as they are."""
        accumulators = [Accumulator(x.element) if isinstance(x, kind) else x for x in self.accumulators]
        return replace(self, accumulators=accumulators)

    def start(self) -> State:
        outputs = product(self.places, zip(self.accumulators, self.op.outputs, strict=True))
        return _joined(each.start(load(output, at)) for at, (each, output) in outputs)

    def step(self, state: State, term: Positions) -> State:
        states, updated = iter(self._divided(state)), []
        for place in self.places:
            at, own = {**place, **term}, [next(states) for _ in self.accumulators]
            shown = [each.shown(part) for each, part in zip(self.accumulators, own, strict=True)]
            results = compute(self.op, at, [*(load(access, at) for access in self.op.inputs), *shown])
            updated += [
                x.updated(*rest) for x, *rest in zip(self.accumulators, own, shown, results, strict=True)
            ]
        return _joined(updated)

    def with_subtotals(
        self, state: State, kind: type[WideSum], build: "Callable[[Totals, State], State]"
    ) -> State:
        """`build` takes in some terms, but sums of this kind only get them as one plain subtotal."""
        inner, before = self.plain(kind), list(zip(self._all, self._divided(state), strict=True))
        starts = _joined([each.zero()] if isinstance(each, kind) else own for each, own in before)
        return _joined(
            each.added(own, *end) if isinstance(each, kind) else end
            for (each, own), end in zip(before, inner._divided(build(inner, starts)), strict=True)
        )

    def finish(self, state: State) -> None:
        states = iter(self._divided(state))
        for at in self.places:
            store(self.op, at, [each.value(next(states)) for each in self.accumulators])

    @property
    def _all(self) -> list[Accumulator]:
        return [*self.accumulators] * len(self.places)

    def _divided(self, state: State) -> list[State]:
        return divided(state, self._all)


def _joined(states: Iterable[State]) -> State:
    return [part for state in states for part in state]
