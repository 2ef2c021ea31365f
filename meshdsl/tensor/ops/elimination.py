"""Gaussian elimination with partial pivoting, of dense and of banded matrices. Batches can be split."""

from collections.abc import Callable

from meshdsl.scalar.expressions import Scalar, binary
from meshdsl.tensor.dtypes import INT, real_type
from meshdsl.tensor.imperative import Index, StatementBuilder
from meshdsl.tensor.ir import Value
from meshdsl.tensor.ops.creation import iota
from meshdsl.tensor.ops.number import Number, where
from meshdsl.tensor.ops.number_arrays import accumulator, for_each_matrix, index_number
from meshdsl.tensor.ops.scalars import clamped, to_index


def _magnitude(x: Number) -> Number:
    """The measure by which LAPACK chooses a pivot."""
    return abs(x.real) + abs(x.imag) if x.kind == "c" else abs(x)


def _pivot_row(
    nest: StatementBuilder, column: Callable[[Scalar], Number], first: Scalar, end: Index, size: int
) -> Scalar:
    """That of the first entry of the greatest magnitude."""
    top = _magnitude(column(first))
    largest, row = accumulator(nest, real_type(top.dtype), top), accumulator(nest, INT, index_number(first))
    with nest.loop(first + 1, end) as i:
        magnitude = _magnitude(column(i))
        with nest.when((magnitude > largest[()]).scalar):
            largest[()], row[()] = magnitude, index_number(i)
    return clamped(to_index(row[()].scalar), size - 1)


def _multiplier(entry: Number, pivot: Number) -> Number:
    """Under a pivot of zero there are only zeros."""
    return where(pivot.eq(0), entry, entry / pivot)


def lu(matrices: Value) -> tuple[Value, Value]:
    """As LAPACK's `getrf`: L and U in one square matrix, and the row that was swapped with each."""
    size = matrices.shape[-1]
    unswapped = iota(matrices.shape[:-1], len(matrices.shape) - 2)
    if not matrices.size:
        return matrices, unswapped
    with for_each_matrix(matrices, unswapped) as (nest, (a, pivots)), nest.loop(0, size) as k:
        row = _pivot_row(nest, lambda i: a[i, k], k, size, size)
        pivots[k] = index_number(row)
        with nest.loop(0, size) as j:
            a.swap((k, j), (row, j))
        with nest.loop(k + 1, size) as i:
            a[i, k] = factor = _multiplier(a[i, k], a[k, k])
            with nest.loop(k + 1, size) as j:
                a[i, j] -= factor * a[k, j]
    factors, swaps = nest.results
    return factors, swaps


def swap_rows(matrices: Value, pivots: Value) -> Value:
    """Applies the swaps of `lu`, as LAPACK's `laswp` does."""
    if not matrices.size:
        return matrices
    rows, columns = matrices.shape[-2:]
    with for_each_matrix(matrices, pivots) as (nest, (b, swaps)), nest.loop(0, rows) as k:
        row = clamped(to_index(swaps[k].scalar), rows - 1)
        with nest.loop(0, columns) as j:
            b.swap((k, j), (row, j))
    return nest.results[0]


def banded_solve(bands: Value, sides: Value, below: int) -> tuple[Value, Value]:
    """U and the solution, as LAPACK's `gbsv` gives them.

    Each diagonal is a row of `bands`, with each entry in its own column. The last `below` are those under the
    main one, and the first `below` are zeros, to take the fill-in.
    """
    (height, size), count = bands.shape[-2:], sides.shape[-1]
    main = height - 1 - below
    with for_each_matrix(bands, sides) as (nest, (band, b)):

        def at(i: Scalar, j: Scalar) -> tuple[Scalar, Scalar]:
            return clamped(i - j + main, height - 1), j

        with nest.loop(0, size) as k:
            bottom, right = (binary("arith.minsi", k + reach + 1, size) for reach in (below, main))
            row = _pivot_row(nest, lambda i: band[at(i, k)], k, bottom, size)
            with nest.loop(k, right) as j:
                band.swap(at(k, j), at(row, j))
            with nest.loop(0, count) as j:
                b.swap((k, j), (row, j))
            with nest.loop(k + 1, bottom) as i:
                factor = _multiplier(band[at(i, k)], band[main, k])
                with nest.loop(k + 1, right) as j:
                    band[at(i, j)] -= factor * band[at(k, j)]
                with nest.loop(0, count) as j:
                    b[i, j] -= factor * b[k, j]
        with nest.loop(0, size) as step, nest.loop(0, count) as j:
            i = step * -1 + (size - 1)
            with nest.loop(i + 1, binary("arith.minsi", i + main + 1, size)) as k:
                b[i, j] -= band[at(i, k)] * b[k, j]
            b[i, j] /= band[main, i]
    factor_bands, solution = nest.results
    return factor_bands, solution
