"""Pack part of a product's operand into panels, in the order that the micro-kernel reads them."""

from dataclasses import dataclass
from functools import reduce

from mlir import ir
from mlir.dialects import arith, memref

from meshdsl.lowering.products.strided_loops import flat
from meshdsl.lowering.utils import vectors
from meshdsl.lowering.utils.vector_transpose import transpose
from meshdsl.mlir.build import convert_float
from meshdsl.mlir.control import for_loop, if_then
from meshdsl.mlir.indices import Index, index, is_less, known, minimum, minus, plus, remainder, times

_ROWS_AHEAD = 8


@dataclass(frozen=True)
class PackSource:
    """A matrix whose element `(k, j)` is `memory[offsets[k] + j * stride]`."""

    memory: ir.Value
    offsets: ir.Value
    stride: Index
    depth: Index
    columns: Index
    is_contiguous_in_k: bool
    """Whether the offsets are consecutive."""


def pack(source: PackSource, panels: ir.Value, width: int, height: Index) -> None:
    """Writes the source to the first rows of dense panels of this width and height. Zeros pad the last."""
    if known(source.stride) == 1:
        _copy_rows(source, panels, width, height)
        return
    element = panels.type.element_type
    with for_loop(0, source.columns, width) as column:
        memory, panel = flat(source.memory, times(column, source.stride)), flat(panels, times(column, height))
        count = minimum(width, minus(source.columns, column))
        if source.is_contiguous_in_k:
            rows = flat(memory, memref.load(source.offsets, [index(0)])), source.stride
            transpose(rows, (panel, width), count, source.depth)
        else:
            with for_loop(0, source.depth) as k, for_loop(0, count) as j:
                value = memref.load(memory, [plus(memref.load(source.offsets, [k]), times(j, source.stride))])
                memref.store(convert_float(value, element), panel, [plus(times(k, width), j)])
        with if_then(is_less(count, width)), for_loop(0, source.depth) as k, for_loop(count, width) as j:
            memref.store(arith.constant(element, 0.0), panel, [plus(times(k, width), j)])


def scale(panel: ir.Value, size: Index, factors: list[ir.Value]) -> None:
    with for_loop(0, size) as at:
        memref.store(reduce(arith.mulf, factors, memref.load(panel, [at])), panel, [at])


def _copy_rows(source: PackSource, panels: ir.Value, width: int, height: Index) -> None:
    element = panels.type.element_type
    whole = minus(source.columns, remainder(source.columns, width))
    with for_loop(0, source.depth) as k:
        row = memref.load(source.offsets, [k])
        later = memref.load(source.offsets, [minimum(plus(k, _ROWS_AHEAD), minus(source.depth, 1))])
        for first, end, is_ragged in [(0, whole, False), (whole, source.columns, True)]:
            with for_loop(first, end, width) as panel:
                start = plus(times(panel, height), times(k, width))
                for within in range(0, width, vectors.lanes(element)):
                    column = plus(panel, within)
                    mask = vectors.prefix_mask(element, minus(source.columns, column)) if is_ragged else None
                    memref.prefetch(source.memory, [plus(later, column)], False, 2, True)
                    value = vectors.load(source.memory, plus(row, column), mask, element)
                    vectors.store(value, panels, plus(start, within))
