"""Gaussian elimination of banded matrices, as a loop nest. LAPACK would make several calls for each row."""

from collections.abc import Callable

from meshdsl.scalar.expressions import Scalar, binary
from meshdsl.tensor.dtypes import INT, real_type
from meshdsl.tensor.imperative import Index, StatementBuilder
from meshdsl.tensor.ir import Value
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
