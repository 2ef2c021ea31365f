"""ATen's pointwise ops, as those of the op library. Narrow floats are computed in float32."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from meshdsl.frontends.pytorch.kernels.operands import (
    AtenRule,
    Expected,
    broadcast_element,
    dtype_of,
    index_number,
    number,
)
from meshdsl.tensor.dtypes import BOOL, FLOAT, INT, DType, kind, widened
from meshdsl.tensor.elements import variable
from meshdsl.tensor.ir import Value
from meshdsl.tensor.ops.elementwise import elementwise
from meshdsl.tensor.ops.float_math import log_add_exp
from meshdsl.tensor.ops.number import Number, ScalarFormula, where
from meshdsl.tensor.ops.policy import TORCH

_SAME_NAME = (
    "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt sin cos tan sinh cosh tanh erf erfc copysign floor ceil "
    "trunc sign reciprocal fmod remainder logaddexp maximum minimum bitwise_and bitwise_or bitwise_xor "
    "logical_and logical_or logical_xor logical_not"
)
_LIBRARY_NAMES = {
    **{name: name for name in _SAME_NAME.split()},
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **dict.fromkeys(("bitwise_left_shift", "__lshift__"), "left_shift"),
    **dict.fromkeys(("bitwise_right_shift", "__rshift__"), "right_shift"),
    "abs": "absolute",
    "bitwise_not": "invert",
    "fmax": "maximum_number",
    "fmin": "minimum_number",
    "hypot": "scaled_hypot",
    "neg": "negative",
    "sigmoid": "expit",
}
_PREDICATES = {
    **{name: name for name in ("isnan", "isinf", "signbit")},
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_DIVISIONS = {None: "divide", "floor": "floor_divide", "trunc": "trunc_divide"}
"""By `rounding_mode`."""


def _scaled(b: Number, alpha: Number) -> Number:
    return b if alpha.known == 1 else b * alpha


def _clamp(x: Number, low: Number | None = None, high: Number | None = None) -> Number:
    x = x if low is None else x.native("maximum", low)
    return x if high is None else x.native("minimum", high)


def _round(x: Number, decimals: int = 0) -> Number:
    if x.kind != "f" or not decimals:
        return elementwise("rint", x)
    scale = 10.0 ** abs(decimals)
    return (x * scale).native("rint") / scale if decimals > 0 else (x / scale).native("rint") * scale


_ARITHMETIC: dict[str, ScalarFormula] = {
    **{name: partial(elementwise, ours) for name, ours in _LIBRARY_NAMES.items()},
    "add": lambda a, b, alpha: a + _scaled(b, alpha),
    "sub": lambda a, b, alpha: a - _scaled(b, alpha),
    "logaddexp2": lambda a, b: log_add_exp(a, b, "exp2", lambda x: x / math.log(2)),
    "clamp": _clamp,
    "hardtanh": _clamp,
    "relu": lambda x: where(x < 0, 0, x),
    "gelu": lambda x, approximation: elementwise("tanh_gelu" if approximation == "tanh" else "gelu", x),
}
"""Their operands first take the type of the result."""
_SCALINGS: dict[str, ScalarFormula] = {
    "mul": lambda a, b: a * b,
    "div": lambda a, b, rounding=None: elementwise(_DIVISIONS[rounding], a, b),
    "leaky_relu": lambda x, slope: where(x > 0, x, x * slope),
    "elu": lambda x, alpha, scale, inner: where(x > 0, x, (x * inner).native("expm1") * alpha) * scale,
}
"""Their operands go straight to float32, and so keep the digits that a narrow float would drop."""


def _applied(formula: ScalarFormula, dtype: DType, result: Expected, args: Sequence[Any]) -> Value:
    """Tensors and numbers take the type, and then the one that it is computed in. Options pass through."""

    def operand(arg: Any) -> Any:
        if isinstance(arg, Value):
            return broadcast_element(arg, result.shape).to(dtype).widened()
        return number(arg, dtype).widened() if isinstance(arg, int | float | complex) else arg

    return result.of(formula(*map(operand, args)))


def _arithmetic(formula: ScalarFormula, result: Expected, *args: Any) -> Value:
    return _applied(formula, result.dtype, result, args)


def _scaling(formula: ScalarFormula, result: Expected, *args: Any) -> Value:
    return _applied(formula, widened(result.dtype), result, args)


def _predicate(name: str, result: Expected, *args: Any) -> Value:
    def example(arg: Any) -> Any:
        if not isinstance(arg, Value):
            return arg
        return torch.empty(arg.shape, dtype=getattr(torch, arg.dtype.name), device="meta")

    common = torch.result_type(example(args[0]), example(args[-1]))
    return _applied(partial(elementwise, name), dtype_of(common), result, args)


def _power(result: Expected, base: Any, exponent: Any) -> Value:
    name = "scalar_power" if exponent in TORCH.exact_powers else "power"
    return _arithmetic(partial(elementwise, name), result, base, exponent)


def _where(result: Expected, *operands: Value) -> Value:
    condition, chosen, otherwise = (broadcast_element(each, result.shape) for each in operands)
    return result.of(where(condition.to(BOOL), chosen.to(result.dtype), otherwise.to(result.dtype)))


def _copy(result: Expected, source: Value, *options: Any) -> Value:
    return result.of(broadcast_element(source, result.shape))


def _arange(result: Expected, start: float, end: float, step: float, *options: Any) -> Value:
    return result.of(index_number(variable(0)).to(FLOAT if kind(result.dtype) == "f" else INT) * step + start)


def _full(result: Expected, value: float, *options: Any) -> Value:
    return result.of(number(value, result.dtype))


RULES: dict[str, AtenRule] = {
    **{name: partial(_arithmetic, formula) for name, formula in _ARITHMETIC.items()},
    **{name: partial(_scaling, formula) for name, formula in _SCALINGS.items()},
    **{name: partial(_predicate, ours) for name, ours in _PREDICATES.items()},
    "pow": _power,
    "round": lambda result, x, *decimals: _arithmetic(lambda each: _round(each, *decimals), result, x),
    "where.self": _where,
    "_to_copy": _copy,
    "copy": lambda result, old, *rest: _copy(result, *rest),
    "arange.start_step": _arange,
    "scalar_tensor": _full,
    **dict.fromkeys(("full", "full_like"), lambda result, shape, *rest: _full(result, *rest)),
}
