"""Keep the right operand of a product packed, one stretch of its depth at a time.

While one stretch is in use, the next is packed beside it: a slice after each band of rows, which the
micro-kernel has fetched meanwhile. A whole stretch would not stay in the cache until it is packed.
"""

from dataclasses import dataclass

from mlir import ir

from meshdsl.lowering.products.axes import Axis, count, flat, is_one_run, merged, of_operand, tabulate
from meshdsl.lowering.products.blocking import Blocking
from meshdsl.lowering.products.contractions import RIGHT, Contraction
from meshdsl.lowering.products.panels import Slab, pack, scale
from meshdsl.lowering.products.prefetch import Lookahead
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
class Stretches:
    product: Contraction
    blocking: Blocking
    memory: ir.Value
    columns: Index
    bands: Index
    to_next_block: Index
    """How far the next block's part of the operand is from this one's."""
    buffer: ir.Value
    """Room for `blocking.stretches` packed stretches."""
    table: ir.Value

    def panels(self, first: Index) -> ir.Value:
        """Of the stretch that starts at this depth."""
        turn = remainder(quotient(first, self.blocking.depth), self.blocking.stretches)
        return flat(self.buffer, times(turn, self.blocking.depth * self.blocking.columns))

    def advance(self, done: Index, band: Index) -> None:
        """Call this before each band. Before a stretch's first band, it completes that stretch."""
        is_first = is_less(band, 1)
        if self.blocking.stretches == 1:
            with if_then(is_first):
                self._pack(0, count(self.product.depth), 0, count(self.product.depth))
            return
        first = select(is_first, done, plus(done, self.blocking.depth))
        depth = minimum(minus(count(self.product.depth), first), self.blocking.depth)
        number = minus(select(is_first, self.bands, band), 1)
        start = select(is_less(first, 1), 0, times(number, self._slice_depth()))
        end = minimum(times(plus(number, 1), self._slice_depth()), depth)
        with if_then(is_less(start, end)):
            self._pack(first, depth, start, minus(end, start))

    def list_next(self, ahead: Lookahead, done: Index, band: Index) -> None:
        if len(deep := merged(of_operand(RIGHT, self.product.depth))) == 1:
            following, [stride] = plus(done, self.blocking.depth), deep[0].strides
            remains = is_less(following, count(self.product.depth))
            stretch = select(remains, times(following, stride), self.to_next_block)
            skipped = minimum(times(band, self._slice_depth()), self.blocking.depth)
            down = Axis(minimum(self._slice_depth(), minus(self.blocking.depth, skipped)), (stride,))
            across = Axis(self.columns, (self.product.columns.strides[RIGHT],))
            ahead.add(self.memory, plus(stretch, times(skipped, stride)), [down, across])

    def _slice_depth(self) -> Index:
        return times(ceil_div(self.blocking.depth, times(self.bands, _GRAIN)), _GRAIN)

    def _pack(self, first: Index, depth: Index, start: Index, length: Index) -> None:
        product, width = self.product, self.blocking.tile.columns
        tabulate(self.table, of_operand(RIGHT, product.depth), plus(first, start), length)
        stride, is_deep = product.columns.strides[RIGHT], is_one_run(RIGHT, product.depth)
        panels = flat(self.panels(first), times(start, width))
        pack(Slab(self.memory, self.table, stride, length, self.columns, is_deep), panels, width, depth)
        if factors := product.factors[RIGHT]:
            with for_loop(0, self.columns, width) as column:
                scale(flat(panels, times(column, depth)), times(length, width), factors)
