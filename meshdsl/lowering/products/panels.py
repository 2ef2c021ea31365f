"""Copy a slab of a product's operand into panels, in the order that the micro-kernel reads them."""

from dataclasses import dataclass
from functools import reduce

from mlir import ir
from mlir.dialects import arith, memref

from meshdsl.lowering.building import vectors
from meshdsl.lowering.building.vector_transpose import transpose
from meshdsl.lowering.products.axes import flat
from meshdsl.mlir.build import convert_float
from meshdsl.mlir.control import for_loop, if_then
from meshdsl.mlir.indices import Index, index, is_less, known, minimum, minus, plus, remainder, times

_ROWS_AHEAD = 8


@dataclass(frozen=True)
class Slab:
    """Its element `(k, j)` is `memory[offsets[k] + j * stride]`."""

    memory: ir.Value
    offsets: ir.Value
    stride: Index
    depth: Index
    columns: Index
    is_deep: bool
    """Whether the offsets are consecutive."""


def pack(slab: Slab, panels: ir.Value, width: int, height: Index) -> None:
    """The slab becomes the first rows of dense panels of this width and height. Zeros pad the last one."""
    if known(slab.stride) == 1:
        _copy_rows(slab, panels, width, height)
        return
    element = panels.type.element_type
    with for_loop(0, slab.columns, width) as column:
        source, panel = flat(slab.memory, times(column, slab.stride)), flat(panels, times(column, height))
        count = minimum(width, minus(slab.columns, column))
        if slab.is_deep:
            rows = flat(source, memref.load(slab.offsets, [index(0)])), slab.stride
            transpose(rows, (panel, width), count, slab.depth)
        else:
            with for_loop(0, slab.depth) as k, for_loop(0, count) as j:
                value = memref.load(source, [plus(memref.load(slab.offsets, [k]), times(j, slab.stride))])
                memref.store(convert_float(value, element), panel, [plus(times(k, width), j)])
        with if_then(is_less(count, width)), for_loop(0, slab.depth) as k, for_loop(count, width) as j:
            memref.store(arith.constant(element, 0.0), panel, [plus(times(k, width), j)])


def scale(panel: ir.Value, size: Index, factors: list[ir.Value]) -> None:
    with for_loop(0, size) as at:
        memref.store(reduce(arith.mulf, factors, memref.load(panel, [at])), panel, [at])


def _copy_rows(slab: Slab, panels: ir.Value, width: int, height: Index) -> None:
    element = panels.type.element_type
    whole = minus(slab.columns, remainder(slab.columns, width))
    with for_loop(0, slab.depth) as k:
        row = memref.load(slab.offsets, [k])
        later = memref.load(slab.offsets, [minimum(plus(k, _ROWS_AHEAD), minus(slab.depth, 1))])
        for first, end, is_ragged in [(0, whole, False), (whole, slab.columns, True)]:
            with for_loop(first, end, width) as panel:
                start = plus(times(panel, height), times(k, width))
                for within in range(0, width, vectors.lanes(element)):
                    column = plus(panel, within)
                    mask = vectors.first_lanes(element, minus(slab.columns, column)) if is_ragged else None
                    memref.prefetch(slab.memory, [plus(later, column)], False, 2, True)
                    value = vectors.load(slab.memory, plus(row, column), mask, element)
                    vectors.store(value, panels, plus(start, within))
