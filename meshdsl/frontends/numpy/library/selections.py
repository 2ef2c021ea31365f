"""Functions of a selection by a mask. They compute on all elements, with the others made harmless."""

import math
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from meshdsl.frontends.numpy.arrays import Traced, cast, lift, wrap_value
from meshdsl.frontends.numpy.dispatch import Function, implements, unsupported
from meshdsl.frontends.numpy.library.creation import flat_iota, full
from meshdsl.frontends.numpy.library.elementwise import require, required
from meshdsl.frontends.numpy.library.joining import slice_along
from meshdsl.frontends.numpy.library.masks import Selection, on_selections
from meshdsl.frontends.numpy.library.products import einsum_sides, with_subscripts
from meshdsl.frontends.numpy.library.reductions import identity_of
from meshdsl.frontends.numpy.library.shapes import normalize_axes
from meshdsl.frontends.numpy.library.statistics import correlations
from meshdsl.tensor.dtypes import FLOAT, INT
from meshdsl.tensor.ops import sort as ops
from meshdsl.tensor.ops.contraction import einsum_labels

_SELECTED = 3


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
def average(a: Any, axis: int | None = None, weights: Any = None) -> Any:
    if weights is None:
        return a.mean(axis)
    if axis is None:
        chosen, values, weights = _flat(a, weights)
        return np.average(_zeroed(chosen, values), weights=_zeroed(chosen, weights))
    if not isinstance(a, Selection) or not isinstance(weights, Selection) or not weights.has_mask_of(a):
        unsupported("np.average of a selection along an axis, with weights that aren't selected alike,", a)
    if a.keeps_length(axis) or weights.ndim not in (1, a.ndim):
        a.refuse("np.average with these weights,")
    return np.average(_padded(a), axis, _padded(weights))


def _zeroed(chosen: Any, values: Any) -> Any:
    return np.where(chosen, values, values.dtype.type(0))


def _padded(selection: Selection) -> Any:
    """With zeros for what is left out, along one dimension."""
    flat = selection.along_one_dimension()
    return _zeroed(flat.where, flat.values)


