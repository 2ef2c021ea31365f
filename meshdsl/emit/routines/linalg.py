"""Factorisations and solvers, as calls of LAPACK on each matrix of a batch.

Windows are in row-major order, so a factorisation works on a column-major copy.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from mlir import ir
from mlir.dialects import arith, memref
from mlir.dialects import complex as complex_ops
from mlir.dialects import math as math_ops

from meshdsl.emit.routines.building import RoutineFrame, build_routine
from meshdsl.emit.routines.lapack import (
    Lapack,
    block,
    by_columns,
    by_rows,
    copy,
    copy_triangle,
    fill,
    for_each_problem,
)
from meshdsl.graph.routines.linalg import (
    LU,
    SVD,
    Cholesky,
    Eigh,
    Householder,
    LUSolve,
    Reflections,
    TriangularSolve,
)
from meshdsl.mlir.build import integer
from meshdsl.mlir.control import for_loop, if_else, if_then, loop_nest
from meshdsl.mlir.indices import index, is_equal, maximum, minimum, minus, plus, times
from meshdsl.mlir.memrefs import allocate, metadata, sizes_of


def _start(matrices: ir.Value) -> tuple[Lapack, ir.Value, ir.Value, ir.Value]:
    """The routines for these matrices, scratch memory for one, and its rows and columns."""
    lapack, (*_, rows, columns) = Lapack(matrices.type.element_type), sizes_of(matrices)
    return lapack, lapack.matrix(rows, columns), rows, columns


@build_routine.register
def _lu(routine: LU, frame: RoutineFrame) -> None:
    lapack, work, rows, columns = _start(frame.inputs[0])
    with for_each_problem(frame) as (a, factors, pivots, info):
        copy(a, work)
        lapack.call("getrf", rows, columns, by_columns(work), pivots, info)
        copy(work, factors)


@build_routine.register
def _cholesky(routine: Cholesky, frame: RoutineFrame) -> None:
    lapack, work, size, _ = _start(frame.inputs[0])
    with for_each_problem(frame) as (a, factor, info):
        copy(a, work)
        lapack.call("potrf", "L" if routine.lower else "U", size, by_columns(work), info)
        copy_triangle(work, factor, routine.lower)


@build_routine.register
def _triangular_solve(routine: TriangularSolve, frame: RoutineFrame) -> None:
    lapack = Lapack(frame.inputs[0].type.element_type)
    with for_each_problem(frame) as (a, b, x):
        copy(b, x)
        _substitute(lapack, routine, a, x)


@build_routine.register
def _lu_solve(routine: LUSolve, frame: RoutineFrame) -> None:
    """Unlike `getrs`, it takes the factors where they lie, and is safe with any pivots."""
    lapack = Lapack(frame.inputs[0].type.element_type)
    with for_each_problem(frame) as (factors, pivots, b, x):
        copy(b, x)
        if not routine.transposed:
            swap_rows(x, pivots, backwards=False)
        for form in routine.substitutions:
            _substitute(lapack, form, factors, x)
        if routine.transposed:
            swap_rows(x, pivots, backwards=True)


def swap_rows(x: ir.Value, pivots: ir.Value, backwards: bool) -> None:
    (rows, columns), (count,) = sizes_of(x), sizes_of(pivots)
    with for_loop(0, count) as step:
        row = index(minus(plus(count, -1), step)) if backwards else step
        pivot = arith.index_cast(ir.IndexType.get(), memref.load(pivots, [row]))
        other = index(plus(maximum(minimum(pivot, rows), 1), -1))
        with for_loop(0, columns) as column:
            first, second = (memref.load(x, [each, column]) for each in (row, other))
            memref.store(second, x, [row, column])
            memref.store(first, x, [other, column])


def _substitute(lapack: Lapack, form: TriangularSolve, a: ir.Value, x: ir.Value) -> None:
    """Fortran sees both matrices transposed, so it solves from the other side, with the other triangle."""
    size, count = sizes_of(x)
    triangle, diagonal = "U" if form.lower else "L", "U" if form.unit_diagonal else "N"
    for_vector, for_matrix = if_else(is_equal(count, 1))
    with for_vector:
        vector = x, maximum(metadata(x).strides[0], 1)
        lapack.call("trsv", triangle, "N" if form.transposed else "T", diagonal, size, by_rows(a), vector)
    with for_matrix:
        letters = "R", triangle, "T" if form.transposed else "N", diagonal
        lapack.call("trsm", *letters, count, size, lapack.one, by_rows(a), by_rows(x))


@build_routine.register
def _householder(routine: Householder, frame: RoutineFrame) -> None:
    lapack, work, rows, columns = _start(frame.inputs[0])
    found = allocate([minimum(rows, columns)], lapack.element)
    factorise = lapack.with_workspace("geqrf", rows, columns, by_columns(work), found)
    with for_each_problem(frame) as (a, packed, scales):
        copy(a, work)
        factorise()
        copy(work, packed)
        copy(found, scales)


@build_routine.register
def _reflections(routine: Reflections, frame: RoutineFrame) -> None:
    lapack, work, rows, columns = _start(frame.outputs[0])
    count = sizes_of(frame.inputs[1])[-1]
    given = allocate([count], lapack.element)
    multiply = lapack.with_workspace("orgqr", rows, columns, count, by_columns(work), given)
    with for_each_problem(frame) as (packed, scales, q):
        copy(packed, block(work, 0, rows, count))
        copy(scales, given)
        multiply()
        copy(work, q)


@build_routine.register
def _svd(routine: SVD, frame: RoutineFrame) -> None:
    lapack, work, rows, columns = _start(frame.inputs[0])
    short, long = minimum(rows, columns), maximum(rows, columns)
    found = [allocate([short], lapack.real), *(lapack.matrix(*sizes_of(x)[-2:]) for x in frame.outputs[1:])]
    # `gesdd` can't be asked for these sizes.
    reals = times(short, plus(times(5, short), times(2, long), 5) if routine.vectors else 7)
    fixed = [
        *([allocate([reals], lapack.real)] if lapack.is_complex else []),
        allocate([times(8, short)], integer(32)),
    ]
    job = ("A" if routine.full else "S") if routine.vectors else "N"
    vectors = map(by_columns, found[1:] or [work, work])
    decompose = lapack.with_workspace(
        "gesdd", job, rows, columns, by_columns(work), found[0], *vectors, fixed=fixed
    )
    with for_each_problem(frame) as (a, *results):
        copy(a, work)
        with _iterating_on(lapack, work, found, results):
            decompose()


@build_routine.register
def _eigh(routine: Eigh, frame: RoutineFrame) -> None:
    lapack, work, size, _ = _start(frame.inputs[0])
    values = allocate([size], lapack.real)
    given = "L" if routine.lower else "U", size, by_columns(work)
    job, queried = (
        "V" if routine.vectors else "N",
        [*([lapack.real] if lapack.is_complex else []), integer(32)],
    )
    if routine.by_mrrr:
        vectors, zero = lapack.matrix(size, size), allocate([1], lapack.real)
        fill(zero, 0)
        count, supports = (allocate([each], integer(32)) for each in (1, times(2, size)))
        outputs = count, values, by_columns(vectors), supports
        decompose = lapack.with_workspace(
            "syevr", job, "A", *given, zero, zero, 0, 0, zero, *outputs, queried=queried
        )
    else:
        vectors, decompose = work, lapack.with_workspace("syevd", job, *given, values, queried=queried)
    with for_each_problem(frame) as (a, *results):
        copy_triangle(a, work, routine.lower)
        with _iterating_on(lapack, work, [values, vectors], results):
            decompose()


@contextmanager
def _iterating_on(
    lapack: Lapack, matrix: ir.Value, found: Sequence[ir.Value], results: Sequence[ir.Value]
) -> Iterator[None]:
    """Skips an iterative routine unless the matrix is finite, as it might never end.

    The results get what it has found, or else NaN.
    """
    zero, one = (arith.constant(integer(32), each) for each in (0, 1))
    memref.store(zero, lapack.info, [index(0)])
    with loop_nest(sizes_of(matrix)[::-1]) as at, if_then(_is_not_finite(memref.load(matrix, at[::-1]))):
        memref.store(one, lapack.info, [index(0)])
    with if_then(lapack.has_succeeded()):
        yield
    on_success, on_failure = if_else(lapack.has_succeeded())
    for source, result in zip(found, results, strict=False):
        with on_success:
            copy(source, result)
        with on_failure:
            fill(result, math.nan)


def _is_not_finite(x: ir.Value) -> ir.Value:
    if isinstance(x.type, ir.ComplexType):
        return arith.ori(_is_not_finite(complex_ops.re(x)), _is_not_finite(complex_ops.im(x)))
    return arith.cmpf(arith.CmpFPredicate.UEQ, math_ops.absf(x), arith.constant(x.type, math.inf))
