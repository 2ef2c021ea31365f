"""Keep a product's right operand packed, one K block at a time, with double buffering.

While one K block is in use, the next is packed beside it: a slice after each row block, which the
micro-kernel has prefetched meanwhile. A whole K block would leave the cache again before it is packed.
"""

from dataclasses import dataclass

from mlir import ir

from meshdsl.lowering.products.blocking import Blocking
from meshdsl.lowering.products.contractions import RIGHT, Contraction
from meshdsl.lowering.products.packing import PackSource, pack, scale
from meshdsl.lowering.products.prefetch import PrefetchList
from meshdsl.lowering.products.strided_loops import (
    StridedLoop,
    collapsed,
    count,
    flat,
    is_contiguous,
    of_operand,
    store_offsets,
)
from meshdsl.mlir.control import for_loop, if_then
from meshdsl.mlir.indices import (
    Index,
    ceil_div,
    is_less,
    minimum,
    minus,
    plus,
    quotient,
    remainder,
    select,
    times,
)

_GRAIN = 16
"""A slice's depth is a multiple of any vector's lanes."""


@dataclass(frozen=True)
class PackedRight:
    product: Contraction
    blocking: Blocking
    memory: ir.Value
    columns: Index
    row_blocks: Index
    to_next_block: Index
    """The offset from this result block's part of the operand to the next one's."""
    buffer: ir.Value
    """Room for `blocking.k_blocks` packed K blocks."""
    table: ir.Value

    def panels(self, first: Index) -> ir.Value:
        """The packed panels of the K block that starts at this depth."""
        slot = remainder(quotient(first, self.blocking.depth), self.blocking.k_blocks)
        return flat(self.buffer, times(slot, self.blocking.depth * self.blocking.columns))

    def pack_ahead(self, done: Index, block: Index) -> None:
        """Call this before each row block. Before the first, it completes the current K block."""
        is_first = is_less(block, 1)
        if self.blocking.k_blocks == 1:
            with if_then(is_first):
                self._pack(0, count(self.product.depth), 0, count(self.product.depth))
            return
        first = select(is_first, done, plus(done, self.blocking.depth))
        depth = minimum(minus(count(self.product.depth), first), self.blocking.depth)
        number = minus(select(is_first, self.row_blocks, block), 1)
        start = select(is_less(first, 1), 0, times(number, self._slice_depth()))
        end = minimum(times(plus(number, 1), self._slice_depth()), depth)
        with if_then(is_less(start, end)):
            self._pack(first, depth, start, minus(end, start))

    def prefetch_next(self, prefetches: PrefetchList, done: Index, block: Index) -> None:
        if len(deep := collapsed(of_operand(RIGHT, self.product.depth))) == 1:
            following, [stride] = plus(done, self.blocking.depth), deep[0].strides
            remains = is_less(following, count(self.product.depth))
            k_block = select(remains, times(following, stride), self.to_next_block)
            skipped = minimum(times(block, self._slice_depth()), self.blocking.depth)
            down = StridedLoop(minimum(self._slice_depth(), minus(self.blocking.depth, skipped)), (stride,))
            across = StridedLoop(self.columns, (self.product.columns.strides[RIGHT],))
            prefetches.add(self.memory, plus(k_block, times(skipped, stride)), [down, across])

    def _slice_depth(self) -> Index:
        return times(ceil_div(self.blocking.depth, times(self.row_blocks, _GRAIN)), _GRAIN)

    def _pack(self, first: Index, depth: Index, start: Index, length: Index) -> None:
        product, width = self.product, self.blocking.tile.columns
        store_offsets(self.table, of_operand(RIGHT, product.depth), plus(first, start), length)
        stride, is_contiguous_in_k = product.columns.strides[RIGHT], is_contiguous(RIGHT, product.depth)
        panels = flat(self.panels(first), times(start, width))
        source = PackSource(self.memory, self.table, stride, length, self.columns, is_contiguous_in_k)
        pack(source, panels, width, depth)
        if factors := product.factors[RIGHT]:
            with for_loop(0, self.columns, width) as column:
                scale(flat(panels, times(column, depth)), times(length, width), factors)
