"""Choose a product's cache blocking: the MC, NC and KC of BLIS."""

from typing import NamedTuple, Self

from meshdsl.lowering.hardware import hardware
from meshdsl.lowering.products.contractions import Contraction
from meshdsl.lowering.products.microkernel import ROW_BLOCK, RegisterTile, choose_tile
from meshdsl.lowering.products.strided_loops import count
from meshdsl.mlir.indices import Index, ceil_div, known
from meshdsl.mlir.memrefs import element_bytes

_SINGLE_K_BLOCK, _K_BLOCK = 512, 384
_MAX_ROWS, _MAX_COLUMNS = 48 * ROW_BLOCK, 1024
_ENOUGH_BLOCKS = 16
_ASSUMED_SIZE = 1024
"""Stands in for a dynamic size."""


class Blocking(NamedTuple):
    tile: RegisterTile
    rows: int
    columns: int
    depth: int
    """The depth of one K block."""
    k_blocks: int
    """How many K blocks are held packed: 2 for double buffering, or 1."""

    @classmethod
    def choose(cls, product: Contraction) -> Self:
        """The packed right operand takes half the L2 cache."""
        tile = choose_tile(product.element, known(product.columns.size))
        total = count(product.depth)
        k_blocks = 1 if isinstance(total, int) and total <= _SINGLE_K_BLOCK else 2
        depth = _even(total, _SINGLE_K_BLOCK if k_blocks == 1 else _K_BLOCK, 16)
        column_bytes = k_blocks * depth * element_bytes(tile.element)
        fitting = min(hardware().cache_bytes // 2 // column_bytes, _MAX_COLUMNS)
        columns = _even(product.columns.size, max(fitting // tile.columns, 1) * tile.columns, tile.columns)
        return cls(tile, _even(count(product.rows), _MAX_ROWS, ROW_BLOCK), columns, depth, k_blocks)

    def for_threads(self, product: Contraction) -> Self:
        """Halves the blocks until there are enough, or packing would dominate. Sums keep their order."""
        batch = known(count(product.batch)) or 1
        rows, columns = (known(each) or _ASSUMED_SIZE for each in (count(product.rows), product.columns.size))
        if batch * -(-rows // self.rows) * -(-columns // self.columns) >= _ENOUGH_BLOCKS:
            return self
        if self.rows > 2 * ROW_BLOCK and (self.rows > 2 * self.columns or self.columns == self.tile.columns):
            return self._replace(rows=_halved(self.rows, ROW_BLOCK)).for_threads(product)
        if self.columns > self.tile.columns:
            return self._replace(columns=_halved(self.columns, self.tile.columns)).for_threads(product)
        return self

    def grid(self, product: Contraction) -> tuple[Index, Index, Index]:
        """How many blocks there are by batch, row and column. They are numbered in that order."""
        rows, columns = ceil_div(count(product.rows), self.rows), ceil_div(product.columns.size, self.columns)
        return count(product.batch), rows, columns


def _even(total: Index, largest: int, unit: int) -> int:
    """A multiple of `unit` that cuts the total into the fewest blocks, of nearly equal size."""
    return -(-total // (-(-total // largest) * unit)) * unit if isinstance(total, int) else largest


def _halved(size: int, unit: int) -> int:
    return -(-size // (2 * unit)) * unit
