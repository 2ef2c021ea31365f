"""Keep a very deep product accurate: every few K blocks, add its result to a wide sum and restart it."""

from dataclasses import dataclass
from typing import Self

from mlir import ir
from mlir.dialects import arith, memref

from meshdsl.lowering.products.blocking import Blocking
from meshdsl.lowering.products.contractions import RESULT, Contraction
from meshdsl.lowering.products.row_blocks import RowBlock
from meshdsl.lowering.products.strided_loops import count
from meshdsl.lowering.scalars.accumulators import StateBuffers, WideSum
from meshdsl.mlir.control import for_loop, if_then
from meshdsl.mlir.indices import DYNAMIC, Index, index, is_less, plus, remainder, select, times

_K_BLOCKS_PER_FLUSH = 16
"""Adding up so many subtotals loses less accuracy than one K block does on its own."""


@dataclass(frozen=True)
class DeepSums:
    """The wide accumulators of one block of the result."""

    total: WideSum
    states: StateBuffers
    columns: int
    period: int
    depth: Index

    @classmethod
    def of(cls, product: Contraction, blocking: Blocking, rows: Index) -> Self | None:
        """Builds zeroed accumulators. `None` if the product is known to be too shallow to need them."""
        period, depth = _K_BLOCKS_PER_FLUSH * blocking.depth, count(product.depth)
        if isinstance(depth, int) and depth <= period:
            return None
        total = WideSum.of(product.element)
        size = select(is_less(period, depth), times(rows, blocking.columns), 0)
        types = [ir.MemRefType.get([DYNAMIC], each) for each in total.types]
        states = StateBuffers([memref.alloc(type, [size], []) for type in types])
        with for_loop(0, size) as at:
            states.store(total.start(total.zero()), [at])
        return cls(total, states, blocking.columns, period, depth)

    def continues(self, done: Index) -> ir.Value:
        """Whether the result holds earlier terms at this depth, rather than having just been flushed."""
        return arith.ori(is_less(done, 1), is_less(0, remainder(done, self.period)))

    def flush(self, block: RowBlock, skipped: Index, done: Index) -> None:
        """Call this after each K block of a row block, which starts `skipped` rows down."""
        is_due = arith.ori(is_less(remainder(done, self.period), 1), is_less(self.depth, plus(done, 1)))
        is_deep = is_less(self.period, self.depth)
        with if_then(arith.andi(is_deep, is_due)), block.elements([RESULT]) as (row, column, [place]):
            at = [index(plus(times(plus(skipped, row), self.columns), column))]
            state = self.total.added(self.states.load(at), memref.load(*place))
            self.states.store(state, at)
            memref.store(self.total.value(state), *place)
