"""The solvers and factorisations of `scipy.linalg`. They overwrite no operand."""

from functools import partial
from typing import Any

import numpy as np

from meshdsl.frontends.numpy.arrays import cast, lift, wrap_value
from meshdsl.frontends.numpy.dispatch import implements_scipy, unsupported
from meshdsl.frontends.numpy.library import linalg, spectra
from meshdsl.frontends.numpy.library.creation import flat_iota, from_diagonal
from meshdsl.frontends.numpy.library.elementwise import require
from meshdsl.support.linalg_errors import SINGULAR
from meshdsl.tensor.dtypes import DType, real_type
from meshdsl.tensor.ops import banded
from meshdsl.tensor.ops import linalg as ops


def _operands(check_finite: bool, *given: Any) -> tuple[list[Any], DType]:
    arrays = list(map(lift, given))
    if any(each.ndim not in (1, 2) or each.dtype.char not in "fdFDilIL" for each in arrays):
        unsupported("scipy.linalg on batches, scalars or types of under 32 bits", given)
    for each in arrays if check_finite else ():
        require(np.isfinite(each).all(), "an operand of scipy.linalg is not finite")
    return linalg.in_double(*arrays)


def _require_regular(pivots: Any) -> None:
    require((pivots != 0).all(), SINGULAR)


def _is_transposed(trans: Any) -> tuple[bool, bool]:
    """Whether to transpose, and whether to conjugate."""
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError('trans must be 0, 1, 2, "N", "T" or "C"')
    return trans not in (0, "N"), trans in (2, "C")


def _mirrored(a: Any, lower: bool, conjugate: bool) -> Any:
    """The symmetric or Hermitian matrix for which one triangle stands."""
    offsets = from_diagonal(len(a))
    whole = np.where(offsets < 0 if lower else offsets > 0, a, a.T.conj() if conjugate else a.T)
    return np.where(offsets == 0, a.real, whole) if conjugate else whole


@implements_scipy("linalg.solve")
def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
) -> Any:
    (a, b), dtype = _operands(check_finite, a, b)
    linalg.check_matrices(a)
    if assume_a in ("pos", "positive definite"):
        return cast(cho_solve((linalg.cholesky(a, upper=not lower), lower), b, check_finite=False), dtype)
    if assume_a in ("sym", "symmetric", "her", "hermitian"):
        a = _mirrored(a, lower, conjugate=assume_a.startswith("her"))
    elif assume_a not in (None, "gen", "general"):
        unsupported(f"scipy.linalg.solve with assume_a={assume_a!r}", a, b)
    return cast(linalg.solve(a, b), dtype)


