"""Histograms. Values often lie on edges, so the edges are rounded just as NumPy rounds them."""

import operator
from functools import reduce
from typing import Any

import numpy as np

from meshdsl.frontends.numpy.arrays import cast, common_type, is_python_number, lift, wrap_value
from meshdsl.frontends.numpy.dispatch import implements, unsupported
from meshdsl.frontends.numpy.library.creation import full, linspace
from meshdsl.frontends.numpy.library.elementwise import required
from meshdsl.frontends.numpy.library.lookups import searchsorted
from meshdsl.tensor.builder import stored
from meshdsl.tensor.dtypes import BOOL, FLOAT, INT


@implements(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> Any:
    if isinstance(bins, str):
        unsupported(f"np.histogram with bins={bins!r}", a)
    if weights is not None and lift(weights).shape != lift(a).shape:
        raise ValueError("the weights must have the array's shape")
    values = lift(a).ravel()
    values = cast(values, np.uint8) if values.dtype == BOOL else values
    if np.ndim(bins):
        if weights is not None and lift(weights).dtype == BOOL:
            raise TypeError("boolean weights can't be summed between given edges")
        edges = _given_edges(bins)
        keys, inside = _keys(values, edges), _is_inside(values, edges[0], edges[-1])
    else:
        low, high = _limits(values, range)
        dtype = common_type(low, high, values, 0.0)
        edges = _equal_edges(low, high, bins, dtype)
        edges = required(edges, (edges[:-1] < edges[1:]).all(), "a histogram has too many bins for its range")
        keys, inside = _keys_of_equal_bins(cast(values, dtype), edges), _is_inside(values, low, high)
    totals = _totals((len(edges) - 1,), keys, inside, weights)
    totals = totals if weights is None else cast(totals, lift(weights).dtype)
    return totals / cast(np.diff(edges), FLOAT) / totals.sum() if density else totals, edges


@implements(np.histogram2d)
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> Any:
    both = bins if not isinstance(bins, int | np.integer) and len(bins) == 2 else (bins, bins)
    totals, (xs, ys) = histogramdd([x, y], both, range, density, weights)
    return totals, xs, ys


@implements(np.histogramdd)
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> Any:
    given = list(map(lift, np.atleast_2d(sample.T) if isinstance(sample, np.ndarray) else sample))
    if given[0].ndim != 1 or any(
        lift(each).shape != given[0].shape for each in (*given, weights) if each is not None
    ):
        raise ValueError("the coordinates and the weights must be vectors of one length")
    if weights is not None:
        weights = lift(weights).astype(FLOAT, casting="safe")
    points, count = [cast(each, common_type(*given)) for each in given], len(given)
    bins = [bins] * count if isinstance(bins, int | np.integer) else bins
    edges = [
        _given_edges(own) if np.ndim(own) else _equal_edges(*_limits(values, span), own)
        for values, own, span in zip(points, bins, [None] * count if range is None else range, strict=True)
    ]
    inside = reduce(
        operator.and_, (_is_inside(x, own[0], own[-1]) for x, own in zip(points, edges, strict=True))
    )
    shape = tuple(len(each) - 1 for each in edges)
    totals = cast(_totals(shape, tuple(map(_keys, points, edges)), inside, weights), FLOAT)
    if density:
        totals = reduce(operator.truediv, np.ix_(*map(np.diff, edges)), totals) / totals.sum()
    return totals, edges


implements(np.histogram_bin_edges)(lambda a, bins=10, range=None, weights=None: histogram(a, bins, range)[1])


def _given_edges(bins: Any) -> Any:
    edges = lift(bins)
    if edges.ndim != 1 or len(edges) < 2:
        raise ValueError("the edges must be a vector of two or more")
    return required(edges, ~(edges[:-1] > edges[1:]).any(), "the edges of a histogram must not decrease")


def _limits(values: Any, span: Any) -> tuple[Any, Any]:
    """Python's numbers stay so: they give way to the type of the values, but are divided up in float64."""
    if span is None:
        span = (values.min(), values.max()) if values.size else (0, 1)
    low, high = map(lift, span)
    is_sound = np.isfinite(low) & np.isfinite(high) & (low <= high)
    limits = []
    for given, limit, margin in zip(span, (low, high), (-0.5, 0.5), strict=True):
        widened = np.where(low == high, limit + margin, limit)
        limits.append(required(widened, is_sound, "the range of a histogram must be finite and in order"))
        if is_python_number(given):
            limits[-1].kind = "python"
    return limits[0], limits[1]


def _equal_edges(low: Any, high: Any, bins: Any, dtype: Any = None) -> Any:
    if operator.index(bins) < 1:
        raise ValueError("there must be at least one bin")
    return linspace(low, high, operator.index(bins) + 1, dtype=dtype)


def _is_inside(values: Any, low: Any, high: Any) -> Any:
    return (values >= low) & (values <= high)


def _keys(values: Any, edges: Any) -> Any:
    """Each value's nearest bin."""
    return np.clip(searchsorted(edges, values, "right") - 1, 0, len(edges) - 2)


def _keys_of_equal_bins(values: Any, edges: Any) -> Any:
    """As in NumPy, a quotient finds the bin or a neighbour, and the edges decide between them."""
    edges, last = wrap_value(stored(edges.value())), len(edges) - 2
    low, high = cast(edges[0], FLOAT), cast(edges[-1], FLOAT)
    guess = cast(np.fmin(np.fmax((values - low) / (high - low) * (last + 1), 0), last), INT)
    return np.clip(guess - (values < edges[guess]) + (values >= edges[guess + 1]), 0, last)


def _totals(shape: tuple[int, ...], keys: Any, inside: Any, weights: Any) -> Any:
    """Inexact weights are summed in double precision."""
    terms = np.where(inside, 1 if weights is None else lift(weights).ravel(), 0)
    dtype = np.promote_types(terms.dtype, FLOAT) if terms.dtype.kind in "fc" else INT
    totals = full(shape, 0, dtype)
    np.add.at(totals, keys, cast(terms, dtype))
    return totals
