"""The elementwise ops on real floats that take more than one MLIR op."""

import math

import numpy as np

from meshdsl.tensor.dtypes import FLOAT, bits
from meshdsl.tensor.ops.number import Number, ScalarFormula, complex_number, unchanged, where
from meshdsl.tensor.ops.scalars import bitcast

_MANTISSA_BITS = {"f16": 10, "bf16": 7, "f32": 23, "f64": 52}


def _exceeds_floor(rest: Number, b: Number) -> Number:
    """Whether the truncated quotient, which left this `fmod`, lies above the floored one."""
    return rest.ne(0) & ((rest < 0) ^ (b < 0))


def _remainder(a: Number, b: Number) -> Number:
    rest = a.native("fmod", b)
    remainder = where(_exceeds_floor(rest, b), rest + b, rest)
    if a.policy.zero_remainder_sign == "dividend":
        return remainder
    return where(rest.eq(0), a.like(0).native("copysign", b), remainder)


def _floor_divide(a: Number, b: Number) -> Number:
    """As in Python, it agrees with the remainder: 1.0 // 0.1 is 9."""
    rest = a.native("fmod", b)
    near = (a - rest) / b
    near = where(_exceeds_floor(rest, b), near - 1, near)
    floor = near.native("floor")
    floor = where(near - floor > 0.5, floor + 1, floor)
    return where(b.eq(0), a / b, where(near.eq(0), a.like(0).native("copysign", a / b), floor))


def _sign(x: Number) -> Number:
    zero_or_nan = x if x.policy.sign_keeps_negative_zero else x + 0
    return where(x > 0, 1, where(x < 0, -1, zero_or_nan if x.policy.sign_keeps_nan else x.like(0)))


def _fraction(x: Number) -> Number:
    return where(x.is_infinite(), 0, x - x.native("trunc")).native("copysign", x)


def _scaled_hypot(a: Number, b: Number) -> Number:
    """Unlike the C library's `hypot` it can be vectorised, but it rounds several times."""
    large, small = abs(a).native("maximum", abs(b)), abs(a).native("minimum", abs(b))
    ratio = where(large > 0, small / large, large)
    return where(a.is_infinite() | b.is_infinite(), math.inf, large * (ratio * ratio + 1).native("sqrt"))


def log_add_exp(
    a: Number, b: Number, exponential: str = "exp", from_natural: ScalarFormula = unchanged
) -> Number:
    """`from_natural` turns a natural logarithm into one in the exponential's base."""
    gap = where(a.eq(b), 0, -abs(a - b))
    return a.native("maximum", b) + from_natural(gap.native(exponential).native("log1p"))


def _logit(x: Number) -> Number:
    """Near 1/2 the odds are near 1, where their rounding would cost the logarithm its digits."""
    return where(x < 0.25, (x / (1 - x)).native("log"), ((x * 2 - 1) / (1 - x)).native("log1p"))


def _entr(x: Number) -> Number:
    """As in SciPy, it is computed in double precision."""
    wide = x.to(FLOAT)
    return where(x < 0, -math.inf, where(x.eq(0), 0, (-wide * wide.native("log")).to(x.dtype)))


def _tanh_gelu(x: Number) -> Number:
    return x * 0.5 * (((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).native("tanh") + 1)


def total_order_key(x: Number) -> Number:
    """The integer that orders floats as IEEE 754's `totalOrder` does: -NaN, -inf, …, -0, 0, …, inf, NaN."""
    pattern = x.view("i")
    return where(pattern < 0, pattern ^ (1 << bits(x.dtype) - 1) - 1, pattern)


def reduce_precision(x: Number, exponent_bits: int, mantissa_bits: int) -> Number:
    """Rounds to a narrower format that has no subnormals, and keeps the type."""
    mantissa, result = _MANTISSA_BITS[x.scalar.type], x
    if (dropped := mantissa - mantissa_bits) > 0:
        pattern = x.view("u")
        is_odd = pattern.call("arith.shrui", dropped) & 1
        rounded = (pattern + is_odd + ((1 << dropped - 1) - 1)) & -(1 << dropped)
        result = Number(bitcast(rounded.scalar, x.dtype), x.dtype, x.policy)
    if exponent_bits < bits(x.dtype) - 1 - mantissa:
        largest, size = 2 ** (exponent_bits - 1), abs(result)
        size = where(size >= 2.0**largest, math.inf, size)
        result = where(size < 2.0 ** (2 - largest), 0, size).native("copysign", x)
    return where(x.is_nan(), x, result)


FLOAT_OPS: dict[str, ScalarFormula] = {
    "conjugate": unchanged,
    "complex": complex_number,
    "sign": _sign,
    "signbit": lambda x: x.view("i") < 0,
    "isfinite": lambda x: abs(x) < math.inf,
    "heaviside": lambda x, at_zero: where(x.eq(0), at_zero, where(x < 0, 0, _sign(x))),
    "reciprocal": lambda x: 1 / x,
    "floor_divide": _floor_divide,
    "trunc_divide": lambda a, b: (a / b).native("trunc"),
    "remainder": _remainder,
    "fraction": _fraction,
    "power": lambda base, exponent: base.call("math.powf", exponent),
    "hypot": lambda a, b: abs(complex_number(a, b)),
    "scaled_hypot": _scaled_hypot,
    "logaddexp": log_add_exp,
    "logaddexp2": lambda a, b: log_add_exp(a, b, "exp2", lambda x: x * math.log2(math.e)),
    "radians": lambda x: x * np.radians(x.dtype.type(1)),
    "degrees": lambda x: x * np.degrees(x.dtype.type(1)),
    "ndtr": lambda x: ((x.to(FLOAT) * -math.sqrt(0.5)).native("erfc") / 2).to(x.dtype),
    "log_expit": lambda x: -log_add_exp(x.like(0), -x),
    "logit": _logit,
    "xlogy": lambda x, y: where(x.eq(0) & y.eq(y), 0, x * y.native("log")),
    "xlog1py": lambda x, y: where(x.eq(0) & y.eq(y), 0, x * y.native("log1p")),
    "entr": _entr,
    "gelu": lambda x: x * 0.5 * ((x * math.sqrt(0.5)).native("erf") + 1),
    "tanh_gelu": _tanh_gelu,
}
