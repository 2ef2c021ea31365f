"""Cholesky factors and triangular solves, as loop nests. Batches and right-hand sides can be split."""

import math
from typing import Literal

from meshdsl.scalar.expressions import Scalar, compare, select
from meshdsl.tensor import builder
from meshdsl.tensor.builder import generate
from meshdsl.tensor.dtypes import BOOL, DType, real_type, widened
from meshdsl.tensor.elements import variables
from meshdsl.tensor.imperative import imperative
from meshdsl.tensor.ir import AssertOp, Value
from meshdsl.tensor.ops.casts import converted
from meshdsl.tensor.ops.creation import cast, element, read_as, zeros
from meshdsl.tensor.ops.movement import reverse, transpose
from meshdsl.tensor.ops.policy import XLA
from meshdsl.tensor.ops.scalars import arithmetic, call, compare_floats, literal, negated


def _transposed_if(wanted: bool, matrices: Value) -> Value:
    *batch, rows, columns = range(len(matrices.shape))
    return transpose(matrices, [*batch, columns, rows]) if wanted else matrices


def _conjugate(number: Scalar, dtype: DType) -> Scalar:
    return call("complex.conj", number) if dtype.kind == "c" else number


def _minus_product(dtype: DType, total: Scalar, a: Scalar, b: Scalar) -> Scalar:
    return arithmetic("subtract", dtype, total, arithmetic("multiply", dtype, a, b))


def cholesky(matrices: Value, upper: bool, if_indefinite: Literal["nan", "stop"]) -> Value:
    """Reads only the triangle that it gives. An indefinite matrix gives NaN there, or stops the run."""
    if not matrices.size:
        return matrices
    shape, dtype = matrices.shape, widened(matrices.dtype)
    *batch, row, column = at = variables(len(shape))
    triangle = select(
        compare("sle", column, row), read_as(_transposed_if(upper, matrices), at, dtype), literal(0, dtype)
    )
    factor = _factorize(generate(shape, dtype, triangle))
    if if_indefinite == "stop":
        is_zero = compare_floats("oeq", read_as(factor, [*batch, row, row], real_type(dtype)), 0)
        (fails,) = builder.reduce(
            shape[:-1], [], [zeros((), BOOL)], lambda x: [call("arith.ori", x, is_zero)]
        )
        AssertOp(negated(element(fails)), "a matrix is not positive definite, so it has no Cholesky factor")
    else:
        # After a pivot that is not positive, no later one is.
        last = read_as(factor, [*batch, shape[-1] - 1, shape[-1] - 1], real_type(dtype))
        is_kept = call("arith.ori", compare_floats("ogt", last, 0), compare("sgt", column, row))
        factor = generate(shape, dtype, select(is_kept, element(factor), literal(math.nan, dtype)))
    return cast(_transposed_if(upper, factor), matrices.dtype)


def _factorize(lower: Value) -> Value:
    """Row by row. A pivot that is not positive leaves 0 on the diagonal."""
    dtype, real = lower.dtype, real_type(lower.dtype)
    with imperative([lower]) as nest, nest.loops(lower.shape[:-1]) as (*at, i), nest.loop(0, i + 1) as j:

        def load(*indices: Scalar) -> Scalar:
            return nest.load(nest.buffers[0], [*at, *indices])

        with nest.loop(0, j) as k:
            rest = _minus_product(dtype, load(i, j), load(i, k), _conjugate(load(j, k), dtype))
            nest.store(nest.buffers[0], [*at, i, j], rest)
        pivot = call("arith.maximumf", converted(rest := load(i, j), dtype, real, XLA), literal(0, real))
        root = converted(call("math.sqrt", pivot), real, dtype, XLA)
        entry = select(compare("eq", i, j), root, arithmetic("divide", dtype, rest, load(j, j)))
        nest.store(nest.buffers[0], [*at, i, j], entry)
    return nest.results[0]


def triangular_solve(
    a: Value, b: Value, *, left: bool, lower: bool, transposed: bool, conjugated: bool, unit_diagonal: bool
) -> Value:
    """X with A X = B, or X A = B unless `left`. Every form is turned into a forward substitution."""
    dtype, rank, flips = widened(b.dtype), len(b.shape), transposed == left
    backwards = [rank - 2, rank - 1] if lower == flips else []
    matrices = reverse(_transposed_if(flips, a), backwards)
    sides = cast(reverse(_transposed_if(not left, b), backwards[:1]), dtype)
    *batch, size, count = sides.shape
    with imperative([sides]) as nest, nest.loops([*batch, count, size]) as (*at, j, i):
        (solution,) = nest.buffers

        def coefficient(column: Scalar) -> Scalar:
            entry = read_as(matrices, [*at, i, column], dtype)
            return _conjugate(entry, dtype) if conjugated else entry

        with nest.loop(0, i) as k:
            rest, known = (nest.load(solution, [*at, row, j]) for row in (i, k))
            nest.store(solution, [*at, i, j], _minus_product(dtype, rest, coefficient(k), known))
        if not unit_diagonal:
            rest = nest.load(solution, [*at, i, j])
            nest.store(solution, [*at, i, j], arithmetic("divide", dtype, rest, coefficient(i)))
    return cast(_transposed_if(not left, reverse(nest.results[0], backwards[:1])), b.dtype)
