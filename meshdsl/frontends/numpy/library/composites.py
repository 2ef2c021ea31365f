"""The ufuncs that are written in terms of others. Their operands already have the types of NumPy's loop."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from meshdsl.frontends.numpy.arrays import cast
from meshdsl.frontends.numpy.library.complex_numbers import complex_of, complex_power
from meshdsl.frontends.numpy.library.primitives import known_value, primitive, required
from meshdsl.tensor.dtypes import DType

_SHORTCUTS: dict[float | None, Callable[[Any], Any]] = {
    -1: np.reciprocal,
    0: np.ones_like,
    0.5: np.sqrt,
    1: np.positive,
    2: np.square,
}


def _like(array: Any, other: Any) -> Any:
    return np.broadcast_to(array, np.broadcast_shapes(array.shape, other.shape)).copy()


def _signed(x: Any) -> Any:
    return x.view(f"i{x.itemsize}")


def _integer_division(signed: str, unsigned: str, a: Any, b: Any) -> tuple[Any, Any]:
    """The op with a divisor that can't trap, and where that was 0 or -1."""
    name = signed if a.dtype.kind == "i" else unsigned
    if (known := known_value(b)) is not None and known > 0:
        return primitive(name, a, b), None
    odd = (b == 0) | (b == -1)
    return primitive(name, a, np.where(odd, 1, b)), odd


def _integer_quotient(a: Any, b: Any) -> Any:
    quotient, odd = _integer_division("arith.floordivsi", "arith.divui", a, b)
    return quotient if odd is None else np.where(odd, a * b, quotient)


def _integer_remainder(a: Any, b: Any) -> Any:
    quotient, odd = _integer_division("arith.floordivsi", "arith.divui", a, b)
    return a - quotient * b if odd is None else np.where(odd, 0, a - quotient * b)


def _float_divmod(a: Any, b: Any) -> tuple[Any, Any]:
    rest = np.fmod(a, b)
    wraps = (rest != 0) & ((b < 0) != (rest < 0))
    near = (a - rest) / b - wraps
    whole = np.floor(near)
    quotient = np.where(near == 0, np.copysign(0, a / b), whole + (near - whole > 0.5))
    remainder = np.where(rest == 0, np.copysign(0, b), np.where(wraps, rest + b, rest))
    return np.where(b == 0, a / b, quotient), remainder


