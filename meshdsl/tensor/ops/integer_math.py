"""The elementwise ops on integers that take more than one MLIR op."""

from functools import partial

import numpy as np

from meshdsl.tensor.dtypes import INT, bits
from meshdsl.tensor.ops.number import Number, ScalarFormula, unchanged, where

_NEGATIVE_EXPONENT = "integers to negative integer powers are not allowed"


def _safe_divisor(b: Number) -> Number:
    """1 in the place of 0, and of -1, since the least integer over -1 also traps."""
    return where(b.eq(0) | b.eq(-1) if b.kind == "i" else b.eq(0), 1, b)


def _unless_by_zero(result: Number, b: Number, with_all_ones: Number | int) -> Number:
    if b.policy.zero_divisor == "error":
        return result.checked(b.ne(0), "an integer is divided by zero")
    return where(b.eq(0), 0 if b.policy.zero_divisor == "zero" else with_all_ones, result)


def _quotient(signed_op: str, a: Number, b: Number) -> Number:
    if a.kind == "i":
        quotient = where(b.eq(-1), -a, a.call(signed_op, _safe_divisor(b)))
    else:
        quotient = a.call("arith.divui", _safe_divisor(b))
    return _unless_by_zero(quotient, b, -1)


def _fmod(a: Number, b: Number) -> Number:
    return _unless_by_zero(a.call("arith.remsi" if a.kind == "i" else "arith.remui", _safe_divisor(b)), b, a)


def _remainder(a: Number, b: Number) -> Number:
    divisor = _safe_divisor(b)
    quotient = a.call("arith.floordivsi" if a.kind == "i" else "arith.divui", divisor)
    return _unless_by_zero(a - quotient * divisor, b, a)


def _multiplied_out(base: Number, exponent: int) -> Number:
    if exponent < 2:
        return base if exponent else base.like(1)
    half = _multiplied_out(base, exponent // 2)
    return half * half * base if exponent % 2 else half * half


def _power(base: Number, exponent: Number) -> Number:
    is_strict = base.policy.negative_exponent == "error"
    if (known := exponent.known) is not None:
        if known >= 0:
            return _multiplied_out(base, known)
        if is_strict:
            raise ValueError(_NEGATIVE_EXPONENT)
    if exponent.dtype == np.uint64:  # Modulo 2**64, the powers of any number repeat after 2**62.
        exponent = where(exponent < 2**62, exponent, (exponent & 2**62 - 1) + 2**62)
    count = exponent.to(INT)
    count = count.checked(count >= 0, _NEGATIVE_EXPONENT) if is_strict else where(count < 0, count & 1, count)
    power = base.to(INT).call("math.ipowi", count).to(base.dtype)
    return power if is_strict else where((exponent < 0) & abs(base).ne(1), 0, power)


def _shift(op: str, a: Number, count: Number) -> Number:
    """MLIR leaves a shift by the whole width undefined. A negative count is taken for a large one."""
    width = bits(a.dtype)
    if op == "arith.shrsi":
        return a.call(op, count.view("u").native("minimum", width - 1))
    return where(count.view("u") < width, a.call(op, count), 0)


INTEGER_OPS: dict[str, ScalarFormula] = {
    **dict.fromkeys(("floor", "ceil", "trunc", "rint", "conjugate"), unchanged),
    "negative": lambda x: -x,
    "invert": lambda x: ~x,
    "sign": lambda x: where(x < 0, -1, x.ne(0).to(x.dtype)),
    "signbit": lambda x: x < 0,
    "reciprocal": lambda x: where(abs(x).eq(1), x, 0),
    "floor_divide": partial(_quotient, "arith.floordivsi"),
    "trunc_divide": partial(_quotient, "arith.divsi"),
    "remainder": _remainder,
    "fmod": _fmod,
    "power": _power,
    "left_shift": partial(_shift, "arith.shli"),
    "right_shift": lambda a, count: _shift("arith.shrsi" if a.kind == "i" else "arith.shrui", a, count),
    "bitwise_count": lambda x: abs(x).native("popcount"),
}
"""They serve booleans too."""
