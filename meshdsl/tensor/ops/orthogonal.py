"""Householder's QR factorisation and Jacobi's singular value decomposition. Batches can be split."""

import math

import numpy as np

from meshdsl.scalar.expressions import Scalar, compare, select
from meshdsl.tensor.builder import generate
from meshdsl.tensor.dtypes import BOOL, DType, real_type
from meshdsl.tensor.elements import variables
from meshdsl.tensor.imperative import StatementBuilder
from meshdsl.tensor.ir import Shape, Value
from meshdsl.tensor.ops.creation import zeros
from meshdsl.tensor.ops.elementwise import elementwise
from meshdsl.tensor.ops.number import Number
from meshdsl.tensor.ops.number_arrays import NumberArray, accumulator, for_each_matrix
from meshdsl.tensor.ops.scalars import literal

_MOST_SWEEPS = 60
"""Jacobi's method converges quadratically, and seldom needs more than 15."""


def _identities(shape: Shape, dtype: DType) -> Value:
    *_, row, column = variables(len(shape))
    return generate(shape, dtype, select(compare("eq", row, column), literal(1, dtype), literal(0, dtype)))


def _conjugate(x: Number) -> Number:
    return elementwise("conjugate", x)


def _hypot(a: Number, b: Number) -> Number:
    return elementwise("hypot", a, b)


def qr(matrices: Value, width: int) -> tuple[Value, Value]:
    """The first `width` columns of Q, and a matrix whose upper triangle is R. The signs are LAPACK's."""
    (*batch, rows, columns), dtype = matrices.shape, matrices.dtype
    steps, identity = min(rows, columns), _identities((*batch, rows, width), dtype)
    if not matrices.size:
        return identity, matrices
    with for_each_matrix(matrices, zeros((*batch, steps), dtype), identity) as (nest, (a, scales, q)):

        def reflect(target: NumberArray, j: Scalar, k: Scalar, scale: Number) -> None:
            """Column `j`, by the vector that is 1 in row `k` and continues under the diagonal of `a`."""
            total = accumulator(nest, dtype, target[k, j])
            with nest.loop(k + 1, rows) as i:
                total[()] += _conjugate(a[i, k]) * target[i, j]
            weight = scale * total[()]
            target[k, j] -= weight
            with nest.loop(k + 1, rows) as i:
                target[i, j] -= weight * a[i, k]

        with nest.loop(0, steps) as k:
            scales[k] = scale = _make_reflector(nest, a, k, rows)
            with nest.loop(k + 1, columns) as j:
                reflect(a, j, k, _conjugate(scale))
        with nest.loop(0, steps if width else 0) as step:
            k = step * -1 + (steps - 1)
            with nest.loop(k, width) as j:
                reflect(q, j, k, scales[k])
    return nest.results[2], nest.results[0]


def _make_reflector(nest: StatementBuilder, a: NumberArray, k: Scalar, rows: int) -> Number:
    """As LAPACK's `larfg`, it replaces column `k` from the diagonal down, and gives the reflector's scale."""
    below, scale = accumulator(nest, real_type(a.dtype)), accumulator(nest, a.dtype)
    with nest.loop(k + 1, rows) as i:
        below[()] = _hypot(below[()], abs(a[i, k]))
    head, tail = a[k, k], below[()]
    with nest.when((tail.ne(0) | head.imag.ne(0)).scalar):
        a[k, k] = new = (-_hypot(abs(head), tail).native("copysign", head.real)).to(a.dtype)
        scale[()] = (new - head) / new
        with nest.loop(k + 1, rows) as i:
            a[i, k] /= head - new
    return scale[()]


def orthogonalize_rows(matrices: Value) -> tuple[Value, Value]:
    """W A, whose rows are orthogonal, and the unitary W. The rows' norms are the singular values of A.

    A has no more rows than columns, and no entry so large that its square overflows.
    """
    (*batch, rows, columns), dtype = matrices.shape, matrices.dtype
    real, identity = real_type(dtype), _identities((*batch, rows, rows), dtype)
    if rows < 2 or not matrices.size:
        return matrices, identity
    tolerance = float(np.finfo(dtype).eps) * math.sqrt(columns)
    with for_each_matrix(matrices, identity) as (nest, (a, w)):
        rotated = accumulator(nest, BOOL, True)
        with nest.loop(0, _MOST_SWEEPS), nest.when(rotated[()].scalar):
            rotated[()] = False
            with nest.loop(0, rows) as p, nest.loop(p + 1, rows) as q:
                pp, qq, pq = (accumulator(nest, each) for each in (real, real, dtype))
                with nest.loop(0, columns) as j:
                    x, y = a[p, j], a[q, j]
                    pp[()] += (x * _conjugate(x)).real
                    qq[()] += (y * _conjugate(y)).real
                    pq[()] += x * _conjugate(y)
                with nest.when((abs(pq[()]) > (pp[()] * qq[()]).native("sqrt") * tolerance).scalar):
                    rotated[()] = True
                    cosine, sine = _rotation(pp[()], qq[()], pq[()])
                    for target, length in ((a, columns), (w, rows)):
                        with nest.loop(0, length) as j:
                            x, y = target[p, j], target[q, j]
                            target[p, j] = cosine * x - sine * y
                            target[q, j] = _conjugate(sine) * x + cosine * y
    return nest.results[0], nest.results[1]


def _rotation(pp: Number, qq: Number, pq: Number) -> tuple[Number, Number]:
    """The cosine and the sine that make two vectors with these inner products orthogonal."""
    gap, size = (qq - pp) / 2, abs(pq)
    divisor = (abs(gap) + _hypot(gap, size)).native("copysign", gap)
    cosine = 1 / _hypot(size / divisor, size.like(1))
    return cosine.to(pq.dtype), pq / divisor.to(pq.dtype) * cosine.to(pq.dtype)
