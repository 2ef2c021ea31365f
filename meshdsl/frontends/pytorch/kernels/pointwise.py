"""Pointwise ops. Narrow floats are computed in f32, and integers never through floats."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from mlir import ir

from meshdsl.frontends.pytorch.kernels.building import KernelBuilder, Operand, Rule
from meshdsl.frontends.pytorch.kernels.numbers import Number, element_of, from_index, where, widened
from meshdsl.frontends.stablehlo.numbers import bits, kind, reinterpreted
from meshdsl.support.element_types import DTYPES

Function = Callable[..., Number]


def _scaled(b: Number, alpha: Number) -> Number:
    return b if alpha.known == 1 else b * alpha


def _divisor(b: Number) -> Number:
    """The least integer over -1 would stop the processor. So would 0, before its check could."""
    traps = b.compare("eq", 0) | b.compare("eq", -1) if kind(b.element) == "i" else b.compare("eq", 0)
    return where(traps, 1, b)


def _fmod(a: Number, b: Number) -> Number:
    return a.combine("rem", b if a.is_float else _divisor(b))


def _rounds_up(rest: Number, b: Number) -> Number:
    """Whether the quotient that was truncated lies above the floor."""
    return rest.compare("ne", 0) & ((rest < 0) ^ (b < 0))


def _remainder(a: Number, b: Number) -> Number:
    rest = _fmod(a, b)
    return where(_rounds_up(rest, b), rest + b, rest)


def _divide(a: Number, b: Number, rounding: str | None = None) -> Number:
    if a.is_float:
        return (
            _floor_of_floats(a, b)
            if rounding == "floor"
            else (a / b).call("math.trunc")
            if rounding
            else a / b
        )
    quotient = a / _divisor(b)
    if kind(a.element) == "i":
        quotient = where(b.compare("eq", -1), -a, quotient)
    return where(_rounds_up(_fmod(a, b), b), quotient - 1, quotient) if rounding == "floor" else quotient


def _floor_of_floats(a: Number, b: Number) -> Number:
    """Python's, which agrees with the remainder: 1.0 // 0.1 is 9."""
    rest = _fmod(a, b)
    near = (a - rest) / b
    near = where(_rounds_up(rest, b), near - 1, near)
    floor = near.call("math.floor")
    floor = where(near - floor > 0.5, floor + 1, floor)
    return where(
        b.compare("eq", 0), a / b, where(near.compare("eq", 0), a.like(0).call("math.copysign", a / b), floor)
    )


_POWERS: dict[float, Function] = {
    0: lambda x: x.like(1),
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
    0.5: lambda x: x.call("math.sqrt"),
    -0.5: lambda x: x.call("math.rsqrt"),
}


def _power(base: Number, exponent: Number) -> Number:
    if base.is_float:
        return (
            _POWERS[exponent.known](base) if exponent.known in _POWERS else base.call("math.powf", exponent)
        )
    result, square = base.like(1), base
    for bit in range(bits(base.element) if exponent.known is None else int(exponent.known).bit_length()):
        result, square = (
            where((exponent & 1 << bit).compare("ne", 0), result * square, result),
            square * square,
        )
    return where((exponent < 0) & abs(base).compare("ne", 1), 0, result)


def _shift(is_left: bool, a: Number, count: Number) -> Number:
    fits = Number(count.scalar, f"ui{bits(a.element)}") < bits(a.element)
    if not is_left and kind(a.element) == "i":
        return a.call("arith.shrsi", where(fits, count, bits(a.element) - 1))
    return where(fits, a.call("arith.shli" if is_left else "arith.shrui", count), 0)


def _clamp(x: Number, low: Number | None = None, high: Number | None = None) -> Number:
    x = x if low is None else x.combine("max", low)
    return x if high is None else x.combine("min", high)


