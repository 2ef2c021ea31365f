"""What each pointwise op makes of its operands' elements."""

import math
from collections.abc import Callable
from functools import partial

from meshdsl.errors import Error
from meshdsl.frontends.stablehlo.complex_math import compare_complex
from meshdsl.frontends.stablehlo.numbers import (
    bits,
    call,
    compare_floats,
    converted,
    every,
    kind,
    number,
    part_of,
    parts,
    reinterpreted,
)
from meshdsl.frontends.stablehlo.ops import Op
from meshdsl.frontends.stablehlo.tensors import signless
from meshdsl.scalar.expressions import Scalar, binary, compare, select

Rule = Callable[..., Scalar]
"""It takes the op, and an element of each operand."""

_NATIVE = {
    "add": {"f": "arith.addf", "iu": "arith.addi", "b": "arith.ori", "c": "complex.add"},
    "subtract": {"f": "arith.subf", "iu": "arith.subi", "c": "complex.sub"},
    "multiply": {"f": "arith.mulf", "iu": "arith.muli", "b": "arith.andi", "c": "complex.mul"},
    "divide": {"f": "arith.divf", "i": "arith.divsi", "u": "arith.divui", "c": "complex.div"},
    "remainder": {"f": "arith.remf", "i": "arith.remsi", "u": "arith.remui"},
    "maximum": {"f": "arith.maximumf", "i": "arith.maxsi", "u": "arith.maxui", "b": "arith.ori"},
    "minimum": {"f": "arith.minimumf", "i": "arith.minsi", "u": "arith.minui", "b": "arith.andi"},
    "negate": {"f": "arith.negf", "c": "complex.neg"},
    "abs": {"f": "math.absf", "i": "math.absi", "c": "complex.abs"},
    "power": {"f": "math.powf", "c": "complex.pow"},
    "sign": {"c": "complex.sign"},
    "complex": {"f": "complex.create"},
    "popcnt": {"iu": "math.ctpop"},
    "count_leading_zeros": {"iu": "math.ctlz"},
    "round_nearest_afz": {"f": "math.round"},
    "round_nearest_even": {"f": "math.roundeven"},
    **{name: {"iub": f"arith.{name}i"} for name in ("and", "or", "xor")},
    **{name: {"f": f"math.{name}"} for name in ("cbrt", "ceil", "floor")},
    **{
        name: {"f": f"math.{short}", "c": f"complex.{short}"}
        for name, short in {
            **{name: name for name in ("atan2", "log", "rsqrt", "sqrt", "tan", "tanh")},
            "cosine": "cos",
            "sine": "sin",
            "exponential": "exp",
            "exponential_minus_one": "expm1",
            "log_plus_one": "log1p",
        }.items()
    },
}


def arithmetic(name: str, element: str, *operands: Scalar) -> Scalar:
    """A StableHLO op that is one op of `arith`, `math` or `complex` for this type."""
    return call(_native_name(name, element), *operands)


def _native_name(name: str, element: str) -> str:
    for kinds, native in _NATIVE[name].items():
        if kind(element) in kinds:
            return native
    raise Error(f"stablehlo.{name} can't be converted for {element}. Use another type.")


def _kind(op: Op) -> str:
    return kind(op.operands[0].element)


def _native(op: Op, *operands: Scalar) -> Scalar:
    return call(_native_name(op.name, op.operands[0].element), *operands, type=signless(op.result.element))


def _divided(op: Op, a: Scalar, b: Scalar) -> Scalar:
    """XLA defines the two integer divisions that would stop the processor."""
    if _kind(op) in "fc":
        return _native(op, a, b)
    by_zero, by_minus_one = compare("eq", b, 0), compare("eq", b, -1)
    divisor = select(by_zero, number(1, b.type), b)
    if _kind(op) == "u":
        result = _native(op, a, divisor)
    else:
        result = _native(op, a, select(by_minus_one, number(1, b.type), divisor))
        result = select(by_minus_one, number(0, a.type) - result, result)
    return select(by_zero, number(-1, a.type) if op.name == "divide" else a, result)


def _shifted(name: str, op: Op, a: Scalar, count: Scalar) -> Scalar:
    width = bits(a.type)
    if name == "arith.shrsi":
        return call(name, a, binary("arith.minui", count, width - 1))
    return select(compare("ult", count, width), call(name, a, count), number(0, a.type))


