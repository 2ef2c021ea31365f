"""Singular values and eigenvalues, and what follows from them: ranks, pseudo-inverses and least squares."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from meshdsl.frontends.numpy.arrays import cast, lift, wrap_value
from meshdsl.frontends.numpy.dispatch import implements
from meshdsl.frontends.numpy.library.elementwise import required
from meshdsl.frontends.numpy.library.linalg import check_matrices, in_double
from meshdsl.support.linalg_errors import NOT_CONVERGED
from meshdsl.tensor.dtypes import FLOAT, DType, real_type
from meshdsl.tensor.ir import Value
from meshdsl.tensor.ops import linalg

_SVDResult, _EighResult = type(np.linalg.svd(np.eye(1))), type(np.linalg.eigh(np.eye(1)))


def _adjoint(a: Any) -> Any:
    return a.mT.conj()


def converged(results: Sequence[Value], dtype: DType) -> list[Any]:
    """Real values and then their vectors, in this precision."""
    values, *vectors = results
    linalg.require_success(values, NOT_CONVERGED)
    return [cast(wrap_value(values), real_type(dtype)), *(cast(wrap_value(each), dtype) for each in vectors)]


def _eigh(a: Any, triangle: str, vectors: bool) -> list[Any]:
    (a,), dtype = in_double(a)
    check_matrices(a)
    if triangle not in ("L", "U", "l", "u"):
        raise ValueError('UPLO must be "L" or "U"')
    return converged(linalg.eigh(a.value(), triangle.upper() == "L", vectors), dtype)


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> Any:
    return _EighResult(*_eigh(a, UPLO, vectors=True))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return _eigh(a, UPLO, vectors=False)[0]


@implements(np.linalg.svd)
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    if hermitian:
        return _hermitian_svd(a) if compute_uv else np.sort(abs(eigvalsh(a)))[..., ::-1].copy()
    (a,), dtype = in_double(a)
    check_matrices(a, square=False)
    values, *vectors = converged(linalg.svd(a.value(), bool(compute_uv), bool(full_matrices)), dtype)
    return _SVDResult(vectors[0], values, vectors[1]) if vectors else values


def _hermitian_svd(a: Any) -> Any:
    values, vectors = eigh(a)
    order = np.argsort(abs(values))[..., ::-1]
    values, u = np.take_along_axis(values, order, -1), np.take_along_axis(vectors, order[..., None, :], -1)
    return _SVDResult(u, abs(values), _adjoint(np.where(values[..., None, :] < 0, -u, u)))


@implements(np.linalg.svdvals)
def svdvals(x: Any) -> Any:
    return svd(x, compute_uv=False)


def _counting(values: Any, cutoff: Any, least: Any = 0) -> Any:
    """Which singular values count, and are not taken for 0."""
    return values > lift(cutoff)[..., None] * values.max(-1, keepdims=True, initial=0) + least


def pseudo_inverse(a: Any, cutoff: Any, least: Any = 0, hermitian: bool = False) -> Any:
    u, values, vh = svd(a, full_matrices=False, hermitian=hermitian)
    inverses = np.where(_counting(values, cutoff, least), 1 / values, 0)
    return _adjoint(u @ (inverses[..., None] * vh))


@implements(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = 1e-15) -> Any:
    (a,), dtype = in_double(a)
    rtol = max(a.shape[-2:]) * np.finfo(dtype).eps if rtol is None else rtol
    return cast(pseudo_inverse(a, rtol if rcond is None else rcond, hermitian=hermitian), dtype)


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    if tol is not None and rtol is not None:
        raise ValueError("it takes tol or rtol, but not both")
    if A.ndim < 2:
        return cast((A != 0).any(), int)
    values = svd(A, compute_uv=False, hermitian=hermitian)
    if tol is None:
        rtol = max(A.shape[-2:]) * np.finfo(values.dtype).eps if rtol is None else rtol
        tol = values.max(-1, initial=0) * rtol
    return (values > lift(tol)[..., None]).sum(-1)


@implements(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Any:
    if p in (None, 2, -2):
        largest, least = np.moveaxis(svdvals(x)[..., [0, -1]], -1, 0)
        ratio = least / largest if p == -2 else largest / least
        return np.where(largest == 0, np.inf, ratio)[()]
    (a,), dtype = in_double(x)
    check_matrices(a)
    factors, pivots, info = linalg.lu(a.value())
    inverse: Any = wrap_value(linalg.lu_solve(factors, pivots, linalg.identity_like(factors)))
    is_singular = np.not_equal(wrap_value(info), 0)
    norms = [np.linalg.norm(x, p, (-2, -1)) for x in (a, np.where(is_singular[..., None, None], 0, inverse))]
    return cast(np.where(is_singular, np.inf, norms[0] * norms[1])[()], real_type(dtype))


def least_squares(a: Any, b: Any, cutoff: Any) -> tuple[Any, Any, Any, Any]:
    """The solution, the squares of the residuals' norms, which singular values count, and those values."""
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise ValueError(f"it takes a matrix and sides with as many rows, not {a.shape} and {b.shape}")
    if b.size == len(b) and linalg.is_tall(len(a), a.shape[1] + 1):
        # With one side as its last column, the matrix is read once and needs no Q.
        short: Any = wrap_value(linalg.Condensed(lift(np.column_stack([a, b])).value(), vectors=False).short)
        a, b = short[:, :-1], short[:, -1:] if b.ndim == 2 else short[:, -1]
    u, values, vh = svd(a, full_matrices=False)
    counts = _counting(values, np.where((cutoff > 0) & (cutoff < 1), cutoff, np.finfo(FLOAT).eps / 2))
    # It divides, as the reciprocal of a tiny singular value may overflow.
    solution = _adjoint(vh) @ np.where(counts, (_adjoint(u) @ b).T / values, 0).T
    return solution, (abs(b - a @ solution) ** 2).sum(0), counts, values


def full_rank_only(residuals: Any, counts: Any) -> Any:
    return required(residuals, counts.all(), "a matrix of deficient rank has no residuals")


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    (a, b), dtype = in_double(a, b)
    cutoff = np.finfo(FLOAT).eps * max(a.shape, default=0) if rcond is None else rcond
    solution, residuals, counts, values = least_squares(a, b, cutoff)
    residuals = full_rank_only(np.atleast_1d(residuals)[: None if len(a) > a.shape[1] else 0], counts)
    real = real_type(dtype)
    return cast(solution, dtype), cast(residuals, real), counts.sum(dtype=np.int32), cast(values, real)


@implements(np.polyfit)
def polyfit(x: Any, y: Any, deg: int, rcond: Any = None, *, w: Any = None) -> Any:
    x, y = lift(x) + 0.0, lift(y) + 0.0
    if deg < 0 or x.ndim != 1 or not x.size:
        raise ValueError("it takes a vector of points, and a degree from 0 up")
    powers, each_side = np.vander(x, int(deg) + 1), (..., *[None] * (y.ndim - 1))
    if w is not None:
        powers, y = powers * lift(w)[:, None], y * lift(w)[each_side]
    norms = np.sqrt((powers * powers).sum(0))
    return (
        lstsq(powers / norms, y, len(x) * np.finfo(x.dtype).eps if rcond is None else rcond)[0]
        / norms[each_side]
    )
