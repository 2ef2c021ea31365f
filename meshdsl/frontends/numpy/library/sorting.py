"""Sorts and partitions. All are stable, which every `kind` allows."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from meshdsl.frontends.numpy.arrays import Traced, lift, wrap_value
from meshdsl.frontends.numpy.dispatch import Function, implements, is_traced
from meshdsl.frontends.numpy.library.elementwise import require, strides_for
from meshdsl.frontends.numpy.recording import retrace_with
from meshdsl.tensor.ops import sort as ops
from meshdsl.tensor.ops.creation import iota


def _rows(a: Traced, axis: int | None, **options: Any) -> tuple[Any, int]:
    """The array to sort, and along which dimension."""
    retrace_with(a.origins())
    np.sort(np.zeros(0), **options)  # NumPy checks them.
    array = a.ravel() if axis is None else a
    return array, normalize_axis_index(axis or 0, array.ndim)


@implements(np.sort)
def sort(a: Traced, axis: int | None = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Any:
    array, dim = _rows(a, axis, kind=kind, order=order, stable=stable)
    (values,) = ops.sort([array.value()], dim, ops.ascending(a.dtype))
    return wrap_value(values, strides=strides_for(array, "K"))


@implements(np.argsort)
def argsort(
    a: Traced, axis: int | None = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Any:
    array, dim = _rows(a if a.ndim else a.ravel(), axis, kind=kind, order=order, stable=stable)
    values, indices = ops.sort([array.value(), iota(array.shape, dim)], dim, ops.ascending(a.dtype))
    values.label = "sorted"
    return wrap_value(indices)


@implements(np.lexsort)
def lexsort(keys: Any, axis: int = -1) -> Any:
    """The last key counts most."""
    arrays = [_rows(lift(each), axis)[0] for each in keys][::-1]
    if len({each.shape for each in arrays}) != 1:
        raise ValueError("it needs one key or more, all of the same shape")
    dim = normalize_axis_index(axis, arrays[0].ndim)
    inputs = [*(each.value() for each in arrays), iota(arrays[0].shape, dim)]
    return wrap_value(ops.sort(inputs, dim, ops.ascending(*(each.dtype for each in arrays)))[-1])


def _partition(
    ordering: Function, a: Any, kth: Any, axis: int | None = -1, kind: str = "introselect", order: Any = None
) -> Any:
    """NumPy leaves the order on each side open, so a sort is a partition at every place."""
    np.partition(np.zeros(1), 0, kind=kind, order=order)  # type: ignore[call-overload]
    array, dim = _rows(lift(a), axis)
    places, length = kth if is_traced(kth) else np.asarray(kth), array.shape[dim]
    if places.dtype.kind not in "iu" or places.ndim > 1:
        raise ValueError("kth must be an integer, or a vector of them")
    is_inside = ((places >= -length) & (places < length)).all()
    if is_traced(kth):
        require(is_inside, "the kth of a partition is out of bounds")
    elif array.size and not is_inside:
        raise ValueError(f"kth is out of bounds for a length of {length}")
    return ordering(array, dim)


implements(np.partition)(partial(_partition, sort))
implements(np.argpartition)(partial(_partition, argsort))