def _gelu(x: Number, approximation: str) -> Number:
    if approximation == "tanh":
        return x * 0.5 * (((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).call("math.tanh") + 1)
    return x * 0.5 * ((x * math.sqrt(0.5)).call("math.erf") + 1)


def _hypot(a: Number, b: Number) -> Number:
    large, small = abs(a).combine("max", abs(b)), abs(a).combine("min", abs(b))
    ratio = where(large > 0, small / large, large)
    return where(_is_infinite(a) | _is_infinite(b), math.inf, large * (ratio * ratio + 1).call("math.sqrt"))


def log_add_exp(a: Number, b: Number, base: float = math.e) -> Number:
    gap = -abs(a - b)
    excess = gap.call("math.exp" if base == math.e else "math.exp2").call("math.log1p") / math.log(base)
    return where(_is_infinite(a) & a.compare("eq", b), a, a.combine("max", b) + excess)


def _is_infinite(x: Number) -> Number:
    return abs(x).compare("eq", math.inf) if x.is_float else Number.of(False, "i1")


def _sign_bit(x: Number) -> Number:
    integer = f"i{bits(x.element)}"
    return (Number(reinterpreted(x.scalar, integer), integer) if x.is_float else x) < 0


def _round(x: Number, decimals: int = 0) -> Number:
    if not x.is_float:
        return x
    if decimals < 0:
        return (x / 10.0**-decimals).call("math.roundeven") * 10.0**-decimals
    return (
        (x * 10.0**decimals).call("math.roundeven") / 10.0**decimals if decimals else x.call("math.roundeven")
    )


def _math(name: str, *operands: Number) -> Number:
    """Integers reach only the roundings, which leave them as they are."""
    return operands[0].call(f"math.{name}", *operands[1:]) if operands[0].is_float else operands[0]


def _ignoring_nan(combiner: str, a: Number, b: Number) -> Number:
    return where(a.is_nan(), b, where(b.is_nan(), a, a.combine(combiner, b)))


_MATH = (
    "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt sin cos tan sinh cosh tanh asin acos atan atan2 "
    "asinh acosh atanh erf erfc copysign floor ceil trunc"
)
_ARITHMETIC: dict[str, Function] = {
    **{name: partial(_math, name) for name in _MATH.split()},
    "add": lambda a, b, alpha: a + _scaled(b, alpha),
    "sub": lambda a, b, alpha: a - _scaled(b, alpha),
    "neg": lambda x: -x,
    "abs": abs,
    "sign": lambda x: x if x.element == "i1" else (x > 0).to(x.element) - (x < 0).to(x.element),
    "reciprocal": lambda x: 1 / x,
    "pow": _power,
    "hypot": _hypot,
    "logaddexp": log_add_exp,
    "logaddexp2": partial(log_add_exp, base=2),
    "maximum": lambda a, b: a.combine("max", b),
    "minimum": lambda a, b: a.combine("min", b),
    "fmax": partial(_ignoring_nan, "max"),
    "fmin": partial(_ignoring_nan, "min"),
    "clamp": _clamp,
    "hardtanh": _clamp,
    "relu": lambda x: where(x < 0, 0, x),
    "sigmoid": lambda x: 1 / ((-x).call("math.exp") + 1),
    "gelu": _gelu,
    "bitwise_and": lambda a, b: a & b,
    "bitwise_or": lambda a, b: a | b,
    "bitwise_xor": lambda a, b: a ^ b,
    "bitwise_not": lambda x: ~x,
    **dict.fromkeys(("bitwise_left_shift", "__lshift__"), partial(_shift, True)),
    **dict.fromkeys(("bitwise_right_shift", "__rshift__"), partial(_shift, False)),
    "logical_and": Number.__and__,
    "logical_or": Number.__or__,
    "logical_xor": Number.__xor__,
    "logical_not": Number.__invert__,
}
"""Their operands first take the type of the result."""
_SCALINGS: dict[str, Function] = {
    "mul": lambda a, b: a * b,
    "leaky_relu": lambda x, slope: where(x > 0, x, x * slope),
    "elu": lambda x, alpha, scale, inner: where(x > 0, x, (x * inner).call("math.expm1") * alpha) * scale,
}
"""As in a division, a factor keeps the digits that a narrow float would drop."""
_TESTS: dict[str, Function] = {
    **{name: partial(lambda x, a, b: a.compare(x, b), name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "isnan": Number.is_nan,
    "isinf": _is_infinite,
    "signbit": _sign_bit,
}


def _applied(builder: KernelBuilder, function: Function, element: str, args: Sequence[Any]) -> ir.Value:
    """The operands take the type `element`, and then the one that it is computed in."""

    def body(*elements: Number) -> Number:
        given = iter(elements)

        def converted(arg: Any) -> Any:
            if not isinstance(arg, Operand | int | float | complex):
                return arg
            number = next(given).to(element) if isinstance(arg, Operand) else Number.of(arg, element)
            return replace(number.to(widened(element)), known=number.known)

        return function(*map(converted, args))

    return builder.mapped([each for each in args if isinstance(each, Operand)], body)


def _arithmetic(function: Function, builder: KernelBuilder, *args: Any) -> ir.Value:
    return _applied(builder, function, builder.element, args)


def _scaling(function: Function, builder: KernelBuilder, *args: Any) -> ir.Value:
    return _applied(builder, function, widened(builder.element), args)


def _division(
    rule: Callable[..., ir.Value], function: Function, builder: KernelBuilder, *args: Any
) -> ir.Value:
    def checked(a: Number, b: Number, *rest: Any) -> Number:
        if not a.is_float and not b.known:
            builder.check(b.compare("ne", 0), "an integer is divided by zero")
        return function(a, b, *rest)

    return rule(checked, builder, *args)


def _test(function: Function, builder: KernelBuilder, *args: Any) -> ir.Value:
    def example(arg: Any) -> Any:
        if not isinstance(arg, Operand):
            return arg
        return torch.empty(arg.shape, dtype=getattr(torch, DTYPES[arg.element].name), device="meta")

    common = torch.result_type(example(args[0]), example(args[-1]))
    return _applied(builder, function, element_of(common), args)


def _where(builder: KernelBuilder, condition: Operand, chosen: Operand, otherwise: Operand) -> ir.Value:
    element = builder.element
    return builder.mapped(
        [condition, chosen, otherwise], lambda test, a, b: where(test.to("i1"), a.to(element), b.to(element))
    )


def _arange(builder: KernelBuilder, start: float, end: float, step: float, *options: Any) -> ir.Value:
    wide = "f64" if kind(builder.element) == "f" else "i64"
    return builder.mapped([], lambda: from_index(builder.loop_index(0)).to(wide) * step + start)


def _full(builder: KernelBuilder, value: float) -> ir.Value:
    return builder.filled(builder.shape, Number.of(value, builder.element))


RULES: dict[str, Rule] = {
    **{name: partial(_arithmetic, function) for name, function in _ARITHMETIC.items()},
    **{name: partial(_scaling, function) for name, function in _SCALINGS.items()},
    **{name: partial(_test, function) for name, function in _TESTS.items()},
    "div": partial(_division, _scaling, _divide),
    "fmod": partial(_division, _arithmetic, _fmod),
    "remainder": partial(_division, _arithmetic, _remainder),
    "round": lambda builder, x, *decimals: _arithmetic(lambda each: _round(each, *decimals), builder, x),
    "where.self": _where,
    "_to_copy": lambda builder, x, *options: builder.mapped([x], lambda each: each),
    "copy": lambda builder, old, new, *options: builder.mapped([new], lambda each: each),
    "arange.start_step": _arange,
    "scalar_tensor": lambda builder, value, *options: _full(builder, value),
    **dict.fromkeys(("full", "full_like"), lambda builder, shape, value, *options: _full(builder, value)),
}
