"""Dense factorisations and solvers, through LAPACK.

Matrices are the last two dimensions, and have a type that LAPACK knows. Batches and right-hand sides can be
split, and so can the rows of a tall matrix and the columns of a large square one. An `info` is LAPACK's
status for each matrix: 0 on success.
"""

import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from meshdsl.errors import Error
from meshdsl.graph.routines import linalg as routines
from meshdsl.graph.routines.linalg import MatrixRoutine, PanelledRoutine, dims_of
from meshdsl.graph.routines.routine import WindowType
from meshdsl.graph.routines.tsqr import TallQR
from meshdsl.scalar.expressions import Scalar, binary, compare, select
from meshdsl.support.element_types import DTYPES
from meshdsl.tensor import builder
from meshdsl.tensor.builder import generate
from meshdsl.tensor.dtypes import BOOL, INT, real_type
from meshdsl.tensor.elements import read, variables
from meshdsl.tensor.ir import AssertOp, EmptyOp, Value, current_builder
from meshdsl.tensor.ops.contraction import contract
from meshdsl.tensor.ops.creation import element, zeros
from meshdsl.tensor.ops.elementwise import elementwise
from meshdsl.tensor.ops.movement import broadcast, concatenate, extract_slice, transpose
from meshdsl.tensor.ops.number import Number, where
from meshdsl.tensor.ops.policy import NUMPY
from meshdsl.tensor.ops.routines import apply_routine
from meshdsl.tensor.ops.scalars import call, from_index, literal, negated

_LEAST_TALLNESS = 4
"""Rows for each column, from which splitting the rows sends less than gathering them."""
_LEAST_TALL_ROWS = 32
_LEAST_SHARED_ORDER = 256
"""A smaller matrix is factorised in less time than ranks would take to pass its panels around."""
_MOST_ITERATED_ENTRIES = 2**31 // 8
"""LAPACK counts the workspace of `gesdd` and `syevd`, up to 7 times the matrix, in 32 bits."""


def _applied(routine: MatrixRoutine, *inputs: Value, split: str = "", **sizes: int) -> list[Value]:
    """Inputs broadcast their batches. Those dimensions can be split, and the ones named in `split`."""
    terms = list(map(dims_of, routine.terms))
    shapes = [tuple(map(operator.index, each.shape)) for each in inputs]
    batches = [shape[: len(shape) - len(term)] for shape, term in zip(shapes, terms, strict=False)]
    if len(shapes[0]) < 2 or inputs[0].dtype.char not in "fdFD":
        raise ValueError("LAPACK takes matrices of floats in single or double precision")
    batch, operands, subscripts = np.broadcast_shapes(*batches), [], []
    for value, own, term in zip(inputs, batches, terms, strict=False):
        shape = (1,) * (len(batch) - len(own)) + value.shape
        operands.append(broadcast(value, shape, range(len(batch) - len(own), len(shape))))
        subscripts.append("".join(f"d{d}" if shape[d] == n else "u" for d, n in enumerate(batch)) + term)
    sizes |= routine.sizes([WindowType(each.shape, each.element) for each in operands])
    types = routine.problem_types(sizes, inputs[0].element)[len(inputs) :]
    if not all(each.size for each in inputs):
        return [_identities(batch + x.shape, DTYPES[x.element], len(x.shape) == 2) for x in types]
    outputs = [EmptyOp(batch + each.shape, DTYPES[each.element]) for each in types]
    is_large_square = not batch and shapes[0][0] == shapes[0][1] >= _LEAST_SHARED_ORDER
    if isinstance(routine, PanelledRoutine) and is_large_square:
        return apply_routine(routine, routine.shared_signature, operands, outputs, whole="i")
    signature = f"{','.join(subscripts)}->{','.join('...' + term for term in terms[len(inputs) :])}"
    return apply_routine(routine, signature, operands, outputs, "".join({*sizes, "u"} - {*split}))


def _identities(shape: tuple[int, ...], dtype: np.dtype, is_matrix: bool = True) -> Value:
    """Or zeros, if they aren't matrices."""
    if not is_matrix:
        return zeros(shape, dtype)
    *_, row, column = variables(len(shape))
    return generate(shape, dtype, select(compare("eq", row, column), literal(1, dtype), literal(0, dtype)))


def _number(value: Value) -> Number:
    return Number(element(value), value.dtype, NUMPY)


def identity_like(matrices: Value) -> Value:
    return _identities(matrices.shape[-2:], matrices.dtype)


def transposed(matrices: Value) -> Value:
    *batch, rows, columns = range(len(matrices.shape))
    return transpose(matrices, [*batch, columns, rows])