def _multiplied_out(base: Any, exponent: int) -> Any:
    if exponent < 2:
        return base.copy() if exponent else np.ones_like(base)
    half = _multiplied_out(base, exponent // 2)
    return half * half * base if exponent % 2 else half * half


def _integer_power(base: Any, exponent: Any) -> Any:
    message = "integers to negative integer powers are not allowed"
    if (known := known_value(exponent)) is not None:
        if known < 0:
            raise ValueError(message)
        return _like(_multiplied_out(base, known), exponent)
    if exponent.dtype == np.uint64:  # Modulo 2**64, the powers of any number repeat after 2**62.
        exponent = np.where(exponent < 2**62, exponent, exponent % 2**62 + 2**62)
    wide = required(cast(exponent, np.int64), exponent >= 0, message)
    return cast(primitive("math.ipowi", cast(base, np.int64), wide), base.dtype)


def _power(base: Any, exponent: Any) -> Any:
    """It takes just the shortcuts that NumPy takes."""
    known = known_value(exponent.real) if known_value(exponent.imag) == 0 else None
    if known in _SHORTCUTS and not exponent.shape and (base.dtype.kind == "f" or known not in (0, 1)):
        return _SHORTCUTS[known](base)
    return primitive("math.powf", base, exponent) if base.dtype.kind == "f" else complex_power(base, exponent)


def _shift(name: str, a: Any, count: Any) -> Any:
    """MLIR leaves a shift by the whole width undefined."""
    width = 8 * a.itemsize
    if known_value(count) in range(width):
        return primitive(name, a, count)
    fits = (count >= 0) & (count < width)
    shifted = primitive(name, a, np.where(fits, count, width - 1))
    return shifted if name == "arith.shrsi" else np.where(fits, shifted, 0)


def _logaddexp(a: Any, b: Any, power: np.ufunc, unit: float) -> Any:
    return np.maximum(a, b) + unit * np.log1p(power(np.where(a == b, 0, -abs(a - b))))


def _sign(x: Any) -> Any:
    return np.where(x > 0, 1, np.where(x < 0, 0 - np.ones_like(x), x + 0))


def _false(x: Any) -> Any:
    return np.zeros_like(x, bool)


def _same(x: Any) -> Any:
    return x.copy("K")


_COMPOSITES: dict[np.ufunc, dict[str, Callable[..., Any]]] = {
    **{each: {"biuf": _same} for each in (np.floor, np.ceil, np.trunc, np.conjugate, np.absolute)},
    np.positive: {"iufc": _same},
    np.negative: {"iu": lambda x: 0 - x},
    np.invert: {"biu": lambda x: x ^ ~x.dtype.type(0)},
    np.logical_not: {"biufc": lambda x: x == 0},
    np.logical_and: {"iufc": lambda a, b: (a != 0) & (b != 0)},
    np.logical_or: {"iufc": lambda a, b: (a != 0) | (b != 0)},
    np.logical_xor: {"iufc": lambda a, b: (a != 0) ^ (b != 0)},
    np.left_shift: {"iu": lambda a, b: _shift("arith.shli", a, b)},
    np.right_shift: {
        "i": lambda a, b: _shift("arith.shrsi", a, b),
        "u": lambda a, b: _shift("arith.shrui", a, b),
    },
    np.bitwise_count: {"iu": lambda x: primitive("math.ctpop", abs(x))},
    np.floor_divide: {"iu": _integer_quotient, "f": lambda a, b: _float_divmod(a, b)[0]},
    np.remainder: {"iu": _integer_remainder, "f": lambda a, b: _float_divmod(a, b)[1]},
    np.divmod: {"iu": lambda a, b: (a // b, a % b), "f": _float_divmod},
    np.fmod: {"iu": lambda a, b: _integer_division("arith.remsi", "arith.remui", a, b)[0]},
    np.modf: {"f": lambda x: (np.copysign(np.where(np.isinf(x), 0, x - np.trunc(x)), x), np.trunc(x))},
    np.power: {"iu": _integer_power, "fc": _power},
    np.float_power: {"fc": _power},
    np.square: {"iufc": lambda x: x * x},
    np.reciprocal: {"iu": lambda x: np.where(abs(x) == 1, x, 0), "f": lambda x: 1 / x},
    np.sign: {"iuf": _sign},
    np.signbit: {"f": lambda x: _signed(x) < 0},
    np.heaviside: {"f": lambda x, at_zero: np.where(x == 0, at_zero, np.where(x < 0, 0, np.sign(x)))},
    np.isnan: {"biu": _false, "fc": lambda x: x != x},
    np.isinf: {"biu": _false, "f": lambda x: abs(x) == math.inf},
    np.isfinite: {"biufc": lambda x: ~(np.isnan(x) | np.isinf(x))},
    np.hypot: {"f": lambda a, b: abs(complex_of(a, b))},
    np.logaddexp: {"f": lambda a, b: _logaddexp(a, b, np.exp, 1)},
    np.logaddexp2: {"f": lambda a, b: _logaddexp(a, b, np.exp2, math.log2(math.e))},
    **{each: {"f": lambda x: x * np.radians(x.dtype.type(1))} for each in (np.deg2rad, np.radians)},
    **{each: {"f": lambda x: x * np.degrees(x.dtype.type(1))} for each in (np.rad2deg, np.degrees)},
}


def composite_of(ufunc: np.ufunc, dtype: DType) -> Callable[..., Any] | None:
    return next((each for kinds, each in _COMPOSITES.get(ufunc, {}).items() if dtype.kind in kinds), None)
