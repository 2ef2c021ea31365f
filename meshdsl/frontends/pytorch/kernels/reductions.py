"""ATen's reductions and scans. A NaN is both the largest and the least."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from meshdsl.frontends.pytorch.kernels.operands import (
    AtenRule,
    Expected,
    broadcast_element,
    read_converted,
)
from meshdsl.tensor.dtypes import BOOL, FLOAT, INT, DType, kind, widened
from meshdsl.tensor.ir import Value
from meshdsl.tensor.ops.creation import iota
from meshdsl.tensor.ops.elementwise import elementwise
from meshdsl.tensor.ops.movement import view
from meshdsl.tensor.ops.number import Number, where
from meshdsl.tensor.ops.policy import TORCH
from meshdsl.tensor.ops.reduction import Reducer, Scalars, arg_extremum, reduce
from meshdsl.tensor.ops.scalars import identity, literal
from meshdsl.tensor.ops.scan import scan

Dims = int | Sequence[int] | None


def reducer(step: Callable[..., Sequence[Number]], *starts: tuple[Any, DType]) -> Reducer:
    """`step` takes the totals and then the terms."""
    dtypes = [dtype for _, dtype in starts]

    def combine(totals: Scalars, terms: Scalars) -> Scalars:
        numbers = (Number(*each, TORCH) for each in zip([*totals, *terms], dtypes * 2, strict=True))
        return [each.scalar for each in step(*numbers)]

    return Reducer(combine, [literal(*each) for each in starts], dtypes, TORCH)


def _reduced_dims(x: Value, dim: Dims) -> set[int]:
    rank = len(x.shape)
    return {each % rank for each in ([dim] if isinstance(dim, int) else dim or range(rank)) if rank}


def _totals(name: str, result: Expected, x: Value, dim: Dims) -> Value:
    wide = widened(result.dtype) if name in ("add", "multiply") else result.dtype
    combining = reducer(lambda total, term: [term.native(name, total)], (identity(name, wide), wide))
    terms, keepdims = read_converted(x, result.dtype, wide), len(result.shape) == len(x.shape)
    return reduce([terms], combining, _reduced_dims(x, dim), keepdims)[0]


def _reduce(name: str, result: Expected, x: Value, dim: Dims = None, *options: Any) -> Value:
    return result.converted(_totals(name, result, x, dim))


def _mean(result: Expected, x: Value, dim: Dims = None, *options: Any) -> Value:
    count = math.prod(x.shape[at] for at in _reduced_dims(x, dim))
    return result.of(broadcast_element(_totals("add", result, x, dim), result.shape) / count)


def _any_or_all(name: str, result: Expected, x: Value, dim: Dims = None, *options: Any) -> Value:
    if dim == []:
        return result.of(broadcast_element(x, x.shape).to(BOOL))
    return result.converted(_totals(name, result._replace(dtype=BOOL), x, dim))


def along(rule: Callable[..., Sequence[Value]], *leading: str) -> AtenRule:
    """The rule is given a dimension that isn't negative, and a vector of one element for a 0-d tensor."""

    def normalized(result: Expected, x: Value, dim: int, *options: Any) -> Sequence[Value]:
        if x.shape:
            return rule(*leading, result, x, dim % len(x.shape), *options)
        vectors = rule(*leading, result._replace(shape=(1,)), view(x, (1,), []), 0, *options)
        return [view(each, (), [0]) for each in vectors]

    return normalized


def _arg_extremum(name: str, result: Expected, x: Value, dim: int, *options: Any) -> Sequence[Value]:
    return arg_extremum(x, dim, name, keepdims=len(result.shape) == len(x.shape))[:1]


def _extremum(name: str, result: Expected, x: Value, dim: int, *options: Any) -> Sequence[Value]:
    if not result.needs_indices:
        return [_reduce(name, result, x, dim)]
    return arg_extremum(x, dim, name, keepdims=len(result.shape) == len(x.shape))[::-1]


def _cumulative(name: str, result: Expected, x: Value, dim: int, *options: Any) -> Sequence[Value]:
    """Floats of any width accumulate in float64."""
    wide = FLOAT if kind(result.dtype) == "f" else result.dtype
    start = -math.inf if name == "logaddexp" else identity(name, wide)
    combining = reducer(lambda total, term: [elementwise(name, total, term)], (start, wide))
    return scan([read_converted(x, result.dtype)], combining, dim, [result.dtype])


def _cumulative_extremum(name: str, result: Expected, x: Value, dim: int) -> Sequence[Value]:
    """The last of equals wins."""

    def step(best: Number, place: Number, term: Number, position: Number) -> list[Number]:
        wins = term.is_nan() | (term >= best if name == "maximum" else term <= best)
        return [where(wins, term, best), where(wins, position, place)]

    combining = reducer(step, (identity(name, x.dtype), x.dtype), (0, INT))
    return scan([x, iota(x.shape, dim)], combining, dim, [x.dtype, INT])


_EXTREMA = {"max": "maximum", "min": "minimum"}
RULES: dict[str, AtenRule] = {
    "sum.dim_IntList": partial(_reduce, "add"),
    "prod.default": lambda result, x, dtype: _reduce("multiply", result, x),
    "prod.dim_int": partial(_reduce, "multiply"),
    "mean.default": lambda result, x, dtype: _mean(result, x),
    "mean.dim": _mean,
    "any": partial(_any_or_all, "maximum"),
    "all": partial(_any_or_all, "minimum"),
    **{f"a{short}": partial(_reduce, name) for short, name in _EXTREMA.items()},
    **{f"{short}.default": partial(_reduce, name) for short, name in _EXTREMA.items()},
    **{f"{short}.dim": along(_extremum, name) for short, name in _EXTREMA.items()},
    **{f"arg{short}": along(_arg_extremum, name) for short, name in _EXTREMA.items()},
    **{f"cum{short}": along(_cumulative_extremum, name) for short, name in _EXTREMA.items()},
    "cumsum": along(_cumulative, "add"),
    "cumprod": along(_cumulative, "multiply"),
    "logcumsumexp": along(_cumulative, "logaddexp"),
}
