"""The ops under `torch.linalg` that call LAPACK."""

from meshdsl.errors import Error
from meshdsl.frontends.pytorch.kernels.operands import AtenRule, Expected, element, index_number
from meshdsl.scalar.expressions import Scalar
from meshdsl.support.linalg_errors import INDEFINITE, NOT_CONVERGED, SINGULAR
from meshdsl.tensor.builder import reduce
from meshdsl.tensor.elements import variables
from meshdsl.tensor.ir import Value, current_builder
from meshdsl.tensor.ops import linalg
from meshdsl.tensor.ops.creation import zeros
from meshdsl.tensor.ops.movement import broadcast, reshape
from meshdsl.tensor.ops.number import Number, where
from meshdsl.tensor.ops.policy import TORCH


def _cholesky(result: Expected, a: Value, upper: bool, checks: bool) -> list[Value]:
    factor, info = linalg.cholesky(a, not upper)
    *_, row = at = variables(len(a.shape) - 1)

    def first_failure(scalar: Scalar) -> list[Scalar]:
        """To PyTorch's LAPACK, a pivot that is NaN is one too."""
        so_far = Number(scalar, info.dtype, TORCH)
        is_first = so_far.eq(0) & element(factor, [*at, row]).is_nan()
        return [where(is_first, index_number(row + 1).to(info.dtype), so_far).scalar]

    (info,) = reduce(a.shape[:-1], range(len(at) - 1), [info], first_failure)
    if checks:
        linalg.require_success(info, INDEFINITE)
    return [factor, info]


def _lu(result: Expected, a: Value, pivots: bool = True, checks: bool = False) -> list[Value]:
    if not pivots:
        raise Error("LU needs pivoting on a CPU. Leave out pivot=False.", current_builder().location)
    *_, info = results = linalg.lu(a)
    if checks:
        linalg.require_success(info, SINGULAR)
    return results


def _solve(result: Expected, a: Value, b: Value, left: bool, checks: bool) -> list[Value]:
    factors, pivots, info = _lu(result, a, checks=checks)
    sides = reshape(b, (*b.shape, 1)) if len(b.shape) == 1 or b.shape == a.shape[:-1] else b
    return [reshape(linalg.lu_solve(factors, pivots, sides, left=left), result.shape), factors, pivots, info]


def _inverse(result: Expected, a: Value, checks: bool) -> list[Value]:
    factors, pivots, info = _lu(result, a, checks=checks)
    return [linalg.lu_solve(factors, pivots, linalg.identity_like(a)), info]


def _lu_solve(result: Expected, factors: Value, pivots: Value, b: Value, left: bool, adjoint: bool) -> Value:
    return linalg.lu_solve(
        factors, linalg.checked_pivots(pivots), b, left=left, transpose=adjoint, conjugate=adjoint
    )


def _triangular_solve(
    result: Expected, b: Value, a: Value, upper: bool, flips: bool, unit: bool
) -> list[Value]:
    """The old function, which also gives the matrices."""
    solution = linalg.triangular_solve(a, b, lower=not upper, transpose=flips, unit_diagonal=unit)
    shape = (*result.shape[:-2], *a.shape[-2:])
    return [solution, broadcast(a, shape, range(len(shape) - len(a.shape), len(shape)))]


def _det(result: Expected, a: Value) -> list[Value]:
    factors, pivots, _ = linalg.lu(a)
    return [linalg.det(factors, pivots), factors, pivots]


def _slogdet(result: Expected, a: Value) -> list[Value]:
    factors, pivots, _ = linalg.lu(a)
    sign, logarithm = linalg.slogdet(factors, pivots)
    if sign.dtype.kind != "c":  # To PyTorch, the sign of NaN is 0.
        at = variables(len(sign.shape))
        sign = result.of(where(element(logarithm, at).is_nan(), 0, element(sign, at)))
    return [sign, logarithm, factors, pivots]


def _qr(result: Expected, a: Value, mode: str) -> list[Value]:
    return [zeros((0,), a.dtype)] * (mode == "r") + linalg.qr(a, mode)


def _svd(result: Expected, a: Value, full: bool, has_vectors: bool, driver: str | None) -> list[Value]:
    values, *vectors = linalg.svd(a, has_vectors, full)
    linalg.require_success(values, NOT_CONVERGED)
    u, vh = vectors or [zeros((0,), a.dtype)] * 2
    return [u, values, vh]


def _eigh(result: Expected, a: Value, triangle: str, has_vectors: bool) -> list[Value]:
    results = linalg.eigh(a, triangle.upper() == "L", has_vectors)
    linalg.require_success(results[0], NOT_CONVERGED)
    return results


RULES: dict[str, AtenRule] = {
    "linalg_cholesky_ex": _cholesky,
    "cholesky": lambda result, a, upper: _cholesky(result, a, upper, checks=True)[0],
    "triangular_solve": _triangular_solve,
    "cholesky_solve": lambda _, b, factor, upper: linalg.cholesky_solve(factor, b, not upper),
    "cholesky_inverse": lambda _, x, upper: linalg.cholesky_solve(x, linalg.identity_like(x), not upper),
    "linalg_lu_factor_ex": _lu,
    "linalg_lu_solve": _lu_solve,
    "linalg_solve_triangular": lambda _, a, b, upper, left, unit: linalg.triangular_solve(
        a, b, lower=not upper, left=left, unit_diagonal=unit
    ),
    "_linalg_solve_ex": _solve,
    "linalg_inv_ex": _inverse,
    "_linalg_det": _det,
    "_linalg_slogdet": _slogdet,
    "linalg_qr": _qr,
    "_linalg_svd": _svd,
    "_linalg_eigh": _eigh,
}
