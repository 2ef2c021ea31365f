"""`unique`, `isin` and the functions on sets. They sort, and then select the first of each run of equals."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from meshdsl.frontends.numpy.arrays import cast, lift, wrap_value
from meshdsl.frontends.numpy.dispatch import Function, origins_of, unsupported
from meshdsl.frontends.numpy.library.creation import arange, full
from meshdsl.frontends.numpy.library.masks import Selection, on_arrays_and_selections
from meshdsl.frontends.numpy.library.selections import concatenate, sort
from meshdsl.frontends.numpy.recording import retrace_with
from meshdsl.tensor.dtypes import INT
from meshdsl.tensor.ops import search
from meshdsl.tensor.ops import sort as ops
from meshdsl.tensor.ops.creation import iota

_MOST_COLUMNS = 32
"""Of the rows that `unique` compares. Each is a key of the sort."""


def _vector(array: Any) -> Any:
    return array.ravel() if isinstance(array, Selection) else lift(array).ravel()


@on_arrays_and_selections(np.unique)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    retrace_with(origins_of(ar))
    if isinstance(ar, Selection):
        if return_index or return_inverse or axis is not None:
            ar.refuse("np.unique with indices or an axis,")
        filled = sort(ar, None)
        entries, order, length = filled.values, None, ar.size
        firsts = _starts_of_runs(entries, equal_nan) & filled.mask
    elif axis is None:
        entries, order = _sorted(_vector(ar), with_order=return_index or return_inverse)
        firsts, length = _starts_of_runs(entries, equal_nan), len(entries)
    else:
        entries, order = _sorted_rows(np.moveaxis(ar := lift(ar), axis, 0))
        # Whether NaN equals NaN here depends on NumPy's version.
        probe = np.unique(np.full((2, *[1] * (ar.ndim - 1)), np.nan), axis=0, equal_nan=equal_nan)
        firsts, length = _starts_of_runs(entries, len(probe) == 1), len(entries)
    dim = 0 if axis is None else normalize_axis_index(axis, ar.ndim)
    results: list[Any] = [Selection(np.moveaxis(entries, 0, dim), firsts, dim)]
    results += [Selection(order, firsts, 0)] if return_index else []
    if return_inverse:
        inverse = _unsorted(np.cumsum(firsts) - 1, order)
        results.append(inverse.reshape(lift(ar).shape) if axis is None else inverse)
    if return_counts:
        places = arange(len(entries))
        next_starts = np.append(np.where(firsts, places, length), length)[1:]
        results.append(Selection(np.minimum.accumulate(next_starts[::-1])[::-1] - places, firsts, 0))
    return tuple(results) if len(results) > 1 else results[0]


def _sorted(vector: Any, with_order: bool) -> tuple[Any, Any]:
    inputs = [vector.value(), *[iota(vector.shape, 0)] * with_order]
    entries, *order = map(wrap_value, ops.sort(inputs, 0, ops.ascending(vector.dtype)))
    return entries, order[0] if order else None


def _unsorted(numbers: Any, order: Any) -> Any:
    """Puts numbers below their count back where the entries were. A sort sends each once, on any mesh."""
    dtype = np.dtype(np.int32) if len(order) < 2**31 else INT
    columns = [cast(each, dtype).value() for each in (order, numbers)]
    return cast(wrap_value(ops.sort(columns, 0, ops.ascending(dtype))[1]), INT)


def _sorted_rows(array: Any) -> tuple[Any, Any]:
    if not array.size or array.size > _MOST_COLUMNS * len(array):
        unsupported(f"np.unique along an axis, of no or more than {_MOST_COLUMNS} columns,", array)
    order = np.lexsort(tuple(array.reshape(len(array), -1).T[::-1]))
    return array[order], order


def _starts_of_runs(entries: Any, equal_nan: bool) -> Any:
    earlier, later = entries[:-1], entries[1:]
    differs = earlier != later
    if equal_nan and entries.dtype.kind in "fc":
        differs &= (earlier == earlier) | (later == later)
    return np.concatenate([full(min(len(entries), 1), True), differs.any(tuple(range(1, entries.ndim)))])


def _unique_as(function: Function, **options: bool) -> None:
    """One of the array API's, which give named tuples."""
    kind = type(function(np.zeros(1)))
    on_arrays_and_selections(function)(lambda x: kind(*unique(x, **options, equal_nan=False)))


_unique_as(np.unique_all, return_index=True, return_inverse=True, return_counts=True)
_unique_as(np.unique_counts, return_counts=True)
_unique_as(np.unique_inverse, return_inverse=True)
on_arrays_and_selections(np.unique_values)(lambda x: unique(x, equal_nan=False))


@on_arrays_and_selections(np.isin)
def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False, *, kind: Any = None
) -> Any:
    if isinstance(element, Selection):
        return element.with_values(isin(element.values, test_elements, invert=invert, kind=kind))
    wanted, entries, is_possible = lift(element), _vector(test_elements), True
    np.isin(np.zeros(1, wanted.dtype), np.zeros(1, entries.dtype), kind=kind)  # NumPy checks it.
    if isinstance(entries, Selection) and not entries.mask.size:
        entries = entries.values
    if isinstance(entries, Selection):  # One that is selected takes the place of the others.
        values, chosen = entries.values, entries.mask
        entries, is_possible = np.where(chosen, values, values[chosen.argmax()]), chosen.any()
    dtype = np.promote_types(wanted.dtype, entries.dtype)
    if dtype.kind == "f" and {wanted.dtype.kind, entries.dtype.kind} == {"i", "u"}:
        dtype, is_possible = np.dtype(np.uint64), is_possible & (wanted.astype(INT) >= 0)
    found: Any = wrap_value(search.is_in(*(cast(each, dtype).value() for each in (wanted, entries))))
    return ((found & is_possible) ^ bool(invert))[...]


def _set_of(array: Any, assume_unique: bool) -> Any:
    return _vector(array) if assume_unique else unique(array)


def _common(*arrays: Any) -> list[Any]:
    vectors = list(map(_vector, arrays))
    retrace_with(origins_of(vectors))
    return [each.astype(np.result_type(*(each.dtype for each in vectors))) for each in vectors]


@on_arrays_and_selections(np.intersect1d)
def intersect1d(ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False) -> Any:
    first, second = _common(ar1, ar2)
    if not return_indices:
        return (values := unique(first))[isin(values, second)]
    (values, places), (entries, order) = unique(first, True), _sorted(lift(second), with_order=True)
    others = values.with_values(np.append(order, 0)[np.searchsorted(entries, values.values)])
    is_shared = isin(values, second)
    return tuple(each[is_shared] for each in (values, places, others))


@on_arrays_and_selections(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    return (values := _set_of(ar1, assume_unique))[isin(values, ar2, invert=True)]


@on_arrays_and_selections(np.setxor1d)
def setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    both = _common(ar1, ar2)
    return sort(concatenate([setdiff1d(*pair, assume_unique) for pair in (both, both[::-1])]))


@on_arrays_and_selections(np.union1d)
def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(np.concatenate(_common(ar1, ar2)))
