"""Concatenating, repeating, rolling and padding."""

import operator
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from meshdsl.frontends.numpy.arrays import Traced, cast, common_type, generated, lift, wrap_value
from meshdsl.frontends.numpy.dispatch import implements, is_traced, origins_of, unsupported
from meshdsl.frontends.numpy.library.creation import flat_iota
from meshdsl.frontends.numpy.library.segments import are_short, repeated_rows
from meshdsl.frontends.numpy.library.shapes import as_shape
from meshdsl.frontends.numpy.library.subscripts import prefer_static
from meshdsl.frontends.numpy.sites import LONG
from meshdsl.scalar.expressions import Scalar
from meshdsl.tensor.ir import Indices, Shape
from meshdsl.tensor.ops import movement

_MOST_RUNS = 4
"""Up to this many slices are joined, which needs no look-ups."""
_FROM_STATISTICS: dict[str, Any] = {"maximum": np.max, "minimum": np.min, "mean": np.mean}


def slice_along(array: Traced, dim: int, start: int | None, stop: int | None, step: int = 1) -> Any:
    return array[(*[slice(None)] * dim, slice(start, stop, step))]


@implements(np.concatenate)
def concatenate(arrays: Any, axis: int | None = 0, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    parts = [lift(each).ravel() if axis is None else lift(each) for each in arrays]
    dim = normalize_axis_index(axis or 0, parts[0].ndim)
    if len({(each.ndim, each.shape[:dim], each.shape[dim + 1 :]) for each in parts}) > 1:
        raise ValueError(
            f"the shapes {', '.join(str(each.shape) for each in parts)} differ in another dimension"
        )
    dtype = common_type(*parts) if dtype is None else np.dtype(dtype)
    for part in parts:
        if not np.can_cast(part.dtype, dtype, casting):
            raise TypeError(f"{part.dtype} can't be cast to {dtype} by the rule {casting!r}")
    return wrap_value(movement.concatenate([cast(part, dtype).value() for part in parts], dim))


@implements(np.stack)
def stack(arrays: Any, axis: int = 0, **options: Any) -> Any:
    items = list(arrays)
    if len(items) >= LONG and all(type(x) in (tuple, list) and len(x) == len(items[0]) < LONG for x in items):
        columns = stack([stack(column, **options) for column in zip(*items, strict=True)], 1)
        return np.moveaxis(columns, 0, axis).copy()
    parts = [np.moveaxis(x, 0, axis) if is_run else np.expand_dims(x, axis) for x, is_run in _runs(items)]
    return concatenate(parts, axis, **options)


def _runs(items: Sequence[Any]) -> Iterator[tuple[Any, bool]]:
    """Each item, but successive rows of one array as a slice of that."""

    def source(pair: tuple[int, Any]) -> object:
        at, item = pair
        return (id(item.row_of[0]), item.row_of[1] - at) if type(item) is Traced and item.row_of else at

    for key, group in groupby(enumerate(items), source):
        first, *others = (item for _, item in group)
        if isinstance(key, tuple):
            array, start = first.row_of
            yield array[start : start + 1 + len(others)], True
        else:
            yield lift(first), False


@implements(np.hstack)
def hstack(tup: Any, **options: Any) -> Any:
    parts = [np.atleast_1d(lift(each)) for each in tup]
    return concatenate(parts, min(1, parts[0].ndim - 1), **options)


@implements(np.block)
def block(arrays: Any) -> Any:
    def depth(part: Any) -> int:
        return 1 + depth(part[0]) if isinstance(part, list) else 0

    def most_dims(part: Any) -> int:
        return max(map(most_dims, part)) if isinstance(part, list) else int(lift(part).ndim)

    def joined(part: Any) -> Any:
        if isinstance(part, list):
            return concatenate(list(map(joined, part)), -depth(part))
        return lift(part)[(*[None] * (max(depth(arrays), most_dims(arrays)) - lift(part).ndim), ...)]

    return joined(arrays)


implements(np.vstack)(
    lambda tup, **options: concatenate([np.atleast_2d(lift(each)) for each in tup], **options)
)
implements(np.dstack)(lambda tup: concatenate([np.atleast_3d(lift(each)) for each in tup], 2))
implements(np.column_stack)(lambda tup: concatenate([np.atleast_2d(lift(each).T).T for each in tup], 1))
implements(np.append)(lambda arr, values, axis=None: concatenate([arr, values], axis))


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    array = lift(arr).ravel() if axis is None else lift(arr)
    dim = normalize_axis_index(axis or 0, array.ndim)
    kept = np.delete(np.arange(array.shape[dim]), obj if isinstance(obj, slice) else np.asarray(obj))
    runs = np.split(kept, np.flatnonzero(np.diff(kept) > 1) + 1)
    if not len(kept) or len(runs) > _MOST_RUNS:
        return np.take(array, kept, dim)
    return concatenate([slice_along(array, dim, run[0], run[-1] + 1) for run in runs], dim)


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    array = lift(arr).ravel() if axis is None else lift(arr)
    if isinstance(obj, slice) or np.ndim(obj):
        unsupported("np.insert at several places", arr, obj, values)
    dim, at = normalize_axis_index(axis or 0, array.ndim), operator.index(obj)
    if abs(at) > array.shape[dim]:
        raise IndexError(f"{at} is out of bounds for a dimension of {array.shape[dim]}")
    new = cast(values, array.dtype)
    new = np.moveaxis(new[(*[None] * (array.ndim - new.ndim), ...)], 0, dim)
    new = np.broadcast_to(new, (*array.shape[:dim], new.shape[dim], *array.shape[dim + 1 :]))
    return concatenate([slice_along(array, dim, None, at), new, slice_along(array, dim, at, None)], dim)


def _periodic(array: Traced, shape: Shape, shifts: Sequence[int]) -> Any:
    """The array repeated without end, and seen through a window that begins at minus the shifts."""

    def element(at: Indices) -> Scalar:
        return array.element(
            [
                index if (shift, new) == (0, old) else (index - shift) % max(old, 1)
                for index, shift, new, old in zip(at, shifts, shape, array.shape, strict=True)
            ]
        )

    return generated(shape, array.dtype, element, moves=True)


@implements(np.roll)
def roll(a: Traced, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return roll(a.ravel(), shift, 0).reshape(a.shape)
    if is_traced(shift):
        prefer_static(origins_of(shift), reads_tensors=True)
        return _rolled_at_run_time(a, lift(shift).ravel(), np.ravel(axis))
    shifts = [0] * a.ndim
    for by, dim in np.broadcast(as_shape(shift), normalize_axis_tuple(axis, a.ndim, allow_duplicate=True)):
        shifts[dim] += int(by)
    return _periodic(a, a.shape, shifts)


def _rolled_at_run_time(array: Any, shifts: Any, axes: Any) -> Any:
    for by, at in np.broadcast(range(len(shifts)), range(len(axes))):
        extent = array.shape[normalize_axis_index(axes[at], array.ndim)]
        array = np.take(
            array, flat_iota((extent,)) - shifts[by].astype(int, casting="same_kind"), axes[at], mode="wrap"
        )
    return array


@implements(np.tile)
def tile(A: Any, reps: Any) -> Any:
    array, counts = lift(A), as_shape(reps)
    array, counts = (
        array[(*[None] * (len(counts) - array.ndim), ...)],
        (1,) * (array.ndim - len(counts)) + counts,
    )
    return _periodic(
        array, tuple(n * size for n, size in zip(counts, array.shape, strict=True)), [0] * array.ndim
    )


@implements(np.repeat)
def repeat(a: Traced, repeats: Any, axis: int | None = None) -> Any:
    array: Any = a.ravel() if axis is None else a
    dim, counts = normalize_axis_index(axis or 0, array.ndim), np.asarray(repeats)
    if counts.shape == (array.shape[dim],) and counts.size > 1 and counts.dtype.kind == "i" and array.size:
        offsets = np.concatenate([[0], np.cumsum(counts)])
        if offsets[-1] and are_short(offsets):
            rows = repeated_rows(np.moveaxis(array, dim, 0), offsets)
            return np.moveaxis(rows, 0, dim).copy() if dim else rows
    if counts.size != 1 or counts.item() < 1:
        return np.take(array, np.repeat(np.arange(array.shape[dim]), counts), dim)
    shape = [size * (counts.item() if each == dim else 1) for each, size in enumerate(array.shape)]
    return generated(
        shape, a.dtype, lambda at: array.element([*at[:dim], at[dim] // counts.item(), *at[dim + 1 :]])
    )


def _pairs(given: Any, ndim: int) -> list[tuple[Any, Any]]:
    """One for each dimension."""
    if isinstance(given, dict):
        return [_pairs(given.get(dim, given.get(dim - ndim, 0)), 1)[0] for dim in range(ndim)]
    table = np.broadcast_to(given if isinstance(given, Traced) else np.asarray(given), (ndim, 2))
    return [(row[0], row[1]) for row in table]


@implements(np.pad)
def pad(
    array: Traced,
    pad_width: Any,
    mode: str = "constant",
    *,
    constant_values: Any = 0,
    reflect_type: str = "even",
) -> Any:
    widths = [as_shape(pair) for pair in _pairs(pad_width, array.ndim)]
    if any(width < 0 for pair in widths for width in pair):
        raise ValueError("a width can't be negative")
    low = tuple(before for before, _ in widths)
    shape = tuple(size + sum(pair) for size, pair in zip(array.shape, widths, strict=True))
    if (
        mode not in ("constant", "wrap", "edge", "reflect", "symmetric", *_FROM_STATISTICS)
        or reflect_type != "even"
    ):
        unsupported(f"np.pad in the mode {mode!r}" + " with odd reflection" * (reflect_type != "even"), array)
    if mode != "constant" and any(new and not old for new, old in zip(shape, array.shape, strict=True)):
        raise ValueError("an empty dimension can only be padded with a constant")
    if mode == "wrap":
        return _periodic(array, shape, low)
    if mode == "constant":
        pairs = _pairs(constant_values, array.ndim)
        fillers = [[cast(each, array.dtype).element(()) for each in pair] for pair in pairs]
        return wrap_value(movement.padded_copy(array.value(), widths, fillers), "array")
    result = wrap_value(movement.padded_copy(array.value(), widths), "array")
    inside = [slice(start, start + size) for start, size in zip(low, array.shape, strict=True)]
    for dim in range(array.ndim):
        _fill_margins(np.moveaxis(result[(..., *inside[dim + 1 :])], dim, 0), inside[dim], mode)
    return result


def _fill_margins(lines: Any, inside: slice, mode: str) -> None:
    """Along the first dimension."""
    middle, margins = lines[inside], (slice(0, inside.start), slice(inside.stop, len(lines)))
    if mode in _FROM_STATISTICS:
        figure = _FROM_STATISTICS[mode](middle, 0)
        values = [np.rint(figure) if mode == "mean" and lines.dtype.kind in "iu" else figure] * 2
    else:
        sources = np.pad(np.arange(len(middle)), (inside.start, len(lines) - inside.stop), mode)  # type: ignore[call-overload]
        values = [_rows(middle, sources[each]) for each in margins]
    for margin, value in zip(margins, values, strict=True):
        lines[margin] = value


def _rows(array: Any, chosen: Any) -> Any:
    """`array[chosen]`, as a row or a slice if it is one, so that it needs no gather."""
    steps = set(np.diff(chosen))
    if len(chosen) and steps <= {0}:
        return array[chosen[0]]
    return array[chosen[-1] : chosen[0] + 1][::-1] if steps == {-1} else array[chosen]
