"""Gathers, searches and counts, whose indices depend on data."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from meshdsl.frontends.numpy.arrays import Traced, cast, common_type, lift, wrap_value
from meshdsl.frontends.numpy.dispatch import implements, is_traced, origins_of, unsupported
from meshdsl.frontends.numpy.layouts import row_major
from meshdsl.frontends.numpy.library.creation import arange, full, meshgrid
from meshdsl.frontends.numpy.library.elementwise import complex_of, require, required
from meshdsl.frontends.numpy.library.segments import are_short, reduced_segments
from meshdsl.frontends.numpy.library.shapes import as_shape
from meshdsl.frontends.numpy.library.ufuncs import op_of
from meshdsl.frontends.numpy.recording import refuse
from meshdsl.tensor.dtypes import FLOAT, INT, widened
from meshdsl.tensor.ops import search

_SIDES = {"left": search.before_equals, "right": search.after_equals}


@implements(np.take)
def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    array = lift(a).ravel() if axis is None else lift(a)
    dim = normalize_axis_index(axis or 0, array.ndim)
    chosen = lift(indices) if is_traced(indices) else np.asarray(indices)
    chosen = chosen.astype(INT, casting="same_kind")
    return array[(*[slice(None)] * dim, bounded_by_mode(chosen, array.shape[dim], mode))].copy()


def bounded_by_mode(indices: Any, extent: int, mode: str) -> Any:
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError('the mode must be "raise", "wrap" or "clip"')
    return (
        indices
        if mode == "raise"
        else indices % extent
        if mode == "wrap"
        else np.clip(indices, 0, extent - 1)
    )


def _in_range(indices: Any, extent: int, mode: str, message: str) -> Any:
    """Unlike subscripts, they don't count from the end."""
    keys = bounded_by_mode(lift(indices).astype(INT, casting="same_kind"), extent, mode)
    return required(keys, (keys >= 0) & (keys < extent), message) if mode == "raise" else keys


def _along(array: Traced, indices: Any, axis: int) -> tuple[Any, ...]:
    if lift(indices).ndim != array.ndim:
        raise ValueError("the indices must have as many dimensions as the array")
    key = list(meshgrid(*map(arange, array.shape), sparse=True, indexing="ij"))
    key[axis] = indices
    return tuple(key)


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    array = lift(arr).ravel() if axis is None else lift(arr)
    return array[_along(array, indices, axis or 0)]


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    lift(arr)[_along(lift(arr), indices, axis)] = values


@implements(np.choose)
def choose(a: Any, choices: Any, *, mode: str = "raise") -> Any:
    options = [lift(each) for each in choices]
    chosen = _in_range(a, len(options), mode, "np.choose has no such choice")
    return np.select([chosen == at for at in range(len(options))], options, options[0])


