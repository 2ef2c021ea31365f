"""Gathers, searches and counts, whose indices depend on data."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from meshdsl.frontends.numpy.arrays import Traced, cast, common_type, lift
from meshdsl.frontends.numpy.dispatch import implements, is_traced, origins_of
from meshdsl.frontends.numpy.layouts import row_major
from meshdsl.frontends.numpy.library.creation import arange, full, meshgrid
from meshdsl.frontends.numpy.library.elementwise import complex_of, required
from meshdsl.frontends.numpy.library.shapes import as_shape
from meshdsl.frontends.numpy.recording import refuse
from meshdsl.tensor.dtypes import FLOAT, INT

_MOST_COMPARISONS = 64
"""In a table up to this long, comparing with every entry is quicker than bisecting."""


@implements(np.take)
def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    array = lift(a).ravel() if axis is None else lift(a)
    dim = normalize_axis_index(axis or 0, array.ndim)
    chosen = lift(indices) if is_traced(indices) else np.asarray(indices)
    chosen = chosen.astype(INT, casting="same_kind")
    if mode != "raise":
        chosen = chosen % array.shape[dim] if mode == "wrap" else np.clip(chosen, 0, array.shape[dim] - 1)
    return array[(*[slice(None)] * dim, chosen)].copy()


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
def choose(a: Any, choices: Any) -> Any:
    options = [lift(each) for each in choices]
    chosen = required(lift(a), (lift(a) >= 0) & (lift(a) < len(options)), "np.choose has no such choice")
    return np.select([chosen == at for at in range(len(options))], options, options[0])


@implements(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    keys, length = lift(x).astype(INT, casting="same_kind"), operator.index(minlength)
    if keys.ndim != 1 or (weights is not None and lift(weights).shape != keys.shape):
        raise ValueError("the keys and the weights must be vectors of one length")
    if length < 1:
        refuse("the size of np.bincount's result depends on data. Give it as minlength=.", origins_of(x))
    totals = full(length, 0, INT if weights is None else FLOAT)
    keys = required(
        keys, (keys >= 0) & (keys < length), f"a key of np.bincount is not from 0 to {length - 1}"
    )
    np.add.at(totals, keys, 1 if weights is None else lift(weights).astype(FLOAT, casting="safe", copy=False))
    return totals


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    """By bisection, one look-up a round. NaN sorts last."""
    table, wanted = lift(a), lift(v)
    if table.ndim != 1 or side not in ("left", "right"):
        raise ValueError('it takes a vector, and side="left" or "right"')
    table, wanted = (cast(each, np.promote_types(table.dtype, wanted.dtype)) for each in (table, wanted))

    def precedes(entry: Any) -> Any:
        if side == "right":
            return (entry <= wanted) | (wanted != wanted)
        return (entry < wanted) | ((wanted != wanted) & (entry == entry))

    if len(table) <= _MOST_COMPARISONS:
        return precedes(table[(..., *[None] * wanted.ndim)]).sum(0)
    count = full(wanted.shape, 0)
    for bit in reversed(range(len(table).bit_length())):
        more = np.minimum(count + (1 << bit), len(table))
        count = np.where(precedes(table[more - 1]), more, count)
    return count


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    edges, side = lift(bins), "left" if right else "right"
    rises = ~(edges[:-1] > edges[1:]).any()
    rises = required(
        rises, rises | ~(edges[:-1] < edges[1:]).any(), "the bins of np.digitize must increase or decrease"
    )
    return np.where(rises, searchsorted(edges, x, side), len(edges) - searchsorted(edges[::-1], x, side))


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any) -> Any:
    flat, extents = cast(indices, INT), as_shape(shape)
    flat = required(flat, (flat >= 0) & (flat < math.prod(extents)), f"an index lies outside {extents}")
    return tuple(flat // step % extent for step, extent in zip(row_major(extents), extents, strict=True))


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp = (lift(each).astype(FLOAT, casting="safe", copy=False) for each in (x, xp))
    fp = cast(fp, common_type(lift(fp), np.float64(0)))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError("xp and fp must be vectors of one length, and not empty")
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


@implements(np.isin)
def isin(element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    return (lift(element)[..., None] == lift(test_elements).ravel()).any(-1) ^ bool(invert)