def _power(op: Op, base: Scalar, exponent: Scalar) -> Scalar:
    if _kind(op) in "fc":
        return _native(op, base, exponent)
    result, square = number(1, base.type), base
    for bit in range(bits(base.type)):
        is_set = compare("ne", call("arith.andi", exponent, number(1 << bit, base.type)), 0)
        result, square = select(is_set, result * square, result), square * square
    if _kind(op) == "u":
        return result
    vanishes = every([compare("slt", exponent, 0), compare("ne", base, 1), compare("ne", base, -1)])
    return select(vanishes, number(0, base.type), result)


def _sign(op: Op, a: Scalar) -> Scalar:
    if _kind(op) == "f":
        return select(compare_floats("one", a, 0), call("math.copysign", number(1, a.type), a), a)
    return _native(op, a) if _kind(op) == "c" else binary("arith.minsi", binary("arith.maxsi", a, -1), 1)


def _logistic(op: Op, a: Scalar) -> Scalar:
    on, one = op.result.element, number(1, a.type)
    power = arithmetic("exponential", on, arithmetic("negate", on, a))
    return arithmetic("divide", on, one, arithmetic("add", on, one, power))


def _ordinal(value: Scalar) -> Scalar:
    """The integer that orders floats totally: -NaN, -inf, …, -0, 0, …, inf, NaN."""
    width = bits(value.type)
    pattern = reinterpreted(value, f"i{width}")
    return select(compare("slt", pattern, 0), binary("arith.xori", pattern, (1 << width - 1) - 1), pattern)


def _compare(op: Op, a: Scalar, b: Scalar) -> Scalar:
    relation = op["comparison_direction"].lower()
    if _kind(op) == "c":
        return compare_complex(relation, a, b)
    if _kind(op) == "f":
        if op.attributes.get("compare_type") != "TOTALORDER":
            return compare_floats("une" if relation == "ne" else f"o{relation}", a, b)
        a, b = _ordinal(a), _ordinal(b)
    prefix = "" if relation in ("eq", "ne") else "u" if _kind(op) in "ub" else "s"
    return compare(prefix + relation, a, b)


def _clamp(op: Op, low: Scalar, a: Scalar, high: Scalar) -> Scalar:
    return arithmetic("minimum", op.result.element, arithmetic("maximum", op.result.element, a, low), high)


def _reduce_precision(op: Op, a: Scalar) -> Scalar:
    width = bits(a.type)
    mantissa = {"f16": 10, "bf16": 7, "f32": 23, "f64": 52}[a.type]
    result = a
    if (dropped := mantissa - op["mantissa_bits"]) > 0:
        pattern = reinterpreted(a, f"i{width}")
        is_odd = binary("arith.andi", binary("arith.shrui", pattern, dropped), 1)
        rounded = binary("arith.andi", pattern + is_odd + ((1 << dropped - 1) - 1), -(1 << dropped))
        result = reinterpreted(rounded, a.type)
    if op["exponent_bits"] < width - 1 - mantissa:
        largest, size = 2 ** (op["exponent_bits"] - 1), call("math.absf", result)
        size = select(compare_floats("oge", size, 2.0**largest), number(math.inf, a.type), size)
        size = select(compare_floats("olt", size, 2.0 ** (2 - largest)), number(0, a.type), size)
        result = call("math.copysign", size, a)
    return select(compare_floats("uno", a, a), a, result)


POINTWISE: dict[str, Rule] = {
    **dict.fromkeys(_NATIVE, _native),
    "divide": _divided,
    "remainder": _divided,
    "power": _power,
    "sign": _sign,
    "logistic": _logistic,
    "compare": _compare,
    "clamp": _clamp,
    "reduce_precision": _reduce_precision,
    "shift_left": partial(_shifted, "arith.shli"),
    "shift_right_logical": partial(_shifted, "arith.shrui"),
    "shift_right_arithmetic": partial(_shifted, "arith.shrsi"),
    "negate": lambda op, a: number(0, a.type) - a if _kind(op) in "iu" else _native(op, a),
    "not": lambda op, a: call("arith.xori", a, number(-1, a.type)),
    "select": lambda op, *operands: select(*operands),
    "convert": lambda op, a: converted(a, op.operands[0].element, op.result.element),
    "bitcast_convert": lambda op, a: reinterpreted(a, op.result.element),
    "is_finite": lambda op, a: compare_floats("olt", call("math.absf", a), math.inf),
    "real": lambda op, a: parts(a)[0] if _kind(op) == "c" else a,
    "imag": lambda op, a: parts(a)[1] if _kind(op) == "c" else number(0, part_of(a.type)),
}
