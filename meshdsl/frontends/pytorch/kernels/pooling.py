"""Maxima and averages of windows over the last dimensions."""

from collections.abc import Sequence
from functools import partial, reduce
from operator import mul
from typing import Any, NamedTuple

from mlir import ir

from meshdsl.frontends.pytorch.kernels.building import KernelBuilder, Operand, Rule
from meshdsl.frontends.pytorch.kernels.numbers import Number, from_index, neutral, where, widened
from meshdsl.frontends.stablehlo.numbers import clamped, every, within
from meshdsl.frontends.stablehlo.tensors import dims
from meshdsl.scalar.expressions import Scalar, binary, compare, constant


class Window(NamedTuple):
    """Along one dimension, for the result at `dims(rank)`."""

    steps: int
    tap: Scalar
    """The index that its loop visits."""
    is_real: Scalar
    """Whether that is in both the window and the input."""
    size: Scalar
    """What it adds to the divisor of an average, as a factor."""


def _sliding(count: int, x: Operand, *options: Sequence[int], counts_padding: bool = True) -> list[Window]:
    sizes, strides, margins, dilations = ((list(each) * count)[:count] for each in options)
    windows = []
    for at, extent in enumerate(x.shape[-count:]):
        start = dims(x.rank)[at - count] * (strides or sizes)[at] - margins[at]
        tap, edge = start + dims(count, x.rank)[at] * dilations[at], margins[at] * counts_padding
        size = binary("arith.minsi", start + sizes[at], extent + edge) - binary("arith.maxsi", start, -edge)
        windows.append(Window(sizes[at], tap, within(tap, extent - 1), size))
    return windows


def _adaptive(count: int, builder: KernelBuilder, x: Operand) -> list[Window]:
    windows = []
    for at in range(-count, 0):
        given, made, place = x.shape[at], builder.shape[at], dims(x.rank)[at]
        steps = max(-(-(each + 1) * given // made) - each * given // made for each in range(made))
        start, end = place * given // made, ((place + 1) * given + made - 1) // made
        tap = start + dims(count, x.rank)[at]
        windows.append(Window(steps, tap, compare("slt", tap, end), end - start))
    return windows


def _terms(x: Operand, windows: Sequence[Window]) -> tuple[Number, Number]:
    """The element that the loops visit, and whether it counts."""
    taps = [clamped(each.tap, x.shape[at] - 1) for at, each in enumerate(windows, -len(windows))]
    return x.at([*dims(x.rank - len(taps)), *taps]), Number(every(each.is_real for each in windows), "i1")


def _maxima(builder: KernelBuilder, x: Operand, windows: Sequence[Window]) -> list[ir.Value]:
    """Of several NaNs, PyTorch gives the place of the last."""
    (term, counts), flat = _terms(x, windows), constant(0)
    for at, window in enumerate(windows, -len(windows)):
        flat = flat * x.shape[at] + window.tap

    def step(totals: list[Scalar]) -> list[Scalar]:
        best, place = Number(totals[0], x.element), Number(totals[1], "i64")
        wins = counts & ((place < 0) | (term > best) | term.is_nan())
        return [where(wins, term, best).scalar, where(wins, from_index(flat), place).scalar]

    starts = [neutral("max", x.element).scalar, constant(-1, "i64")]
    return list(map(builder.value, builder.reduced(builder.shape, [x.steps for x in windows], starts, step)))


def _averages(builder: KernelBuilder, x: Operand, windows: Sequence[Window], divisor: int | None) -> ir.Value:
    (term, counts), wide = _terms(x, windows), widened(x.element)
    [sums] = builder.reduced(
        builder.shape,
        [each.steps for each in windows],
        [neutral("add", wide).scalar],
        lambda totals: [(Number(totals[0], wide) + where(counts, term.to(wide), 0)).scalar],
    )
    size = from_index(reduce(mul, (each.size for each in windows))).to(wide)
    return builder.generated(builder.shape, (Number(sums.expression, wide) / (divisor or size)).to(x.element))


def _max_pool(count: int, builder: KernelBuilder, x: Operand, *options: Any) -> list[ir.Value]:
    return _maxima(builder, x, _sliding(count, x, *options[:4]))


def _average_pool(count: int, builder: KernelBuilder, x: Operand, *options: Any) -> ir.Value:
    *geometry, _, counts_padding, divisor = options
    return _averages(builder, x, _sliding(count, x, *geometry, [1], counts_padding=counts_padding), divisor)


RULES: dict[str, Rule] = {
    "max_pool2d_with_indices": partial(_max_pool, 2),
    "max_pool3d_with_indices": partial(_max_pool, 3),
    "avg_pool2d": partial(_average_pool, 2),
    "avg_pool3d": partial(_average_pool, 3),
    "adaptive_max_pool2d": lambda builder, x, size: _maxima(builder, x, _adaptive(2, builder, x)),
    "adaptive_max_pool3d": lambda builder, x, size: _maxima(builder, x, _adaptive(3, builder, x)),
    "_adaptive_avg_pool3d": lambda builder, x, size: _averages(builder, x, _adaptive(3, builder, x), None),
}