@implements(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    keys, length = lift(x).astype(INT, casting="same_kind"), operator.index(minlength)
    if keys.ndim != 1 or (weights is not None and lift(weights).shape != keys.shape):
        raise ValueError("the keys and the weights must be vectors of one length")
    if not is_traced(x):
        length = len(np.bincount(x, minlength=length))
    elif length < 1:
        refuse("the size of np.bincount's result depends on data. Give it as minlength=.", origins_of(x))
    totals = full(length, 0, INT if weights is None else FLOAT)
    keys = _in_range(keys, length, "raise", f"a key of np.bincount is not from 0 to {length - 1}")
    np.add.at(totals, keys, 1 if weights is None else lift(weights).astype(FLOAT, casting="safe", copy=False))
    return totals


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    table, wanted = lift(a) if sorter is None else lift(a)[sorter], lift(v)
    if table.ndim != 1 or side not in _SIDES:
        raise ValueError('it takes a vector, and side="left" or "right"')
    table, wanted = (cast(each, np.promote_types(table.dtype, wanted.dtype)) for each in (table, wanted))
    if table.dtype.kind == "c":
        unsupported("a search among complex numbers", table, wanted)
    return wrap_value(search.search_sorted(table.value(), wanted.value(), _SIDES[side]))


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    edges, side = lift(bins), "left" if right else "right"
    rises = ~(edges[:-1] > edges[1:]).any()
    rises = required(
        rises, rises | ~(edges[:-1] < edges[1:]).any(), "the bins of np.digitize must increase or decrease"
    )
    places = searchsorted(np.where(rises, edges, edges[::-1]), x, side)
    return np.where(rises, places, len(edges) - places)


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any) -> Any:
    flat, extents = cast(indices, INT), as_shape(shape)
    flat = required(flat, (flat >= 0) & (flat < math.prod(extents)), f"an index lies outside {extents}")
    return tuple(flat // step % extent for step, extent in zip(row_major(extents), extents, strict=True))


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise") -> Any:
    extents = as_shape(dims)
    modes = [mode] * len(extents) if isinstance(mode, str) else mode
    return sum(
        _in_range(indices, extent, own, f"an index lies outside {extents}") * step
        for indices, extent, own, step in zip(multi_index, extents, modes, row_major(extents), strict=True)
    )


@implements(np.ufunc.reduceat)
def reduceat(ufunc: np.ufunc, array: Any, indices: Any, axis: int = 0, dtype: Any = None) -> Any:
    """Each element goes to the last segment that starts at or before it, so the starts can't decrease."""
    rows = np.moveaxis(lift(array), axis, 0)
    rows = cast(rows, ufunc.reduce(np.ones(1, rows.dtype), dtype=dtype).dtype)
    op = op_of(ufunc, widened(rows.dtype))
    if op and not is_traced(indices) and np.ndim(indices) == 1 and rows.size:
        offsets = np.append(np.asarray(indices).astype(INT, casting="same_kind"), len(rows))
        if are_short(offsets) and offsets[0] >= 0 and offsets[-2] < len(rows):
            totals = reduced_segments(rows, offsets, op)
            return np.moveaxis(totals, 0, axis).copy() if axis else totals
    starts = _in_range(indices, len(rows), "raise", "an index of reduceat is out of bounds")
    require((starts[:-1] <= starts[1:]).all(), "the indices of reduceat decrease. Sort them")
    places = arange(len(rows))
    segments = searchsorted(starts, places, "right")
    # A segment begins as its first element. An extra one takes those, and the elements before any segment.
    totals = cast(np.concatenate([rows[:1], rows[starts]]), widened(rows.dtype))
    ufunc.at(totals, np.where(places == starts[segments - 1], 0, segments), rows)
    return np.moveaxis(cast(totals[1:], rows.dtype), 0, axis).copy()


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    x, xp = (lift(each).astype(FLOAT, casting="safe", copy=False) for each in (x, xp))
    fp = cast(fp, common_type(lift(fp), np.float64(0)))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError("xp and fp must be vectors of one length, and not empty")
    if period is not None:
        require(period != 0, "the period of np.interp is zero")
        order = np.argsort(xp := xp % abs(period))
        xp, fp = xp[order], np.pad(fp[order], 1, "wrap")
        return interp(x % abs(period), np.concatenate([xp[-1:] - abs(period), xp, xp[:1] + abs(period)]), fp)
    if fp.dtype.kind == "c":
        ends = [None if each is None else cast(each, fp.dtype) for each in (left, right)]
        real, imaginary = (
            interp(x, xp, part(fp), *(each if each is None else part(each) for each in ends))
            for part in (np.real, np.imag)
        )
        return np.where(x != x, x, complex_of(real, imaginary))
    between = fp[0]
    if len(xp) > 1:
        at = np.clip(searchsorted(xp, x, "right") - 1, 0, len(xp) - 2)
        slope, start, before, after = (np.diff(fp) / np.diff(xp))[at], xp[at], fp[at], fp[at + 1]
        between = slope * (x - start) + before
        # Beside an infinity, NumPy tries from the other end too.
        between = np.where(between == between, between, slope * (x - xp[at + 1]) + after)
        between = np.where(
            (x == start) | ((between != between) & (before == after) & (x == x)), before, between
        )
    first, last = (cast(fp[at] if end is None else end, FLOAT) for at, end in ((0, left), (-1, right)))
    return np.select([x < xp[0], x > xp[-1], x == xp[-1]], [first, last, fp[-1]], between)


@implements(np.compress)
def compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    array = lift(a).ravel() if axis is None else lift(a)
    mask = (lift(condition) if is_traced(condition) else np.asarray(condition)).astype(bool)
    before = [slice(None)] * normalize_axis_index(axis or 0, array.ndim)
    return array[(*before, slice(len(mask)))][(*before, mask)]


implements(np.extract)(lambda condition, arr: compress(np.ravel(condition), arr))
