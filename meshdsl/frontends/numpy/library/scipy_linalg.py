"""The solvers of `scipy.linalg`. They compute in double precision, and overwrite no operand."""

from typing import Any

import numpy as np

from meshdsl.frontends.numpy.arrays import cast, lift, wrap_value
from meshdsl.frontends.numpy.dispatch import implements_scipy, unsupported
from meshdsl.frontends.numpy.library import linalg
from meshdsl.frontends.numpy.library.creation import flat_iota, from_diagonal
from meshdsl.frontends.numpy.library.elementwise import require
from meshdsl.tensor.dtypes import DType
from meshdsl.tensor.ops import elimination


def _operands(check_finite: bool, *given: Any) -> tuple[list[Any], DType]:
    arrays = list(map(lift, given))
    if any(each.ndim not in (1, 2) or each.dtype.char not in "fdFDilIL" for each in arrays):
        unsupported("scipy.linalg on batches, scalars or types of under 32 bits", given)
    for each in arrays if check_finite else ():
        require(np.isfinite(each).all(), "an operand of scipy.linalg is not finite")
    return linalg.in_double(*arrays)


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
    if assume_a in ("pos", "positive definite"):
        return cast(cho_solve((linalg.cholesky(a, upper=not lower), lower), b, check_finite=False), dtype)
    if assume_a not in (None, "gen", "general"):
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
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError('trans must be 0, 1, 2, "N", "T" or "C"')
    if trans not in (0, "N"):
        a, lower = a.T.conj() if trans in (2, "C") else a.T, not lower
    if not unit_diagonal:
        linalg.require_regular(a.diagonal())
    return cast(linalg.substitute(a, b, bool(lower), bool(unit_diagonal)), dtype)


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
    left = factor if c_and_lower[1] else factor.T.conj()
    return cast(linalg.substitute(left.T.conj(), linalg.substitute(left, b, lower=True), lower=False), dtype)


@implements_scipy("linalg.lu_factor")
def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    (a,), dtype = _operands(check_finite, a)
    factors, pivots = linalg.lu(a)
    return cast(factors, dtype), cast(pivots, np.int32)


@implements_scipy("linalg.lu_solve")
def lu_solve(lu_and_piv: Any, b: Any, *, overwrite_b: bool = False, check_finite: bool = True) -> Any:
    (factors, b), dtype = _operands(False, lu_and_piv[0], b)
    linalg.check_matrices(factors)
    _operands(check_finite, b)
    return cast(linalg.lu_solve(factors, cast(lu_and_piv[1], int), b), dtype)


def _solve_bands(bands: Any, b: Any, below: int) -> tuple[Any, Any]:
    """The diagonals of U, and the solution."""
    if bands.ndim != 2 or len(b) != bands.shape[1] or not b.size:
        raise ValueError(f"right-hand sides of shape {b.shape} don't fit diagonals of shape {bands.shape}")
    rows = flat_iota(bands.shape[1:]) + flat_iota((len(bands), 1))
    first = len(bands) - 1 - below
    room = np.pad(np.where((rows >= first) & (rows < first + len(b)), bands, 0), ((below, 0), (0, 0)))
    sides = b.reshape(len(b), -1)
    factor, solution = map(wrap_value, elimination.banded_solve(lift(room).value(), sides.value(), below))
    linalg.require_regular(factor[len(bands) - 1])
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