def conjugated(x: Value) -> Value:
    return generate(x.shape, x.dtype, call("complex.conj", element(x))) if x.dtype.kind == "c" else x


def triangle(matrices: Value, lower: bool, entry: Scalar | None = None) -> Value:
    """With zeros in the other one. `entry` replaces the elements of this one."""
    *_, row, column = variables(len(matrices.shape))
    is_kept = compare("sge" if lower else "sle", row, column)
    kept = select(is_kept, entry or element(matrices), literal(0, matrices.dtype))
    return generate(matrices.shape, matrices.dtype, kept)


def require_success(status: Value, message: str) -> None:
    """Stops the run if an `info` isn't 0, or if an eigenvalue or a singular value is NaN."""
    failed = _number(status).is_nan() if status.dtype.kind == "f" else _number(status).ne(0)
    (fails,) = builder.reduce(
        status.shape, [], [zeros((), BOOL)], lambda x: [call("arith.ori", x, failed.scalar)]
    )
    AssertOp(negated(element(fails)), message)


def lu(a: Value) -> list[Value]:
    """L and U in one matrix, the row that was swapped with each, counted from 1, and `info`."""
    return _applied(routines.LU(), a)


def checked_pivots(pivots: Value) -> Value:
    """A user's pivots for `lu_solve`, which stop the run unless they are rows."""
    row = _number(pivots)
    row = row.checked((row >= 1) & (row <= pivots.shape[-1]), "a pivot is no row of its matrix")
    return generate(pivots.shape, DTYPES["i32"], row.to(DTYPES["i32"]).scalar)


def lu_solve(
    factors: Value,
    pivots: Value,
    b: Value,
    *,
    left: bool = True,
    transpose: bool = False,
    conjugate: bool = False,
) -> Value:
    """X with A X = B, or X A = B unless `left`. The other options apply to A."""
    return _solved(routines.LUSolve(transpose == left), [factors, pivots], b, left, conjugate)


def triangular_solve(
    a: Value,
    b: Value,
    *,
    lower: bool,
    left: bool = True,
    transpose: bool = False,
    conjugate: bool = False,
    unit_diagonal: bool = False,
) -> Value:
    """As `lu_solve`, with one triangle of A."""
    return _solved(routines.TriangularSolve(lower, transpose == left, unit_diagonal), [a], b, left, conjugate)


def _solved(routine: MatrixRoutine, given: Sequence[Value], b: Value, left: bool, conjugate: bool) -> Value:
    """Turns every form into one from the left, where A is at most transposed."""

    def turned(x: Value) -> Value:
        x = conjugated(x) if conjugate else x
        return x if left else transposed(x)

    return turned(_applied(routine, *given, turned(b), split="r")[0])


def cholesky(a: Value, lower: bool) -> list[Value]:
    """The factor and `info`. It reads only the triangle that it gives."""
    return _applied(routines.Cholesky(lower), a)


def cholesky_solve(factor: Value, b: Value, lower: bool) -> Value:
    for adjoint in (not lower, lower):
        b = triangular_solve(factor, b, lower=lower, transpose=adjoint, conjugate=adjoint)
    return b


def slogdet(factors: Value, pivots: Value) -> list[Value]:
    """The sign of the determinant and the logarithm of its magnitude, from the results of `lu`."""
    entry, real = _signed_pivot(factors, pivots), real_type(factors.dtype)
    unit = elementwise("sign", entry) if entry.kind == "c" else where(entry < 0, entry.like(-1), 1)
    sign = _fold(pivots, where(entry.eq(0), 0, unit), 1, operator.mul)
    logarithm = _fold(pivots, abs(entry).native("log"), 0, operator.add)
    # A singular matrix has the sign +0, and the logarithm -inf even beside a pivot that is infinite.
    is_singular = _number(sign).eq(0)
    return [
        generate(sign.shape, sign.dtype, where(is_singular, 0, _number(sign)).scalar),
        generate(sign.shape, real, where(is_singular, -math.inf, _number(logarithm)).scalar),
    ]


def det(factors: Value, pivots: Value) -> Value:
    """The product of the pivots, from the results of `lu`."""
    return _fold(pivots, _signed_pivot(factors, pivots), 1, operator.mul)


def _signed_pivot(factors: Value, pivots: Value) -> Number:
    """It is negated if its row was swapped."""
    *_, row = at = variables(len(pivots.shape))
    entry = Number(read(factors, [*at, row]), factors.dtype, NUMPY)
    return where(_number(pivots).to(INT).eq(Number(from_index(row + 1), INT, NUMPY)), entry, -entry)


