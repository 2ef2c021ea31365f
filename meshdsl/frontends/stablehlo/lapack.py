"""Factorisations and solvers: StableHLO's own ops, and the custom calls by which JAX reaches LAPACK."""

import math
import re
from collections.abc import Callable

import numpy as np

from meshdsl.errors import Error
from meshdsl.frontends.stablehlo.converter import Converter, Handler, unsupported
from meshdsl.frontends.stablehlo.hlo import HloOp
from meshdsl.scalar.expressions import compare, select
from meshdsl.tensor.dtypes import widened
from meshdsl.tensor.elements import read, variables
from meshdsl.tensor.ir import Value
from meshdsl.tensor.ops import linalg
from meshdsl.tensor.ops.creation import cast, element, zeros
from meshdsl.tensor.ops.scalars import literal

_TARGET = re.compile(r"lapack_[sdcz](\w+)_ffi")


def _widened(x: Value) -> Value:
    return cast(x, widened(x.dtype))


def _cholesky(converter: Converter, op: HloOp, a: Value) -> Value:
    """The factor of a matrix that is not positive definite is NaN."""
    lower = bool(op.attributes.get("lower"))
    factor, info = linalg.cholesky(_widened(a), lower)
    succeeded = compare("eq", read(info, variables(len(info.shape))), 0)
    entry = select(succeeded, element(factor), literal(math.nan, factor.dtype))
    return cast(linalg.triangle(factor, lower, entry), a.dtype)


def _triangular_solve(converter: Converter, op: HloOp, a: Value, b: Value) -> Value:
    solution = linalg.triangular_solve(
        _widened(a),
        _widened(b),
        left=bool(op["left_side"]),
        lower=bool(op["lower"]),
        transpose=op["transpose_a"] != "NO_TRANSPOSE",
        conjugate=op["transpose_a"] == "ADJOINT",
        unit_diagonal=bool(op["unit_diagonal"]),
    )
    return cast(solution, b.dtype)


def _letter(op: HloOp, option: str, known: str) -> str:
    """An option of a custom call, which JAX gives as the code of LAPACK's letter."""
    found = re.search(rf"\b{option} = (\d+)", f"{op.attributes.get('backend_config')}")
    letters = [each for each in known if found and ord(each) == int(found[1])]
    if not letters:
        raise ValueError(f'its "{option}" must be one of {known}')
    return letters[0]


def _with_success(a: Value, *results: Value) -> list[Value]:
    """An iteration that fails leaves NaN by itself, which is what JAX would make of its `info`."""
    return [*results, zeros(a.shape[:-2], np.dtype(np.int32))]


def _gesdd(op: HloOp, a: Value) -> list[Value]:
    mode = _letter(op, "mode", "ASN")
    values, *vectors = linalg.svd(a, vectors=mode != "N", full=mode == "A")
    return _with_success(a, a, values, *(vectors or [zeros(x.shape, x.dtype) for x in op.results[2:4]]))


def _syevd(op: HloOp, a: Value) -> list[Value]:
    values, *vectors = linalg.eigh(a, _letter(op, "uplo", "LU") == "L", _letter(op, "mode", "VN") == "V")
    return _with_success(a, *(vectors or [a]), values)


def _trsm(op: HloOp, a: Value, b: Value) -> list[Value]:
    form = _letter(op, "trans_x", "NTC")
    solution = linalg.triangular_solve(
        a,
        b,
        left=_letter(op, "side", "LR") == "L",
        lower=_letter(op, "uplo", "LU") == "L",
        transpose=form != "N",
        conjugate=form == "C",
        unit_diagonal=_letter(op, "diag", "UN") == "U",
    )
    return [solution]


_ROUTINES: dict[str, Callable[..., list[Value]]] = {
    "getrf": lambda _, a: linalg.lu(a),
    "potrf": lambda op, a: linalg.cholesky(a, _letter(op, "uplo", "LU") == "L"),
    "trsm": _trsm,
    "gesdd": _gesdd,
    **dict.fromkeys(("syevd", "heevd"), _syevd),
    **dict.fromkeys(("geqrf", "Qr"), lambda _, a: linalg.householder(a)),
    **dict.fromkeys(
        ("orgqr", "ungqr", "ProductOfElementaryHouseholderReflectors"),
        lambda _, packed, scales: [linalg.reflections(packed, scales)],
    ),
}


def _custom_call(converter: Converter, op: HloOp, *operands: Value) -> list[Value]:
    target = op["call_target_name"]
    if (routine := _ROUTINES.get(found[1] if (found := _TARGET.fullmatch(target)) else target)) is None:
        raise Error(unsupported(op))
    try:
        results = routine(op, *operands)
        if [(x.shape, x.dtype) for x in results] != [(x.shape, x.dtype) for x in op.results]:
            raise ValueError("its results have other types")
    except (TypeError, ValueError) as error:
        raise Error(f'this call of "{target}" is not as JAX writes it: {error}. Export it again.') from None
    return results


HANDLERS: dict[str, Handler] = {
    "cholesky": _cholesky,
    "triangular_solve": _triangular_solve,
    "custom_call": _custom_call,
}
