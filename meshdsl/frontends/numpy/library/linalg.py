"""Factorisations and solvers of `np.linalg`. As in NumPy, they compute in double precision."""

from collections.abc import Callable
from typing import Any

import numpy as np

from meshdsl.frontends.numpy.arrays import cast, lift, wrap_value
from meshdsl.frontends.numpy.dispatch import implements, origins_of, unsupported
from meshdsl.frontends.numpy.recording import retrace_with
from meshdsl.support.linalg_errors import INDEFINITE, SINGULAR
from meshdsl.tensor.dtypes import FLOAT, DType, real_type
from meshdsl.tensor.ir import Value
from meshdsl.tensor.ops import linalg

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


def _lu(a: Any) -> list[Value]:
    check_matrices(a)
    return linalg.lu(a.value())


def solve_with(solver: Callable[[Value], Value], a: Any, b: Any) -> Any:
    """Applies a solver for the matrices `a`. Only a vector of right-hand sides is taken as a column."""
    sides = b[:, None] if b.ndim == 1 else b
    if sides.ndim < 2 or sides.shape[-2] != a.shape[-1]:
        raise ValueError(f"right-hand sides of shape {b.shape} don't fit matrices of shape {a.shape}")
    solution: Any = wrap_value(solver(sides.value()))
    return solution[..., 0].copy() if b.ndim == 1 else solution


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    (a,), dtype = in_double(a)
    check_matrices(a)
    factor, info = linalg.cholesky(a.value(), not upper)
    linalg.require_success(info, INDEFINITE)
    return cast(wrap_value(factor), dtype)


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    (a, b), dtype = in_double(a, b)
    factors, pivots, info = _lu(a)
    linalg.require_success(info, SINGULAR)
    return cast(solve_with(lambda sides: linalg.lu_solve(factors, pivots, sides), a, b), dtype)


@implements(np.linalg.inv)
def inv(a: Any) -> Any:
    (a,), dtype = in_double(a)
    check_matrices(a)
    return cast(solve(a, wrap_value(linalg.identity_like(a.value()))), dtype)


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    (a,), dtype = in_double(a)
    sign, logarithm = map(wrap_value, linalg.slogdet(*_lu(a)[:2]))
    return _SlogdetResult(cast(sign, dtype), cast(logarithm, real_type(dtype)))


@implements(np.linalg.det)
def det(a: Any) -> Any:
    (a,), dtype = in_double(a)
    sign, logarithm = slogdet(a)
    return cast(sign * np.exp(logarithm), dtype)


@implements(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    (a,), dtype = in_double(a)
    check_matrices(a, square=False)
    if mode not in ("reduced", "complete", "r"):
        unsupported(f"np.linalg.qr in the mode {mode!r}", a)
    factors = [cast(wrap_value(each), dtype) for each in linalg.qr(a.value(), mode)]
    return factors[0] if mode == "r" else _QRResult(*factors)