@on_selections(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if x.keeps_length(axis):
        return x.with_reduced(np.linalg.norm(x.values, ord, x.own_axes(axis), keepdims), axis, keepdims)
    if ord not in (None, "fro", "nuc") and ord < 0:
        x.refuse("a norm of negative order")
    return np.linalg.norm(_padded(x), ord, axis, keepdims)


@on_selections(np.cov)
def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Any:
    """What is left out has been observed no times."""
    tables = [each for each in (m, y) if each is not None]
    first = next(each for each in tables if isinstance(each, Selection))
    for each in tables:
        if not isinstance(each, Selection) or not each.has_mask_of(first):
            first.refuse("np.cov with another mask than that", tables)
        if each.place != (each.ndim == 2 and bool(rowvar)):
            first.refuse("np.cov with variables that are the elements", tables)
    return np.cov(_padded(m), y if y is None else _padded(y), rowvar, bias, ddof, first.mask.ravel())


def _product(function: Function, *args: Any, **options: Any) -> Any:
    """Zeros stand for what is left out. NumPy's own result on small arrays shows where the length goes."""
    first, *others = selections = [each for each in args if isinstance(each, Selection)]
    if "out" in options or not all(each.has_mask_of(first) for each in others):
        first.refuse("a product with out=, or with another mask than that", args)
    operands = [each if isinstance(each, str | int | tuple | Selection) else lift(each) for each in args]
    try:
        shape = np.shape(function(*map(_probe, operands), **options))
    except ValueError:
        shape = (_SELECTED,) * 2
    if shape.count(_SELECTED) > 1 or any(size in range(_SELECTED * 2, 2**62, _SELECTED) for size in shape):
        first.refuse("this product", args)
    padded = {id(each): _padded(each) for each in selections}
    result = function(*(padded.get(id(each), each) for each in operands), **options)
    if _SELECTED not in shape:
        return result
    place = shape.index(_SELECTED)
    return Selection(
        result.reshape(*result.shape[:place], *first.mask.shape, *result.shape[place + 1 :]),
        first.mask,
        place,
    )


def _probe(operand: Any) -> Any:
    """Zeros with sizes of 1 where it has them, `_SELECTED` for the length that is data, and otherwise 2."""
    if not isinstance(operand, Selection | Traced):
        return operand
    shape = [
        2 - (size == 1) for size in (operand.values if isinstance(operand, Selection) else operand).shape
    ]
    if isinstance(operand, Selection):
        shape[operand.place : operand.place + operand.mask.ndim] = [_SELECTED]
    return np.zeros(shape, operand.dtype)


for _function in (np.dot, np.matmul, np.inner, np.tensordot, np.vecdot, np.vdot, np.outer):
    on_selections(_function)(partial(_product, _function))


@on_selections(np.einsum)
def einsum(*operands: Any, **options: Any) -> Any:
    """A zero times another operand's infinity would be NaN, so then the selected terms are summed last."""
    subscripts, *given = operands if isinstance(operands[0], str) else with_subscripts(operands)
    inputs, output = einsum_sides(subscripts)
    result = _product(np.einsum, subscripts, *given, **options)
    plain = [lift(each) for each in given if not isinstance(each, Selection)]
    if isinstance(result, Selection) or not any(each.dtype.kind in "fc" for each in plain):
        return result
    text, first = next(x for x in zip(inputs.split(","), given, strict=True) if isinstance(x[1], Selection))
    length = einsum_labels(text, first.ndim)[first.place]
    return _product(np.einsum, f"{inputs}->{length}{output}", *given, **options).sum(0)


def _equations(first: Any, *others: Any) -> list[Any]:
    """Which rows of a fit are selected, and its operands with zeros in the other rows."""
    operands = [each for each in (first, *others) if each is not None]
    if not all(isinstance(x, Selection) and not x.place and x.has_mask_of(first) for x in operands):
        raise ValueError("its operands must be rows that one mask selects")
    return [first.mask.ravel(), *(None if each is None else _padded(each) for each in (first, *others))]


@on_selections(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    chosen, a, b = _equations(a, b)
    count, columns = chosen.sum(), a.shape[-1]
    rcond = np.finfo(FLOAT).eps * np.maximum(count, columns) if rcond is None else rcond
    solution, residuals, rank, values = np.linalg.lstsq(a, b, rcond)
    residuals = required(residuals, count > columns, "a fit with so few rows has no residuals")
    values = required(values, count >= len(values), "a fit with so few rows has fewer singular values")
    return solution, residuals, rank, values


@on_selections(np.polyfit)
def polyfit(x: Any, y: Any, deg: int, rcond: Any = None, *, w: Any = None) -> Any:
    chosen, x, y, w = _equations(x, y, w)
    require(chosen.any(), "an empty selection has no fit")
    rcond = chosen.sum() * np.finfo((x + 0.0).dtype).eps if rcond is None else rcond
    return np.polyfit(x, y, deg, rcond, w=chosen if w is None else w)


@on_selections(np.concatenate)
def concatenate(arrays: Any, axis: int = 0) -> Any:
    parts = [each if isinstance(each, Selection) else lift(each) for each in arrays]
    first = next(each for each in parts if isinstance(each, Selection))
    if (dim := normalize_axis_index(axis, first.ndim)) != first.place:
        values = [
            first.aligned(each) if isinstance(each, Selection) else first.refuse("joining") for each in parts
        ]
        return first.with_values(np.concatenate(values, dim if dim < first.place else dim - first.ndim))
    if any(isinstance(each, Selection) and each.place != dim for each in parts):
        first.refuse("joining across the length", parts)
    flat = [
        x.along_one_dimension() if isinstance(x, Selection) else Selection(x, full(x.shape[dim], True), dim)
        for x in parts
    ]
    return Selection(
        np.concatenate([x.values for x in flat], dim), np.concatenate([x.mask for x in flat]), dim
    )


@on_selections(np.stack)
def stack(arrays: Any, axis: int = 0) -> Any:
    first = next(each for each in arrays if isinstance(each, Selection))
    if not all(isinstance(each, Selection) and each.ndim == first.ndim for each in arrays):
        first.refuse("stacking other arrays with that", arrays)
    dim = normalize_axis_index(axis, first.ndim + 1)
    values = np.stack(list(map(first.aligned, arrays)), dim if dim <= first.place else dim - first.ndim - 1)
    return Selection(values, first.mask, first.place + (dim <= first.place))


@on_selections(np.vstack)
def vstack(tup: Any) -> Any:
    if all(np.ndim(each) == 1 for each in tup):
        return stack(tup)
    return concatenate([each if isinstance(each, Selection) else np.atleast_2d(each) for each in tup])


@on_selections(np.reshape)
def reshape(a: Any, shape: Any) -> Any:
    first, *rest = np.atleast_1d(shape).tolist()
    if first != -1:
        a.refuse("a shape that doesn't begin with -1 in place of that")
    if a.place or math.prod(rest) != math.prod(a.values.shape[a.mask.ndim :]):
        if math.prod(rest) != 1:
            a.refuse("this shape in place of that")
        a = a.ravel()
    return Selection(a.values.reshape(*a.mask.shape, *rest), a.mask, 0)


def sorting_last(selection: Selection) -> Any:
    """All the elements, with the value that sorts last for those that are left out."""
    dtype = selection.dtype
    last = {"f": np.nan, "c": complex(np.nan, np.nan)}.get(dtype.kind) or identity_of(np.minimum, dtype)
    return np.where(selection.where, selection.values, dtype.type(last))


def _sorted(
    function: Function, a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None
) -> Any:
    flat = a.ravel() if axis is None else a.along_one_dimension()
    if (dim := normalize_axis_index(axis or 0, flat.ndim)) != flat.place:
        return a.with_values(function(a.values, *a.own_axes(dim), kind, stable=stable))
    np.sort(np.zeros(0), kind=kind, stable=stable)  # NumPy checks them.
    if function is np.sort:
        values: Any = np.sort(sorting_last(flat), dim)
    else:
        columns: Any = np.broadcast_arrays(~flat.where, flat.values, np.cumsum(flat.where, 0) - 1)
        keys = ops.ascending(flat.mask.dtype, flat.dtype)
        values = wrap_value(ops.sort([each.value() for each in columns], dim, keys)[-1])
    return Selection(values, flat_iota(flat.mask.shape) < flat.mask.sum(), dim)


sort = on_selections(np.sort)(partial(_sorted, np.sort))
on_selections(np.argsort)(partial(_sorted, np.argsort))


@on_selections(np.nonzero)
def nonzero(a: Any) -> tuple[Selection]:
    if a.ndim != 1:
        a.refuse("np.nonzero, with several dimensions,")
    flat = a.along_one_dimension()
    return (Selection(np.cumsum(flat.mask) - 1, flat.mask & flat.values.astype(bool), 0),)


@on_selections(np.searchsorted)
def searchsorted(a: Any, v: Any, side: Any = "left") -> Any:
    if isinstance(v, Selection):
        return v.with_values(np.searchsorted(a, v.values, side))
    return np.minimum(np.searchsorted(sort(a).values, v, side), a.mask.sum())


def _looked_up(function: Function, x: Any, *tables: Any, **options: Any) -> Any:
    if any(isinstance(each, Selection) for each in (*tables, *options.values())):
        unsupported(f"np.{function.__name__} in a table that is a selection by a mask", x, tables)
    return x.with_values(function(x.values, *tables, **options))


def _scan(function: Function, neutral: float, a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    flat = a.ravel() if axis is None else a.along_one_dimension()
    values = np.where(flat.where, flat.values, a.dtype.type(neutral))
    return flat.with_values(function(values, axis or 0, dtype))


@on_selections(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    if n < 0:
        raise ValueError("the order can't be negative")
    if n != 1:
        return diff(diff(a, 1, axis), n - 1, axis) if n else a
    flat = a.along_one_dimension()
    if (dim := normalize_axis_index(axis, a.ndim)) != a.place:
        return flat.with_values(np.diff(flat.values, axis=dim))
    latest = np.maximum.accumulate(np.where(flat.mask, flat_iota(flat.mask.shape), -1))[:-1]
    later, earlier = slice_along(flat.values, dim, 1, None), np.take(flat.values, np.maximum(latest, 0), dim)
    return Selection(
        later != earlier if a.dtype == bool else later - earlier, flat.mask[1:] & (latest >= 0), dim
    )


@implements(np.trim_zeros)
def trim_zeros(filt: Any, trim: Any = "fb") -> Any:
    np.trim_zeros(np.zeros(1), trim)  # NumPy checks it.
    if (vector := lift(filt)).ndim != 1:
        unsupported("np.trim_zeros of anything but a vector", vector)
    seen = {
        "f": np.logical_or.accumulate(vector != 0),
        "b": np.logical_or.accumulate(vector[::-1] != 0)[::-1],
    }
    return vector[reduce(np.logical_and, (seen[end] for end in trim.lower()))]


def _arg_extremum(
    function: Function, ufunc: np.ufunc, a: Any, axis: int | None = None, *, keepdims: bool = False
) -> Any:
    if a.keeps_length(axis):
        return a.with_reduced(function(a.values, *a.own_axes(axis), keepdims=keepdims), axis, keepdims)
    flat = a.ravel() if axis is None else a.along_one_dimension()
    chosen, values, dim = flat.where, flat.values, flat.place
    require(chosen.any(), "an empty selection has no extremum")
    best = ufunc.reduce(values, dim, where=chosen, initial=identity_of(ufunc, a.dtype), keepdims=True)
    first = np.argmax(chosen & ((values == best) | (values != values)), dim, keepdims=True)
    place = (chosen & (flat_iota(chosen.shape) < first)).sum(dim)
    return np.expand_dims(place, normalize_axes(axis, a.ndim)) if keepdims else place


def _without_nan(
    function: Function, ufunc: np.ufunc, a: Any, axis: Any = None, *, keepdims: bool = False
) -> Any:
    """An extremum."""
    if a.dtype.kind not in "fc":
        return function(a, axis, keepdims=keepdims)
    found = function(np.where(a == a, a, identity_of(ufunc, a.dtype)), axis, keepdims=keepdims)
    return np.where((a == a).any(axis, keepdims=keepdims), found, np.nan)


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


on_selections(np.transpose)(lambda a, axes=None: a.transpose(axes))
on_selections(np.ravel)(lambda a: a.ravel())
on_selections(np.copy)(lambda a: a.copy())
on_selections(np.append)(lambda arr, values: concatenate([np.ravel(arr), np.ravel(values)]))
on_selections(np.column_stack)(lambda tup: stack(tup, 1) if tup[0].ndim == 1 else concatenate(tup, 1))
on_selections(np.cumsum)(partial(_scan, np.cumsum, -0.0))
on_selections(np.cumprod)(partial(_scan, np.cumprod, 1))
on_selections(np.count_nonzero)(lambda a, axis=None: (a != 0).sum(axis))
on_selections(np.ptp)(lambda a, axis=None: a.max(axis) - a.min(axis))
on_selections(np.size)(lambda a: a.size)
on_selections(np.allclose)(lambda a, b, rtol=1e-5, atol=1e-8: np.isclose(a, b, rtol, atol).all())
on_selections(np.shape)(lambda a: a.shape)
on_selections(np.ndim)(lambda a: a.ndim)
on_selections(np.hstack)(lambda tup: concatenate(tup, int(np.ndim(tup[0]) > 1)))
on_selections(np.flatnonzero)(lambda a: nonzero(a.ravel())[0])
on_selections(np.corrcoef)(lambda x, y=None, rowvar=True: correlations(cov(x, y, rowvar)))
on_selections(np.digitize)(partial(_looked_up, np.digitize))
on_selections(np.interp)(partial(_looked_up, np.interp))
on_selections(np.argmax)(partial(_arg_extremum, np.argmax, np.maximum))
on_selections(np.argmin)(partial(_arg_extremum, np.argmin, np.minimum))
on_selections(np.nanmax)(partial(_without_nan, np.max, np.maximum))
on_selections(np.nanmin)(partial(_without_nan, np.min, np.minimum))