def _fold(pivots: Value, term: Number, start: int, combine: Callable[[Number, Number], Number]) -> Value:
    """Along the last dimension."""
    batch = pivots.shape[:-1]
    first = generate(batch, term.dtype, literal(start, term.dtype))
    return builder.reduce(
        pivots.shape,
        range(len(batch)),
        [first],
        lambda x: [combine(Number(x, term.dtype, NUMPY), term).scalar],
    )[0]


def is_tall(rows: int, columns: int) -> bool:
    return columns > 0 and rows >= max(_LEAST_TALLNESS * columns, _LEAST_TALL_ROWS)


def _rows(matrices: Value, first: int, end: int) -> Value:
    *batch, _, columns = matrices.shape
    return extract_slice(matrices, (*batch, end - first, columns), [*[0] * len(batch), first, 0])


class Condensed:
    """A matrix, with the triangle of a QR factorisation in the place of all that is below its top square.

    Householder's reflections pivot only in that square, and see the rest only through inner products. So
    LAPACK finds in `short` what it would in the whole matrix, signs included. Only that QR is of many rows,
    which can be split. A matrix that isn't tall stays as it is.
    """

    def __init__(self, matrices: Value, vectors: bool = True, wanted: bool = True) -> None:
        *batch, rows, columns = matrices.shape
        self.short = matrices
        self._basis: list[Value] = []
        if wanted and is_tall(rows, columns):
            packed, *self._basis = _applied(
                TallQR(columns, vectors), _rows(matrices, columns, rows), split="m"
            )
            top = _rows(matrices, 0, columns)
            *at, row, column = variables(len(matrices.shape))
            entry = read(packed, [*at, column * (column + 1) // 2 + binary("arith.minsi", row, column)])
            self.short = concatenate([top, triangle(top, lower=False, entry=entry)], len(batch))

    def expanded(self, columns: Value) -> Value:
        """Combinations of the columns of `short`, as the same of the whole matrix's."""
        if not self._basis:
            return columns
        (basis,), batch = self._basis, range(len(columns.shape) - 2)
        size = basis.shape[-1]
        factors = [(basis, [*batch, "i", "k"]), (_rows(columns, size, 2 * size), [*batch, "k", "j"])]
        return concatenate(
            [_rows(columns, 0, size), contract(factors, [*batch, "i", "j"], columns.dtype)], len(batch)
        )


def householder(a: Value) -> list[Value]:
    """R with the reflectors under it, and their scales."""
    condensed = Condensed(a)
    packed, scales = _applied(routines.Householder(), condensed.short)
    return [condensed.expanded(packed), scales]


def reflections(packed: Value, scales: Value) -> Value:
    """The first columns of the Q for which the results of `householder` stand."""
    condensed = Condensed(packed)
    return condensed.expanded(*_applied(routines.Reflections(), condensed.short, scales, w=packed.shape[-1]))


def qr(a: Value, mode: str) -> list[Value]:
    """Q and R in NumPy's modes `reduced` and `complete`, and only R in `r`."""
    height = a.shape[-2] if mode == "complete" else min(a.shape[-2:])
    condensed = Condensed(a, vectors=mode != "r", wanted=mode != "complete")
    packed, scales = _applied(routines.Householder(), condensed.short)
    r = triangle(_rows(packed, 0, height), lower=False)
    if mode == "r":
        return [r]
    return [condensed.expanded(*_applied(routines.Reflections(), packed, scales, w=height)), r]


def svd(a: Value, vectors: bool, full: bool) -> list[Value]:
    """The singular values, and then perhaps U and the adjoint of V. All are NaN where that fails."""
    # LAPACK begins with QR on a tall matrix and with LQ on a wide one, even if it is only twice as long.
    turn = transposed if a.shape[-2] < a.shape[-1] else lambda x: x
    condensed = Condensed(turn(a), vectors, wanted=not (vectors and full))
    values, *bases = _iterated(routines.SVD(vectors, full), turn(condensed.short))
    if vectors:
        bases[turn is transposed] = turn(condensed.expanded(turn(bases[turn is transposed])))
    return [values, *bases]


def eigh(a: Value, lower: bool, vectors: bool, by_mrrr: bool = False) -> list[Value]:
    """The eigenvalues, and then perhaps the eigenvectors, from one triangle. All are NaN where that fails."""
    return _iterated(routines.Eigh(lower, vectors, by_mrrr), a)


def _iterated(routine: MatrixRoutine, a: Value) -> list[Value]:
    if math.prod(a.shape[-2:]) > _MOST_ITERATED_ENTRIES:
        raise Error(
            f"a matrix of {a.shape[-2]} by {a.shape[-1]} is too large for LAPACK. "
            "Project it onto fewer dimensions first, as a randomised SVD does.",
            current_builder().location,
        )
    return _applied(routine, a)
