"""StableHLO's elementwise ops, as those of the op library under XLA's policy."""

from collections.abc import Callable
from functools import partial

from meshdsl.errors import Error
from meshdsl.frontends.stablehlo.hlo import HloOp
from meshdsl.scalar.expressions import Scalar
from meshdsl.support.element_types import DTYPES
from meshdsl.tensor.ops import scalars
from meshdsl.tensor.ops.elementwise import elementwise, formula_of
from meshdsl.tensor.ops.float_math import reduce_precision, total_order_key
from meshdsl.tensor.ops.number import Number, where
from meshdsl.tensor.ops.policy import XLA

_SAME_NAME = (
    "add subtract multiply maximum minimum power sign complex cbrt ceil floor log rsqrt sqrt tan tanh"
)
_LIBRARY_NAMES = {
    **{name: name for name in _SAME_NAME.split()},
    **{name: f"bitwise_{name}" for name in ("and", "or", "xor")},
    "abs": "absolute",
    "atan2": "arctan2",
    "cosine": "cos",
    "count_leading_zeros": "leading_zeros",
    "exponential": "exp",
    "exponential_minus_one": "expm1",
    "is_finite": "isfinite",
    "log_plus_one": "log1p",
    "logistic": "expit",
    "negate": "negative",
    "not": "invert",
    "popcnt": "popcount",
    "remainder": "fmod",
    "round_nearest_afz": "round_away",
    "round_nearest_even": "rint",
    "shift_left": "left_shift",
    "sine": "sin",
}


def _library_op(name: str, op: HloOp, *operands: Number) -> Number:
    if (formula := formula_of(name, operands[0].dtype, XLA)) is None:
        raise Error(f"stablehlo.{op.name} can't be converted for {op.operands[0].element}. Use another type.")
    return formula(*operands)


def _compare(op: HloOp, a: Number, b: Number) -> Number:
    if a.kind == "f" and op.attributes.get("compare_type") == "TOTALORDER":
        a, b = total_order_key(a), total_order_key(b)
    return a.compare(op["comparison_direction"].lower(), b)


def _bitcast(op: HloOp, x: Number) -> Number:
    dtype = DTYPES[op.result.element]
    return Number(scalars.bitcast(x.scalar, dtype), dtype, XLA)


_RULES: dict[str, Callable[..., Number]] = {
    **{name: partial(_library_op, ours) for name, ours in _LIBRARY_NAMES.items()},
    "bitcast_convert": _bitcast,
    "clamp": lambda op, low, x, high: elementwise("clip", x, low, high),
    "compare": _compare,
    "convert": lambda op, x: x.to(DTYPES[op.result.element]),
    "divide": lambda op, a, b: a / b if a.kind in "fc" else elementwise("trunc_divide", a, b),
    "imag": lambda op, z: z.imag,
    "real": lambda op, z: z.real,
    "reduce_precision": lambda op, x: reduce_precision(x, op["exponent_bits"], op["mantissa_bits"]),
    "select": lambda op, *operands: where(*operands),
    "shift_right_arithmetic": lambda op, x, count: elementwise("right_shift", x.view("i"), count),
    "shift_right_logical": lambda op, x, count: elementwise("right_shift", x.view("u"), count),
}


def _on_scalars(op: HloOp, *elements: Scalar) -> Scalar:
    pairs = zip(elements, op.operands, strict=True)
    return _RULES[op.name](op, *(Number(x, DTYPES[operand.element], XLA) for x, operand in pairs)).scalar


POINTWISE: dict[str, Callable[..., Scalar]] = dict.fromkeys(_RULES, _on_scalars)
"""Each takes the op, and an element of each operand."""
