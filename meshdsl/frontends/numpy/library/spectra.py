"""Singular values and eigenvalues, and what follows from them: ranks, pseudo-inverses and least squares."""

from typing import Any

import numpy as np

from meshdsl.frontends.numpy.arrays import cast, lift, wrap_value
from meshdsl.frontends.numpy.dispatch import implements, origins_of
from meshdsl.frontends.numpy.library.creation import from_diagonal
from meshdsl.frontends.numpy.library.elementwise import require, required
from meshdsl.frontends.numpy.library.linalg import check_matrices, in_double
from meshdsl.frontends.numpy.recording import refuse
from meshdsl.tensor.dtypes import FLOAT, real_type
from meshdsl.tensor.ops import orthogonal

_MATRIX = (-2, -1)


def _adjoint(a: Any) -> Any:
    return a.mT.conj()


def _decomposed(a: Any) -> tuple[Any, Any, Any]:
    """U, the singular values in no order, and the adjoint of V, all of them thin."""
    check_matrices(a, square=False)
    if a.shape[-2] > a.shape[-1]:
        left, values, right = _decomposed(_adjoint(a))
        return _adjoint(right), values, _adjoint(left)
    require(np.isfinite(a).all(), "a matrix that is not finite has no singular values or eigenvalues")
    scale = abs(a).max(_MATRIX, keepdims=True, initial=np.finfo(FLOAT).tiny)
    rows, rotation = map(wrap_value, orthogonal.orthogonalize_rows((a / scale).value()))
    norms = np.linalg.norm(rows, axis=-1, keepdims=True)
    return _adjoint(rotation), (norms * scale)[..., 0], rows / np.where(norms == 0, 1, norms)


def _descending(values: Any) -> Any:
    return np.sort(values)[..., ::-1].copy()


def _pseudo_inverse(a: Any, cutoff: Any) -> tuple[Any, Any, Any]:
    """Also the singular values, and which of them count."""
    left, values, right = _decomposed(a)
    counts = values > lift(cutoff)[..., None] * values.max(-1, keepdims=True, initial=0)
    inverses = np.where(counts, 1 / values, 0)
    return _adjoint(right) @ (inverses[..., None] * _adjoint(left)), values, counts


@implements(np.linalg.svdvals)
def svdvals(x: Any) -> Any:
    (a,), dtype = in_double(x)
    return cast(_descending(_decomposed(a)[1]), real_type(dtype))


@implements(np.linalg.svd)
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    if compute_uv:
        refuse(
            "the vectors of np.linalg.svd can't be traced, as their signs would not be NumPy's. Use "
            "np.linalg.svdvals, pinv or lstsq, or compute them outside and pass them in.",
            origins_of(a),
        )
    return svdvals(a)


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    """Shifted by a norm, the matrix has no negative eigenvalue, so they are its singular values."""
    (a,), dtype = in_double(a)
    check_matrices(a)
    if UPLO.upper() not in ("L", "U"):
        raise ValueError('UPLO must be "L" or "U"')
    lower = np.tril(a if UPLO.upper() == "L" else _adjoint(a), -1)
    on_diagonal = from_diagonal(a.shape[-1]) == 0
    whole = np.where(on_diagonal, a.real, lower + _adjoint(lower))
    shift = abs(whole).sum(-1).max(-1, keepdims=True, initial=0)
    values = _decomposed(whole + on_diagonal * shift[..., None])[1]
    return cast(np.sort(values) - shift, real_type(dtype))


@implements(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, *, rtol: Any = 1e-15) -> Any:
    (a,), dtype = in_double(a)
    rtol = max(a.shape[-2:]) * np.finfo(dtype).eps if rtol is None else rtol
    return cast(_pseudo_inverse(a, rtol if rcond is None else rcond)[0], dtype)


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Any, tol: Any = None, *, rtol: Any = None) -> Any:
    if A.ndim < 2:
        return cast((A != 0).any(), int)
    values = svdvals(A)
    if tol is None:
        rtol = max(A.shape[-2:]) * np.finfo(values.dtype).eps if rtol is None else rtol
        tol = values.max(-1, initial=0) * rtol
    return (values > lift(tol)[..., None]).sum(-1)


@implements(np.linalg.cond)
def cond(x: Any) -> Any:
    values = svdvals(x)
    return np.where(values[..., 0] == 0, np.inf, values[..., 0] / values[..., -1])


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    (a, b), dtype = in_double(a, b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise ValueError(f"it takes a matrix and sides with as many rows, not {a.shape} and {b.shape}")
    (rows, columns), eps, real = a.shape, np.finfo(FLOAT).eps, real_type(dtype)
    cutoff = eps * max(rows, columns) if rcond is None else rcond
    inverse, values, counts = _pseudo_inverse(a, np.where((cutoff > 0) & (cutoff < 1), cutoff, eps / 2))
    solution = inverse @ b
    residuals = np.atleast_1d((abs(b - a @ solution) ** 2).sum(0))[: None if rows > columns else 0]
    residuals = required(residuals, counts.all(), "a matrix of deficient rank has no residuals")
    return (
        cast(solution, dtype),
        cast(residuals, real),
        counts.sum(dtype=np.int32),
        cast(_descending(values), real),
    )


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
