"""Functions of a selection by a mask. They compute on all elements, with the others made harmless."""

from functools import partial
from typing import Any

import numpy as np

from meshdsl.frontends.numpy.arrays import cast, lift
from meshdsl.frontends.numpy.dispatch import Function, is_traced
from meshdsl.frontends.numpy.library.creation import flat_iota
from meshdsl.frontends.numpy.library.elementwise import require
from meshdsl.frontends.numpy.library.masks import Selection, on_selections
from meshdsl.frontends.numpy.library.reductions import identity_of
from meshdsl.tensor.dtypes import FLOAT, INT


def _flat(selection: Any, *others: Any) -> list[Any]:
    """As vectors: which elements are selected, all the elements, and those of other such selections."""
    if not isinstance(selection, Selection):
        raise ValueError("the length of a selection by a mask depends on data, so it fits no other array")
    if any(isinstance(each, Selection) and each.ndim != selection.ndim for each in others):
        raise ValueError("the selections must have one shape")
    values = [selection.values, *(None if each is None else selection.aligned(each) for each in others)]
    return [
        None if each is None else np.broadcast_to(lift(each), selection.values.shape).ravel()
        for each in (selection.where, *values)
    ]


@on_selections(np.average)
def average(a: Any, *, weights: Any = None) -> Any:
    if weights is None:
        return a.mean()
    chosen, values, weights = _flat(a, weights)
    return np.average(_zeroed(chosen, values), weights=_zeroed(chosen, weights))


def _zeroed(chosen: Any, values: Any) -> Any:
    return np.where(chosen, values, values.dtype.type(0))


@on_selections(np.linalg.norm)
def norm(x: Any, *, axis: Any = None) -> Any:
    return np.sqrt((abs(x * 1.0) ** 2).sum(axis))


@on_selections(np.dot, np.matmul)
def product(a: Any, b: Any) -> Any:
    if not isinstance(b, Selection) and (a.place, a.ndim) == (0, 2) and lift(b).ndim in (1, 2):
        return Selection(a.values @ b, a.mask, 0)
    if not isinstance(a, Selection) or not isinstance(b, Selection) or (a.ndim, b.ndim) != (1, 1):
        (a if isinstance(a, Selection) else b).refuse("this product", a, b)
    chosen, left, right = _flat(a, b)
    return _zeroed(chosen, left) @ _zeroed(chosen, right)


def _arg_extremum(ufunc: np.ufunc, a: Any) -> Any:
    chosen, values = _flat(a)
    require(chosen.any(), "an empty selection has no extremum")
    best = ufunc.reduce(values, where=chosen, initial=identity_of(ufunc, values.dtype))
    first = np.argmax(chosen & ((values == best) | (values != values)))
    return (chosen & (flat_iota(chosen.shape) < first)).sum()


def _order_statistic(plain: Function, without_nan: Function, a: Any, *q: Any) -> Any:
    chosen, values = _flat(a)
    if q:
        require(chosen.any(), "an empty selection has no quantiles")
    figures = without_nan(np.where(chosen, values, np.nan), *q)
    if values.dtype.kind == "f":
        return np.where((chosen & (values != values)).any(), np.nan, figures)[()]
    return figures if is_traced(q) else cast(figures, plain(np.ones(1, values.dtype), *q).dtype)


@on_selections(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    chosen, keys, weights = _flat(x, weights)
    terms = chosen if weights is None else _zeroed(chosen, weights)
    return cast(np.bincount(_zeroed(chosen, keys), terms, minlength), INT if weights is None else FLOAT)


@on_selections(np.histogram)
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    chosen, values, weights = _flat(a, weights)
    if range is None and not np.ndim(bins):
        range = [
            np.where(
                chosen.any(), ufunc.reduce(values, where=chosen, initial=identity_of(ufunc, a.dtype)), end
            )
            for ufunc, end in ((np.minimum, 0), (np.maximum, 1))
        ]
    terms = cast(chosen, INT) if weights is None else _zeroed(chosen, weights)
    return np.histogram(values, bins, range, density, terms)


on_selections(np.count_nonzero)(lambda a, axis=None: (a != 0).sum(axis))
on_selections(np.ptp)(lambda a, axis=None: a.max(axis) - a.min(axis))
on_selections(np.size)(lambda a: a.size)
on_selections(np.allclose)(lambda a, b, rtol=1e-5, atol=1e-8: np.isclose(a, b, rtol, atol).all())
on_selections(np.argmax)(partial(_arg_extremum, np.maximum))
on_selections(np.argmin)(partial(_arg_extremum, np.minimum))
on_selections(np.median)(lambda a: _order_statistic(np.median, np.nanmedian, a))
on_selections(np.quantile)(lambda a, q: _order_statistic(np.quantile, np.nanquantile, a, q))
on_selections(np.percentile)(lambda a, q: _order_statistic(np.percentile, np.nanpercentile, a, q))
