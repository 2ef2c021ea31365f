"""Differences, integrals, convolutions and polynomials."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.stride_tricks import sliding_window_view

from meshdsl.frontends.numpy.arrays import Traced, cast, common_type, lift
from meshdsl.frontends.numpy.dispatch import implements, unsupported
from meshdsl.frontends.numpy.library.creation import flat_iota, full
from meshdsl.frontends.numpy.library.joining import slice_along
from meshdsl.frontends.numpy.library.shapes import normalize_axes
from meshdsl.tensor.dtypes import INT


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    array = lift(a)
    dim = normalize_axis_index(axis, array.ndim)
    if n < 0:
        raise ValueError("the order can't be negative")
    if n and (prepend is not None or append is not None):
        slab = (*array.shape[:dim], 1, *array.shape[dim + 1 :])
        parts = [lift(each) for each in (prepend, array, append) if each is not None]
        array = np.concatenate([each if each.shape else np.broadcast_to(each, slab) for each in parts], dim)
    difference = np.not_equal if array.dtype.kind == "b" else np.subtract
    for _ in range(n):
        array = difference(slice_along(array, dim, 1, None), slice_along(array, dim, None, -1))
    return array


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    array = cast(f, common_type(lift(f), 0.0))
    axes = normalize_axes(axis, array.ndim)
    spacings = (varargs or (1.0,)) * (len(axes) if len(varargs) < 2 else 1)
    if edge_order not in (1, 2) or lift(f).dtype.kind == "b":
        raise ValueError("it takes numbers, and edge_order=1 or 2")
    slopes = []
    for dim, spacing in zip(axes, spacings, strict=True):
        slopes.append(np.empty_like(array))
        values, slope = np.moveaxis(array, dim, 0), np.moveaxis(slopes[-1], dim, 0)
        if np.ndim(spacing):
            _uneven_slopes(slope, values, spacing, edge_order)
            continue
        slope[1:-1] = (values[2:] - values[:-2]) / (2.0 * spacing)
        if edge_order == 1:
            slope[0], slope[-1] = (values[1] - values[0]) / spacing, (values[-1] - values[-2]) / spacing
        else:
            slope[0] = -1.5 / spacing * values[0] + 2.0 / spacing * values[1] + -0.5 / spacing * values[2]
            slope[-1] = 0.5 / spacing * values[-3] + -2.0 / spacing * values[-2] + 1.5 / spacing * values[-1]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _uneven_slopes(slope: Any, values: Any, coordinates: Any, edge_order: int) -> None:
    """Those of the parabola through each point and its neighbours, along the first dimension."""
    if lift(coordinates).shape != values.shape[:1]:
        raise ValueError("the coordinates must be a vector as long as their dimension")
    gaps = diff(cast(coordinates, common_type(lift(coordinates), 0.0)))[(..., *[None] * (values.ndim - 1))]
    secants = diff(values, axis=0) / gaps
    bends = diff(secants, axis=0) / (gaps[:-1] + gaps[1:])
    slope[1:-1] = secants[:-1] + bends * gaps[:-1]
    for end, sign in ((0, -1), (-1, 1)):
        slope[end] = secants[end] if edge_order == 1 else secants[end] + sign * bends[end] * gaps[end]


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    values = lift(ary).ravel()
    parts = [each for each in (to_begin, values[1:] - values[:-1], to_end) if each is not None]
    return np.concatenate(parts, None, dtype=values.dtype)


@implements(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Any:
    if common_type(lift(p), period).kind != "f":
        unsupported("np.unwrap of integers", p)
    result = cast(p, common_type(lift(p), period)).copy()
    phases = np.moveaxis(result, axis, -1)
    steps, half = diff(phases), period / 2
    wrapped = (steps + half) % period - half
    wrapped = np.where((wrapped == -half) & (steps > 0), half, wrapped)
    is_small = abs(steps) < (half if discont is None else discont)
    phases[..., 1:] += np.where(is_small, 0, wrapped - steps).cumsum(-1)
    return result


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    values = np.moveaxis(lift(y), axis, -1)
    if x is not None:
        dx = diff(x if lift(x).ndim == 1 else np.moveaxis(lift(x), axis, -1))
    return (dx * (values[..., 1:] + values[..., :-1]) / 2.0).sum(-1)


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    short, long = sorted((np.atleast_1d(lift(each)) for each in (v, a)), key=len)
    reach = len(short) - 1
    return _correlated(long, short[::-1], mode, reach - reach // 2)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = lift(a), lift(v)
    v = v.conj() if v.dtype.kind == "c" else v
    return (
        _correlated(a, v, mode, len(v) // 2)
        if len(a) >= len(v)
        else _correlated(v, a, mode, len(a) // 2)[::-1]
    )


def _correlated(signal: Any, weights: Any, mode: str, centre: int) -> Any:
    reach = len(weights) - 1
    margins = {"valid": (0, 0), "same": (centre, reach - centre), "full": (reach, reach)}
    if mode not in margins or signal.ndim != 1 or weights.ndim != 1:
        raise ValueError('it takes two vectors, and mode="valid", "same" or "full"')
    padded = np.pad(cast(signal, common_type(signal, weights)), margins[mode])
    windows = sliding_window_view(padded, len(weights))
    result = windows @ weights.copy()
    if weights.dtype.kind in "fc":  # A margin's zero times an infinite weight is NaN, but no term of the sum.
        before, after = margins[mode]
        for start, count in ((0, before), (len(result) - after, after)):
            at = flat_iota((count, 1)) + flat_iota((len(weights),)) + (start - before)
            terms = windows[start : start + count] * weights
            result[start : start + count] = terms.sum(1, where=(at >= 0) & (at < len(signal)))
    return result


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    result = np.zeros_like(lift(x))
    for coefficient in p if isinstance(p, Traced) else np.asarray(p):
        result = result * x + coefficient
    return result


@implements(np.polyder)
def polyder(p: Any, m: int = 1) -> Any:
    if m < 0:
        raise ValueError("the order can't be negative")
    return polyder(p[:-1] * flat_iota(p.shape)[:0:-1], m - 1) if m else p


@implements(np.vander)
def vander(x: Traced, N: int | None = None, increasing: bool = False) -> Any:
    """The powers are running products, which round and overflow as NumPy's do."""
    if x.ndim != 1:
        raise ValueError(f"it takes a vector, not the shape {x.shape}")
    powers = full((len(x), len(x) if N is None else N), 1, np.promote_types(x.dtype, INT))
    powers[:, 1:] = x[:, None]
    powers[:, 1:] = np.multiply.accumulate(powers[:, 1:], axis=1)
    return powers if increasing else powers[:, ::-1].copy()