@implements_scipy("linalg.inv")
def inv(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    (a,), dtype = _operands(check_finite, a)
    return cast(linalg.inv(a), dtype)


@implements_scipy("linalg.det")
def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return linalg.det(*_operands(check_finite, a)[0])


@implements_scipy("linalg.norm")
def norm(a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True) -> Any:
    (wide,), _ = _operands(check_finite, a)
    if (
        wide.ndim == 1
        and wide.size
        and lift(a).dtype.kind in "fc"
        and ord in (None, 2)
        and axis is None
        and not keepdims
    ):
        # SciPy gives a Python number here, and scales so that no square overflows.
        scale = np.clip(abs(wide).max(), np.finfo(float).tiny, np.finfo(float).max)
        return cast(np.linalg.norm(wide / scale) * scale, lift(a).real.dtype).item()
    return np.linalg.norm(lift(a), ord, axis, keepdims)


@implements_scipy("linalg.solve_triangular")
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    (a, b), dtype = _operands(check_finite, a, b)
    linalg.check_matrices(a)
    if not unit_diagonal:
        _require_regular(a.diagonal())
    transpose, conjugate = _is_transposed(trans)
    form: dict[str, Any] = {"lower": bool(lower), "unit_diagonal": bool(unit_diagonal)}
    solver = partial(ops.triangular_solve, a.value(), transpose=transpose, conjugate=conjugate, **form)
    return cast(linalg.solve_with(solver, a, b), dtype)


@implements_scipy("linalg.cholesky")
def cholesky(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    (a,), dtype = _operands(check_finite, a)
    return cast(linalg.cholesky(a, upper=not lower), dtype)


@implements_scipy("linalg.cho_factor")
def cho_factor(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    """The other triangle keeps the matrix's entries."""
    factor = cholesky(a, lower, check_finite=check_finite)
    offsets = from_diagonal(len(factor))
    return np.where(offsets <= 0 if lower else offsets >= 0, factor, cast(a, factor.dtype)), lower


@implements_scipy("linalg.cho_solve")
def cho_solve(c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True) -> Any:
    (factor, b), dtype = _operands(check_finite, c_and_lower[0], b)
    linalg.check_matrices(factor)
    solver = partial(ops.cholesky_solve, factor.value(), lower=bool(c_and_lower[1]))
    return cast(linalg.solve_with(solver, factor, b), dtype)


@implements_scipy("linalg.lu_factor")
def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    (a,), dtype = _operands(check_finite, a)
    linalg.check_matrices(a, square=False)
    factors, pivots, _ = map(wrap_value, ops.lu(a.value()))
    return cast(factors, dtype), np.subtract(pivots, 1)


@implements_scipy("linalg.lu_solve")
def lu_solve(
    lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    (factors, b), dtype = _operands(False, lu_and_piv[0], b)
    linalg.check_matrices(factors)
    _operands(check_finite, b)
    pivots, (transpose, conjugate) = cast(lu_and_piv[1], int), _is_transposed(trans)
    if pivots.shape != factors.shape[:1]:
        raise ValueError(f"pivots of shape {pivots.shape} don't fit a matrix of shape {factors.shape}")
    swaps = ops.checked_pivots((pivots + 1).value())
    solver = partial(ops.lu_solve, factors.value(), swaps, transpose=transpose, conjugate=conjugate)
    return cast(linalg.solve_with(solver, factors, b), dtype)


def _matrix(a: Any, check_finite: bool, square: bool = False) -> Any:
    """In the precision that SciPy computes in, as the signs of vectors may depend on it."""
    _, dtype = _operands(check_finite, a)
    linalg.check_matrices(matrix := cast(a, dtype), square)
    return matrix


@implements_scipy("linalg.qr")
def qr(a: Any, overwrite_a: bool = False, *, mode: str = "full", check_finite: bool = True) -> Any:
    a = _matrix(a, check_finite)
    modes = {"full": "complete", "economic": "reduced", "r": "r"}
    if mode not in modes:
        unsupported(f"scipy.linalg.qr in the mode {mode!r}", a)
    *q, r = map(wrap_value, ops.qr(a.value(), modes[mode]))
    return (*q, r) if q else (np.pad(r, ((0, len(a) - len(r)), (0, 0))),)


@implements_scipy("linalg.svd")
def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
) -> Any:
    a = _matrix(a, check_finite)
    values, *vectors = spectra.converged(ops.svd(a.value(), bool(compute_uv), bool(full_matrices)), a.dtype)
    return (vectors[0], values, vectors[1]) if vectors else values


@implements_scipy("linalg.svdvals")
def svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return svd(a, compute_uv=False, check_finite=check_finite)


@implements_scipy("linalg.eigh")
def eigh(
    a: Any,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    driver: str | None = None,
) -> Any:
    a = _matrix(a, check_finite, square=True)
    if driver not in (None, "evr", "evd"):
        unsupported(f"scipy.linalg.eigh with the driver {driver!r}", a)
    results = ops.eigh(a.value(), bool(lower), not eigvals_only, by_mrrr=driver != "evd")
    values, *vectors = spectra.converged(results, a.dtype)
    return (values, *vectors) if vectors else values


implements_scipy("linalg.eigvalsh")(partial(eigh, eigvals_only=True))


@implements_scipy("linalg.pinv")
def pinv(a: Any, *, atol: Any = None, rtol: Any = None, check_finite: bool = True) -> Any:
    (a,), dtype = _operands(check_finite, a)
    rtol = max(a.shape) * np.finfo(dtype).eps if rtol is None else rtol
    return cast(spectra.pseudo_inverse(a, rtol, 0 if atol is None else atol), dtype)


@implements_scipy("linalg.lstsq")
def lstsq(
    a: Any,
    b: Any,
    cond: Any = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    (a, b), dtype = _operands(check_finite, a, b)
    solution, residuals, counts, values = spectra.least_squares(
        a, b, np.finfo(dtype).eps if cond is None else cond
    )
    residuals = (
        spectra.full_rank_only(cast(residuals, real_type(dtype)), counts)
        if len(a) > a.shape[1]
        else np.empty(0, dtype)
    )
    return cast(solution, dtype), residuals, counts.sum().item(), cast(values, real_type(dtype))


def _solve_bands(bands: Any, b: Any, below: int) -> tuple[Any, Any]:
    """The diagonals of U, and the solution."""
    if bands.ndim != 2 or len(b) != bands.shape[1] or not b.size:
        raise ValueError(f"right-hand sides of shape {b.shape} don't fit diagonals of shape {bands.shape}")
    rows = flat_iota(bands.shape[1:]) + flat_iota((len(bands), 1))
    first = len(bands) - 1 - below
    room = np.pad(np.where((rows >= first) & (rows < first + len(b)), bands, 0), ((below, 0), (0, 0)))
    sides = b.reshape(len(b), -1)
    factor, solution = map(wrap_value, banded.banded_solve(lift(room).value(), sides.value(), below))
    _require_regular(factor[len(bands) - 1])
    return factor, solution.reshape(b.shape)


@implements_scipy("linalg.solve_banded")
def solve_banded(
    l_and_u: tuple[int, int],
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    (bands, b), dtype = _operands(check_finite, ab, b)
    if min(l_and_u) < 0 or sum(l_and_u) + 1 != len(bands):
        raise ValueError(f"{len(bands)} diagonals don't fit {l_and_u}")
    return cast(_solve_bands(bands, b, int(l_and_u[0]))[1], dtype)


def _gtsv(dtype: type, dl: Any, d: Any, du: Any, b: Any) -> Any:
    (below, main, above, b), _ = _operands(False, *(cast(each, dtype) for each in (dl, d, du, b)))
    factor, solution = _solve_bands(np.stack([np.pad(above, (1, 0)), main, np.pad(below, (0, 1))]), b, 1)
    parts = np.concatenate([factor[0, 2:], below[-1:]]), factor[2].copy(), factor[1, 1:].copy(), solution
    return *(cast(each, dtype) for each in parts), 0


implements_scipy("linalg.lapack.sgtsv")(lambda dl, d, du, b: _gtsv(np.float32, dl, d, du, b))
implements_scipy("linalg.lapack.dgtsv")(lambda dl, d, du, b: _gtsv(np.float64, dl, d, du, b))
