"""Choose how a product is cut into blocks, from the size of the cache."""

from typing import NamedTuple, Self

from meshdsl.lowering.hardware import hardware
from meshdsl.lowering.products.axes import count
from meshdsl.lowering.products.contractions import Contraction
from meshdsl.lowering.products.microkernel import BAND, Tile, choose_tile
from meshdsl.mlir.indices import Index, ceil_div, known
from meshdsl.mlir.memrefs import element_bytes

_ONLY_STRETCH, _DEEP_STRETCH = 512, 384
_TALLEST, _WIDEST = 48 * BAND, 1024
_ENOUGH_BLOCKS = 16
_USUAL_SIZE = 1024
"""Stands in for a size that isn't known yet."""


class Blocking(NamedTuple):
    tile: Tile
    rows: int
    columns: int
    depth: int
    """Of a stretch."""
    stretches: int
    """How many are packed at a time."""

    @classmethod
    def choose(cls, product: Contraction) -> Self:
        """The packed part takes half the cache."""
        tile = choose_tile(product.element, known(product.columns.size))
        total = count(product.depth)
        stretches = 1 if isinstance(total, int) and total <= _ONLY_STRETCH else 2
        depth = _even(total, _ONLY_STRETCH if stretches == 1 else _DEEP_STRETCH, 16)
        column_bytes = stretches * depth * element_bytes(tile.element)
        fitting = min(hardware().cache_bytes // 2 // column_bytes, _WIDEST)
        columns = _even(product.columns.size, max(fitting // tile.columns, 1) * tile.columns, tile.columns)
        return cls(tile, _even(count(product.rows), _TALLEST, BAND), columns, depth, stretches)

    def for_threads(self, product: Contraction) -> Self:
        """Smaller blocks, until there are enough or they'd mostly be packing. Sums keep their order."""
        batch = known(count(product.batch)) or 1
        rows, columns = (known(each) or _USUAL_SIZE for each in (count(product.rows), product.columns.size))
        if batch * -(-rows // self.rows) * -(-columns // self.columns) >= _ENOUGH_BLOCKS:
            return self
        if self.rows > 2 * BAND and (self.rows > 2 * self.columns or self.columns == self.tile.columns):
            return self._replace(rows=_halved(self.rows, BAND)).for_threads(product)
        if self.columns > self.tile.columns:
            return self._replace(columns=_halved(self.columns, self.tile.columns)).for_threads(product)
        return self

    def grid(self, product: Contraction) -> tuple[Index, Index, Index]:
        """How many blocks there are by batch, row and column. They are numbered in that order."""
        rows, columns = ceil_div(count(product.rows), self.rows), ceil_div(product.columns.size, self.columns)
        return count(product.batch), rows, columns


def _even(total: Index, largest: int, unit: int) -> int:
    """A size that cuts the total into the fewest pieces, and into nearly equal ones."""
    return -(-total // (-(-total // largest) * unit)) * unit if isinstance(total, int) else largest


def _halved(size: int, unit: int) -> int:
    return -(-size // (2 * unit)) * unit
