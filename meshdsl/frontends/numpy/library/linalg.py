"""Factorisations and solvers of `np.linalg`. As in NumPy, they compute in double precision."""

from typing import Any

import numpy as np

from meshdsl.frontends.numpy.arrays import cast, lift, wrap_value
from meshdsl.frontends.numpy.dispatch import implements, origins_of, unsupported
from meshdsl.frontends.numpy.library.creation import flat_iota, from_diagonal
from meshdsl.frontends.numpy.library.elementwise import require
from meshdsl.frontends.numpy.recording import retrace_with
from meshdsl.tensor.dtypes import FLOAT, DType, real_type
from meshdsl.tensor.ops import elimination, linalg, orthogonal

_SlogdetResult, _QRResult = (type(each(np.eye(1))) for each in (np.linalg.slogdet, np.linalg.qr))


def in_double(*operands: Any) -> tuple[list[Any], DType]:
    """The operands in the one type to compute in, and the type of the result."""
    retrace_with(origins_of(operands))
    arrays = list(map(lift, operands))
    dtype = np.result_type(*(np.linalg.inv(np.ones((1, 1), each.dtype)) for each in arrays))
    return [cast(each, np.promote_types(dtype, FLOAT)) for each in arrays], dtype


def check_matrices(a: Any, square: bool = True) -> None:
    if a.ndim < 2 or (square and a.shape[-2] != a.shape[-1]):
        raise ValueError(f"it takes {'square ' * square}matrices, not the shape {a.shape}")


def diagonals(a: Any) -> Any:
    return np.diagonal(a, 0, -2, -1)


def require_regular(pivots: Any) -> None:
    require((pivots != 0).all(), "a matrix is singular")


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    (a,), dtype = in_double(a)
    check_matrices(a)
    return cast(wrap_value(linalg.cholesky(a.value(), bool(upper), "stop")), dtype)


def lu(a: Any) -> tuple[Any, Any]:
    check_matrices(a)
    factors, pivots = elimination.lu(a.value())
    return wrap_value(factors), wrap_value(pivots)


def as_columns(a: Any, b: Any) -> Any:
    """The right-hand sides for the matrices `a`, as matrices. Only a vector is taken as a column."""
    sides = b[:, None] if b.ndim == 1 else b
    if sides.ndim < 2 or sides.shape[-2] != a.shape[-1]:
        raise ValueError(f"right-hand sides of shape {b.shape} don't fit matrices of shape {a.shape}")
    return np.broadcast_to(sides, np.broadcast_shapes(a.shape[:-2], sides.shape[:-2]) + sides.shape[-2:])


def substitute(a: Any, b: Any, lower: bool, unit_diagonal: bool = False) -> Any:
    """Solves with one triangle of `a`."""
    sides = as_columns(a, b)
    if sides.size:
        matrices = np.broadcast_to(a, sides.shape[:-2] + a.shape[-2:])
        form = {"left": True, "transposed": False, "conjugated": False, "unit_diagonal": unit_diagonal}
        sides = wrap_value(
            linalg.triangular_solve(lift(matrices).value(), sides.value(), lower=lower, **form)
        )
    return (sides[..., 0] if b.ndim == 1 else sides).copy()


def lu_solve(factors: Any, pivots: Any, b: Any) -> Any:
    sides = as_columns(factors, b)
    swaps = lift(np.broadcast_to(pivots, sides.shape[:-1]))
    sides = wrap_value(elimination.swap_rows(sides.value(), swaps.value()))
    solution = substitute(factors, substitute(factors, sides, lower=True, unit_diagonal=True), lower=False)
    return solution[..., 0].copy() if b.ndim == 1 else solution


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    (a, b), dtype = in_double(a, b)
    factors, pivots = lu(a)
    require_regular(diagonals(factors))
    return cast(lu_solve(factors, pivots, b), dtype)


@implements(np.linalg.inv)
def inv(a: Any) -> Any:
    (matrices,), dtype = in_double(a)
    check_matrices(matrices)
    return cast(solve(matrices, from_diagonal(matrices.shape[-1]) == 0), dtype)


def _sign_and_logarithm(a: Any) -> tuple[Any, Any]:
    factors, pivots = lu(a)
    entries, is_swapped = diagonals(factors), pivots != flat_iota(a.shape[-1:])
    signs = np.sign(entries) if a.dtype.kind == "c" else np.where(entries < 0, -1.0, 1.0)
    sign, is_singular = np.where(is_swapped, -signs, signs).prod(-1), (entries == 0).any(-1)
    return np.where(is_singular, 0, sign), np.where(is_singular, -np.inf, np.log(abs(entries)).sum(-1))


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    (a,), dtype = in_double(a)
    sign, logarithm = _sign_and_logarithm(a)
    return _SlogdetResult(cast(sign, dtype), cast(logarithm, real_type(dtype)))


@implements(np.linalg.det)
def det(a: Any) -> Any:
    (a,), dtype = in_double(a)
    sign, logarithm = _sign_and_logarithm(a)
    return cast(sign * np.exp(logarithm), dtype)


@implements(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    (a,), dtype = in_double(a)
    check_matrices(a, square=False)
    widths = {"reduced": min(a.shape[-2:]), "complete": a.shape[-2], "r": 0}
    if mode not in widths:
        unsupported(f"np.linalg.qr in the mode {mode!r}", a)
    q, packed = (cast(wrap_value(each), dtype) for each in orthogonal.qr(a.value(), widths[mode]))
    r = np.triu(packed if mode == "complete" else packed[..., : widths["reduced"], :])
    return r if mode == "r" else _QRResult(q, r)
