"""Sliding windows: pooling, and its gradient."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from meshdsl.scalar.expressions import Scalar, compare, constant, select
from meshdsl.tensor import builder
from meshdsl.tensor.elements import read, variable, variables
from meshdsl.tensor.ir import Shape, Value
from meshdsl.tensor.ops.creation import zeros
from meshdsl.tensor.ops.movement import flat_index, pad, view, without_units
from meshdsl.tensor.ops.reduction import Reducer
from meshdsl.tensor.ops.scalars import call, clamped, every, in_bounds, literal, negated

_INT32 = np.dtype(np.int32)


class WindowDim(NamedTuple):
    """How a window slides along one dimension."""

    size: int = 1
    stride: int = 1
    padding: Sequence[int] = (0, 0)
    dilation: int = 1
    """The distance between its taps."""
    input_dilation: int = 1

    def locate(self, window: Scalar, tap: Scalar) -> Scalar:
        """Where a tap of a window lies in the padded input."""
        return window * self.stride + tap * self.dilation


def pad_for_windows(source: Value, filler: Scalar, window: Sequence[WindowDim]) -> Value:
    return pad(source, filler, [each.padding for each in window], [each.input_dilation for each in window])


def _taps(sizes: Sequence[int]) -> tuple[Shape, list[Scalar]]:
    """The loops over a window, which follow the result's and leave out sizes of 1, and the position in it."""
    loops = map(variable, range(len(sizes), 2 * len(sizes)))
    return without_units(tuple(sizes)), [constant(0) if size == 1 else next(loops) for size in sizes]


def _indices(window: Sequence[WindowDim], taps: Sequence[Scalar]) -> list[Scalar]:
    return [each.locate(variable(dim), taps[dim]) for dim, each in enumerate(window)]


def sliding_windows(source: Value, filler: Scalar, shape: Shape, window: Sequence[WindowDim]) -> Value:
    """A view whose dimensions are the windows, which `shape` counts, and then the taps to pool over."""
    extents, taps = _taps([each.size for each in window])
    return view(pad_for_windows(source, filler, window), (*shape, *extents), _indices(window, taps))


def select_and_scatter(
    image: Value,
    source: Value,
    window: Sequence[WindowDim],
    prefers: Callable[[Scalar, Scalar], Scalar],
    reducer: Reducer,
) -> Value:
    """Adds each element of `source` where its window of the image has the element that it `prefers`.

    Each element collects from the windows that chose it, so that no two iterations write the same one.
    """
    choices = _choices(image, source.shape, window, prefers)
    extents, behind = _taps([-(-each.size // each.stride) for each in window])
    owners, taps, conditions = [], [], []
    for dim, (size, stride, padding, *_) in enumerate(window):
        position, last = variable(dim) + padding[0], source.shape[dim] - 1
        owner = position // stride - behind[dim]
        taps.append(position - owner * stride)
        is_tiling = size == stride and not any(padding) and image.shape[dim] % stride == 0
        owners.append(owner if is_tiling else clamped(owner, last))
        conditions += [] if is_tiling else [in_bounds(owner, last), compare("slt", taps[-1], size)]
    is_chosen = every([*conditions, compare("eq", read(choices, owners), _tap_number(taps, window))])

    def collect(*totals: Scalar) -> list[Scalar]:
        return [select(is_chosen, *reducer.combine(totals, reducer.terms([source], owners)), *totals)]

    if not extents:
        return reducer.tensors(image.shape, collect(*reducer.starts))[0]
    starts = reducer.tensors(image.shape, reducer.starts)
    return builder.reduce((*image.shape, *extents), range(len(window)), starts, collect, fusible=False)[0]


def _tap_number(taps: Sequence[Scalar], window: Sequence[WindowDim]) -> Scalar:
    return call("arith.index_cast", flat_index(taps, [each.size for each in window]), type="i32")


def _choices(
    image: Value, shape: Shape, window: Sequence[WindowDim], prefers: Callable[[Scalar, Scalar], Scalar]
) -> Value:
    """For each window, the number of the tap that it selects."""
    extents, taps = _taps([each.size for each in window])
    at, rank = _indices(window, taps), len(shape)
    value = read(
        sliding_windows(image, literal(0, image.dtype), shape, window), variables(rank + len(extents))
    )
    is_inside = every(
        in_bounds(at[dim] - each.padding[0], image.shape[dim] - 1)
        for dim, each in enumerate(window)
        if any(each.padding)
    )

    def step(best: Scalar, choice: Scalar) -> list[Scalar]:
        wins = every([is_inside, negated(every([compare("sge", choice, 0), prefers(best, value)]))])
        return [select(wins, value, best), select(wins, _tap_number(taps, window), choice)]

    starts = [zeros(shape, image.dtype), builder.generate(shape, _INT32, literal(-1, _INT32))]
    return builder.reduce((*shape, *extents), range(rank), starts, step)[1]
