"""The micro-kernel: the inner loops of a product, which keep a tile of the result in vector registers.

The left operand is read in place, through one table of offsets for its rows and one for its depth. So one
function serves every layout, and a convolution needs no im2col copy.
"""

from typing import NamedTuple

from mlir import ir
from mlir.dialects import arith, memref, vector

from meshdsl.lowering.hardware import LINE_BYTES, hardware
from meshdsl.lowering.products.prefetch import fetch
from meshdsl.lowering.products.strided_loops import flat
from meshdsl.lowering.utils import vectors
from meshdsl.mlir.calls import call_shared
from meshdsl.mlir.control import each_branch, for_loop, for_with_results, if_else, if_then
from meshdsl.mlir.indices import (
    Index,
    ceil_div,
    index,
    is_less,
    maximum,
    minimum,
    minus,
    plus,
    quotient,
    times,
)
from meshdsl.mlir.memrefs import element_bytes

_SHAPES = {32: [(6, 4), (8, 3), (12, 2), (12, 1)], 16: [(6, 2), (4, 3), (12, 1)]}
"""By the number of registers: tiles that fit them, as rows and vectors in a row. The best comes first."""

ROW_BLOCK = 48
"""The rows of one call: a multiple of each tile's rows, and of each vector's lanes."""


class RegisterTile(NamedTuple):
    element: ir.Type
    rows: int
    vectors: int

    @property
    def columns(self) -> int:
        return self.vectors * vectors.lanes(self.element)


class MicrokernelCall(NamedTuple):
    """`result[result_rows[i] + j] (+)= sum(left[left_rows[i] + left_depth[k]] * right[k, j] for each k)`"""

    left: ir.Value
    left_depth: ir.Value
    left_rows: ir.Value
    panels: ir.Value
    """The right operand, packed as wide as the tile."""
    result: ir.Value
    result_rows: ir.Value
    adds: ir.Value
    """Whether to add to the result, or to overwrite it."""
    rows: ir.Value
    columns: ir.Value
    depth: ir.Value
    lines: ir.Value
    """The addresses of a `PrefetchList`."""
    line_count: ir.Value


def choose_tile(element: ir.Type, columns: int | None) -> RegisterTile:
    """Weighs the lanes that padding wastes against a narrow tile's extra loads."""
    tiles = [RegisterTile(element, *shape) for shape in _SHAPES[hardware().registers]]

    def cost(tile: RegisterTile) -> float:
        padded = ceil_div(columns, tile.columns) * tile.columns if columns else 1
        return padded * (1 + 0.5 / tile.vectors)

    return min(tiles, key=cost) if columns else tiles[0]


def multiply(tile: RegisterTile, call: MicrokernelCall) -> None:
    name = f"meshdsl_multiply_{tile.rows}x{tile.columns}x{tile.element}"
    call_shared(name, call, lambda *arguments: _build_function(tile, MicrokernelCall(*arguments)))


def _build_function(tile: RegisterTile, call: MicrokernelCall) -> None:
    across = ceil_div(call.columns, tile.columns)
    share = minimum(ceil_div(call.line_count, times(ceil_div(call.rows, tile.rows), across)), call.depth)
    with for_loop(0, call.rows, tile.rows) as top:
        # Rows past the end repeat the last one, and aren't stored.
        numbers = [minimum(plus(top, row), minus(call.rows, 1)) for row in range(tile.rows)]
        sources = [flat(call.left, memref.load(call.left_rows, [each])) for each in numbers]
        with for_loop(0, call.columns, tile.columns) as column:
            starts = [plus(memref.load(call.result_rows, [each]), column) for each in numbers]
            for start in starts:
                for skipped in range(0, tile.columns, LINE_BYTES // element_bytes(tile.element)):
                    memref.prefetch(call.result, [plus(start, skipped)], True, 3, True)
            panel = flat(call.panels, times(column, call.depth))
            fetched = times(
                plus(times(quotient(top, tile.rows), across), quotient(column, tile.columns)), share
            )
            busy = maximum(minimum(share, minus(call.line_count, fetched)), 0)
            sums = [vectors.zeros(vectors.vector_of(tile.element))] * (tile.rows * tile.vectors)
            sums = _accumulate(tile, call, sources, panel, sums, (0, busy), flat(call.lines, fetched))
            sums = _accumulate(tile, call, sources, panel, sums, (busy, call.depth), None)
            left_over = minus(call.columns, column)
            ragged, whole = if_else(is_less(left_over, tile.columns))
            with whole:
                _store(tile, call, sums, starts, minus(call.rows, top), None)
            with ragged:
                _store(tile, call, sums, starts, minus(call.rows, top), left_over)


def _accumulate(
    tile: RegisterTile,
    call: MicrokernelCall,
    sources: list[ir.Value],
    panel: ir.Value,
    initial: list[ir.Value],
    span: tuple[Index, Index],
    lines: ir.Value | None,
) -> list[ir.Value]:
    """Adds the terms of a range of K. Given `lines`, each iteration also prefetches one of them."""
    lanes, type = vectors.lanes(tile.element), vectors.vector_of(tile.element)

    def step(k: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
        line, sums = times(k, tile.columns), iter(carried)
        right = [vectors.load(panel, plus(line, each * lanes)) for each in range(tile.vectors)]
        memref.prefetch(panel, [plus(line, 8 * tile.columns)], False, 3, True)
        if lines is not None:
            fetch(lines, k)
        offset = memref.load(call.left_depth, [k])
        lefts = (vector.broadcast(type, memref.load(source, [offset])) for source in sources)
        return [vector.fma(left, each, next(sums)) for left in lefts for each in right]

    return for_with_results(*span, initial, step)


def _store(
    tile: RegisterTile,
    call: MicrokernelCall,
    sums: list[ir.Value],
    starts: list[Index],
    rows: Index,
    columns: Index | None,
) -> None:
    places = range(0, tile.columns, vectors.lanes(tile.element))
    masks = [
        None if columns is None else vectors.prefix_mask(tile.element, minus(columns, x)) for x in places
    ]
    for adds in each_branch(call.adds):
        for row, start in enumerate(starts):
            with if_then(is_less(row, rows)):
                for value, place, mask in zip(sums[row * tile.vectors :], places, masks, strict=False):
                    at = index(plus(start, place))
                    total = arith.addf(vectors.load(call.result, at, mask), value) if adds else value
                    vectors.store(total, call.result, at, mask)
