"""The QR factorisation of a tall matrix: of one rank's rows, and of several ranks' triangles together.

A triangle is packed by columns. Its last entry says how many of its rows are not just padding: with those in
a merge, Q would not be orthonormal for a matrix of deficient rank.
"""

from mlir import ir
from mlir.dialects import arith, memref
from mlir.dialects import complex as complex_ops

from meshdsl.emit.routines.building import RoutineFrame, build_merge, build_routine
from meshdsl.emit.routines.lapack import (
    Lapack,
    assign,
    block,
    by_columns,
    by_rows,
    copy,
    fill,
    for_each_problem,
    number,
    part_of,
)
from meshdsl.graph.routines.tsqr import TallQR
from meshdsl.mlir.build import integer
from meshdsl.mlir.control import for_loop, for_with_results, loop_nest, tile_loop
from meshdsl.mlir.indices import (
    Index,
    index,
    is_equal,
    is_less,
    maximum,
    minimum,
    minus,
    plus,
    quotient,
    select,
    times,
)
from meshdsl.mlir.memrefs import allocate, sizes_of

_ROWS_AT_ONCE = 256


@build_routine.register
def _factorise(routine: TallQR, frame: RoutineFrame) -> None:
    rows, columns = sizes_of(frame.inputs[0])[-2], routine.columns
    factoriser = _Factoriser(frame.inputs[0].type.element_type, rows, routine)
    with for_each_problem(frame) as (a, triangle, *q):
        copy(a, block(factoriser.work, 0, rows, columns))
        factoriser.run(rows, triangle)
        if routine.vectors:
            copy(factoriser.work, *q)


@build_merge.register
def _merge(routine: TallQR, layers: ir.Value, own: ir.Value, *outputs: ir.Value) -> None:
    """The stacked triangles are factorised in turn. This rank's Q is multiplied by its own rows of that Q."""
    (count, *batch_sizes, _), columns = sizes_of(layers), routine.columns
    factoriser = _Factoriser(layers.type.element_type, times(count, columns), routine)
    lapack, work = factoriser.lapack, factoriser.work
    old, zero = allocate([_ROWS_AT_ONCE, columns], lapack.element), allocate([1], lapack.element)
    fill(zero, 0)
    with loop_nest(batch_sizes) as batch:

        def append(layer: ir.Value, so_far: list[ir.Value]) -> list[ir.Value]:
            packed, (rows, first) = part_of(layers, [layer, *batch]), so_far
            _unpack(packed, block(work, rows, height := _height(packed), columns))
            return [index(plus(rows, height)), select(is_equal(layer, own), rows, first)]

        rows, first = for_with_results(0, count, [index(0), index(0)], append)
        triangle, *vectors = (part_of(each, batch) for each in outputs)
        factoriser.run(rows, triangle)
        for q in vectors:
            height = _height(part_of(layers, [own, *batch]))
            rotation = by_columns(block(work, first, height, columns))
            with tile_loop(sizes_of(q)[0], _ROWS_AT_ONCE) as (start, length):
                copy(new := block(q, start, length, columns), block(old, 0, length, columns))
                lapack.call(
                    "gemm",
                    "T",
                    "N",
                    columns,
                    length,
                    height,
                    lapack.one,
                    rotation,
                    by_rows(old),
                    zero,
                    by_rows(new),
                )


class _Factoriser:
    """Replaces the first rows of `work` by their Q. LAPACK's recursive QR is all matrix products."""

    def __init__(self, element: ir.Type, most_rows: Index, routine: TallQR) -> None:
        self.lapack, self._routine, columns = Lapack(element), routine, routine.columns
        self.work = self.lapack.matrix(maximum(most_rows, columns), columns)
        self._t = self.lapack.matrix(columns, columns)

    def run(self, rows: ir.Value, triangle: ir.Value) -> None:
        lapack, columns, work, t = self.lapack, self._routine.columns, self.work, self._t
        padded = maximum(rows, columns)
        fill(block(work, rows, minus(padded, rows), columns), 0)
        fill(t, 0)
        lapack.call("geqrt3", padded, columns, by_columns(work), by_columns(t), lapack.info)
        with for_loop(0, columns) as column, for_loop(0, plus(column, 1)) as row:
            memref.store(memref.load(work, [row, column]), triangle, [_packed(row, column)])
            memref.store(_identity(row, column, lapack.element), work, [row, column])
        _set_height(triangle, minimum(rows, columns))
        if self._routine.vectors:
            # Q is the first columns of I - V T V^H, where `work` is V.
            lapack.call(
                "trmm", "R", "L", "C", "U", columns, columns, lapack.one, by_columns(work), by_columns(t)
            )
            subtract = complex_ops.sub if lapack.is_complex else arith.subf
            assign(t, lambda *at: subtract(number(0, lapack.element), memref.load(t, at)))
            lapack.call(
                "trmm", "R", "U", "N", "N", padded, columns, lapack.one, by_columns(t), by_columns(work)
            )
            with for_loop(0, columns) as at:
                memref.store(
                    subtract(memref.load(work, [at, at]), number(-1, lapack.element)), work, [at, at]
                )


def _identity(row: ir.Value, column: ir.Value, element: ir.Type) -> ir.Value:
    return arith.select(is_equal(row, column), number(1, element), number(0, element))


def _packed(row: Index, column: ir.Value) -> ir.Value:
    return index(plus(quotient(times(column, plus(column, 1)), 2), row))


def _unpack(packed: ir.Value, target: ir.Value) -> None:
    def entry(row: ir.Value, column: ir.Value) -> ir.Value:
        stored = memref.load(packed, [_packed(minimum(row, column), column)])
        return arith.select(is_less(column, row), number(0, stored.type), stored)

    assign(target, entry)


def _height(packed: ir.Value) -> ir.Value:
    last = memref.load(packed, [index(plus(sizes_of(packed)[0], -1))])
    real = complex_ops.re(last) if isinstance(last.type, ir.ComplexType) else last
    return arith.index_cast(ir.IndexType.get(), arith.fptosi(integer(64), real))


def _set_height(packed: ir.Value, height: Index) -> None:
    element = packed.type.element_type
    real = element.element_type if isinstance(element, ir.ComplexType) else element
    last = arith.sitofp(real, arith.index_cast(integer(64), index(height)))
    if real != element:
        last = complex_ops.create_(element, last, number(0, real))
    memref.store(last, packed, [index(plus(sizes_of(packed)[0], -1))])
