"""ATen's max and average pooling, over the last dimensions, and their gradients."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import mul
from typing import Any, NamedTuple

from meshdsl.frontends.pytorch.kernels.operands import (
    AtenRule,
    Expected,
    broadcast_element,
    element,
    index_number,
    number,
)
from meshdsl.scalar.expressions import Scalar, binary, compare, constant
from meshdsl.tensor import builder
from meshdsl.tensor.dtypes import BOOL, INT, widened
from meshdsl.tensor.elements import variable, variables
from meshdsl.tensor.ir import Value
from meshdsl.tensor.ops.number import Number, where
from meshdsl.tensor.ops.policy import TORCH
from meshdsl.tensor.ops.scalars import clamped, every, identity, in_bounds, to_index


class _PoolDim(NamedTuple):
    """A window along one dimension, for the result at (d0, d1, …). Its loop comes after those."""

    steps: int
    tap: Scalar
    """The index that its loop visits."""
    is_inside: Scalar
    """Whether that is in both the window and the input."""
    size: Scalar
    """Its factor in the divisor of an average."""


def _sliding(count: int, x: Value, *options: Sequence[int], counts_padding: bool = True) -> list[_PoolDim]:
    sizes, strides, margins, dilations = ((list(each) * count)[:count] for each in options)
    rank, window = len(x.shape), []
    for at, extent in enumerate(x.shape[-count:]):
        start = variable(rank - count + at) * (strides or sizes)[at] - margins[at]
        tap, edge = start + variable(rank + at) * dilations[at], margins[at] * counts_padding
        size = binary("arith.minsi", start + sizes[at], extent + edge) - binary("arith.maxsi", start, -edge)
        window.append(_PoolDim(sizes[at], tap, in_bounds(tap, extent - 1), size))
    return window


def _adaptive(count: int, result: Expected | Value, x: Value) -> list[_PoolDim]:
    rank, window = len(x.shape), []
    for dim in range(rank - count, rank):
        given, made, place = x.shape[dim], result.shape[dim], variable(dim)
        steps = max(-(-(each + 1) * given // made) - each * given // made for each in range(made))
        start, end = place * given // made, ((place + 1) * given + made - 1) // made
        tap = start + variable(dim + count)
        window.append(_PoolDim(steps, tap, compare("slt", tap, end), end - start))
    return window


def _pooled(
    result: Expected,
    x: Value,
    window: Sequence[_PoolDim],
    starts: Sequence[Number],
    step: Callable[..., Sequence[Number]],
) -> list[Value]:
    """`step` takes the element that the loops visit, whether it is inside, and the totals."""
    taps = [clamped(each.tap, x.shape[at] - 1) for at, each in enumerate(window, -len(window))]
    term = element(x, [*variables(len(x.shape) - len(taps)), *taps])
    is_inside = Number(every(each.is_inside for each in window), BOOL, TORCH)

    def combine(*totals: Scalar) -> list[Scalar]:
        numbers = (Number(total, start.dtype, TORCH) for total, start in zip(totals, starts, strict=True))
        return [each.scalar for each in step(term, is_inside, *numbers)]

    firsts = [builder.generate(result.shape, each.dtype, each.scalar) for each in starts]
    return builder.reduce([*result.shape, *(x.steps for x in window)], range(len(x.shape)), firsts, combine)


def _maxima(result: Expected, x: Value, window: Sequence[_PoolDim]) -> list[Value]:
    """Of several NaNs, PyTorch gives the place of the last."""
    flat = constant(0)
    for at, each in enumerate(window, -len(window)):
        flat = flat * x.shape[at] + each.tap

    def step(term: Number, is_inside: Number, best: Number, place: Number) -> list[Number]:
        wins = is_inside & ((place < 0) | (term > best) | term.is_nan())
        return [where(wins, term, best), where(wins, index_number(flat), place)]

    return _pooled(result, x, window, [number(identity("maximum", x.dtype), x.dtype), number(-1, INT)], step)


def _divisor(total: Number, window: Sequence[_PoolDim], given: int | None) -> Number:
    return total.like(given or index_number(reduce(mul, (each.size for each in window))).to(total.dtype))


def _averages(result: Expected, x: Value, window: Sequence[_PoolDim], divisor: int | None) -> Value:
    wide = widened(x.dtype)

    def step(term: Number, is_inside: Number, total: Number) -> list[Number]:
        return [total + where(is_inside, term.to(wide), 0)]

    total = broadcast_element(_pooled(result, x, window, [number(0, wide)], step)[0], result.shape)
    size = _divisor(total, window, divisor)
    return result.of(total / size if total.kind == "f" else total.call("arith.divsi", size))


def _max_pool(count: int, result: Expected, x: Value, *options: Any) -> list[Value]:
    return _maxima(result, x, _sliding(count, x, *options[:4]))


def _average_pool(count: int, result: Expected, x: Value, *options: Any) -> Value:
    *geometry, _, counts_padding, divisor = options
    return _averages(result, x, _sliding(count, x, *geometry, [1], counts_padding=counts_padding), divisor)


def _spread(
    result: Expected, grad: Value, steps: Sequence[int], places: Sequence[Scalar], term: Number
) -> Value:
    """Adds a term at some places in the last dimensions, for each element of `grad` and each step."""
    zeros = builder.generate(result.shape, term.dtype, number(0, term.dtype).scalar)
    inner = [clamped(each, result.shape[at] - 1) for at, each in enumerate(places, -len(places))]
    indices = [*variables(len(grad.shape) - len(places)), *inner]
    totals = builder.scatter(
        [zeros], [*grad.shape, *steps], indices, lambda old: [(Number(old, term.dtype, TORCH) + term).scalar]
    )
    return result.converted(totals[0])


def _max_backward(count: int, result: Expected, grad: Value, x: Value, *options: Any) -> Value:
    flat, sizes = to_index(broadcast_element(options[-1], grad.shape).scalar), x.shape[-count:]
    flat = clamped(flat, math.prod(sizes) - 1)
    places = [flat // math.prod(sizes[at + 1 :]) % size for at, size in enumerate(sizes)]
    return _spread(result, grad, [], places, broadcast_element(grad, grad.shape).to(widened(grad.dtype)))


def _shares(result: Expected, grad: Value, window: Sequence[_PoolDim], divisor: int | None) -> Value:
    total = broadcast_element(grad, grad.shape).to(widened(grad.dtype))
    is_inside = Number(every(each.is_inside for each in window), BOOL, TORCH)
    share = where(is_inside, total / _divisor(total, window, divisor), 0)
    return _spread(result, grad, [x.steps for x in window], [x.tap for x in window], share)


def _average_backward(count: int, result: Expected, grad: Value, x: Value, *options: Any) -> Value:
    *geometry, _, counts_padding, divisor = options
    return _shares(result, grad, _sliding(count, x, *geometry, [1], counts_padding=counts_padding), divisor)


def _adaptive_backward(count: int, result: Expected, grad: Value, x: Value) -> Value:
    return _shares(result, grad, _adaptive(count, grad, x), None)


RULES: dict[str, AtenRule] = {
    "max_pool2d_with_indices": partial(_max_pool, 2),
    "max_pool3d_with_indices": partial(_max_pool, 3),
    "avg_pool2d": partial(_average_pool, 2),
    "avg_pool3d": partial(_average_pool, 3),
    "adaptive_max_pool2d": lambda result, x, size: _maxima(result, x, _adaptive(2, result, x)),
    "adaptive_max_pool3d": lambda result, x, size: _maxima(result, x, _adaptive(3, result, x)),
    "_adaptive_avg_pool3d": lambda result, x, size: _averages(result, x, _adaptive(3, result, x), None),
    **{
        name.format(count): partial(rule, count)
        for count in (2, 3)
        for name, rule in {
            "max_pool{}d_with_indices_backward": _max_backward,
            "adaptive_max_pool{}d_backward": _max_backward,
            "avg_pool{}d_backward": _average_backward,
            "_adaptive_avg_pool{}d_backward": _adaptive_backward,
        }.items()
    },
}
