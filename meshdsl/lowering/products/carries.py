"""Keep a very deep product accurate: every few stretches, its result moves to a wide sum and starts anew."""

from dataclasses import dataclass
from typing import Self

from mlir import ir
from mlir.dialects import arith, memref

from meshdsl.lowering.products.axes import count
from meshdsl.lowering.products.bands import Band
from meshdsl.lowering.products.blocking import Blocking
from meshdsl.lowering.products.contractions import RESULT, Contraction
from meshdsl.lowering.scalars.accumulators import StoredStates, WideSum
from meshdsl.mlir.control import for_loop, if_then
from meshdsl.mlir.indices import DYNAMIC, Index, index, is_less, plus, remainder, select, times

_STRETCHES = 16
"""Adding up so many loses less than one stretch does on its own."""


@dataclass(frozen=True)
class Carry:
    """The wide sums of one block."""

    total: WideSum
    states: StoredStates
    columns: int
    period: int
    depth: Index

    @classmethod
    def of(cls, product: Contraction, blocking: Blocking, rows: Index) -> Self | None:
        """Sums of zero, unless the product is known to be too shallow to need them."""
        period, depth = _STRETCHES * blocking.depth, count(product.depth)
        if isinstance(depth, int) and depth <= period:
            return None
        total, size = (
            WideSum.of(product.element),
            select(is_less(period, depth), times(rows, blocking.columns), 0),
        )
        states = StoredStates(
            [memref.alloc(ir.MemRefType.get([DYNAMIC], x), [size], []) for x in total.types]
        )
        with for_loop(0, size) as at:
            states.store(total.start(total.zero()), [at])
        return cls(total, states, blocking.columns, period, depth)

    def continues(self, done: Index) -> ir.Value:
        """Whether the result still holds its terms up to this depth."""
        return arith.ori(is_less(done, 1), is_less(0, remainder(done, self.period)))

    def collect(self, band: Band, skipped: Index, done: Index) -> None:
        """Call this after each stretch of a band, which lies so many rows down its block."""
        is_due = arith.ori(is_less(remainder(done, self.period), 1), is_less(self.depth, plus(done, 1)))
        with (
            if_then(arith.andi(is_less(self.period, self.depth), is_due)),
            band.elements([RESULT]) as element,
        ):
            row, column, [place] = element
            at = [index(plus(times(plus(skipped, row), self.columns), column))]
            state = self.total.added(self.states.load(at), memref.load(*place))
            self.states.store(state, at)
            memref.store(self.total.value(state), *place)
