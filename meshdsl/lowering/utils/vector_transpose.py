"""Transpose a matrix in memory, in square blocks that are shuffled in registers."""

from mlir import ir
from mlir.dialects import arith

from meshdsl.lowering.utils import vectors
from meshdsl.mlir.calls import call_shared
from meshdsl.mlir.control import each_branch, for_loop
from meshdsl.mlir.indices import Index, index, is_less, minimum, minus, plus, times
from meshdsl.mlir.shuffles import transposed

Matrix = tuple[ir.Value, Index]
"""A flat memref, and the stride between its rows."""


def transpose(source: Matrix, target: Matrix, rows: Index, columns: Index, *, adds: bool = False) -> None:
    """The sizes are the source's. With `adds`, it is added to the target. The target's type may be wider."""

    def build(memory: ir.Value, stride: ir.Value, into: ir.Value, step: ir.Value, *sizes: ir.Value) -> None:
        _build((memory, stride), (into, step), sizes[0], sizes[1], adds=adds)

    name = (
        f"meshdsl_transpose_{source[0].type.element_type}_to_{target[0].type.element_type}{'_adding' * adds}"
    )
    call_shared(name, list(map(index, (*source, *target, rows, columns))), build)


def _build(source: Matrix, target: Matrix, rows: Index, columns: Index, *, adds: bool) -> None:
    element = target[0].type.element_type
    lanes = vectors.lanes(element)
    with for_loop(0, columns, lanes) as left, for_loop(0, rows, lanes) as top:
        height, width = minus(rows, top), minus(columns, left)
        for is_ragged in each_branch(is_less(minimum(height, width), lanes)):
            square = []
            for row in range(lanes):
                mask = _mask(element, width, row, height) if is_ragged else None
                at = plus(times(plus(top, row), source[1]), left)
                square.append(vectors.load(source[0], at, mask, element))
            for column, value in enumerate(transposed(square)):
                mask = _mask(element, height, column, width) if is_ragged else None
                at = plus(times(plus(left, column), target[1]), top)
                total = arith.addf(vectors.load(target[0], at, mask), value) if adds else value
                vectors.store(total, target[0], at, mask)


def _mask(element: ir.Type, length: Index, number: int, count: Index) -> ir.Value:
    """A mask of `length` lanes for vector `number` of `count`. Past the last vector, no lane is set."""
    return vectors.prefix_mask(element, minimum(length, times(minus(count, number), vectors.lanes(element))))
