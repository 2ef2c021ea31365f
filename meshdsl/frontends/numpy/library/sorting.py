"""`sort` and `argsort`. Both are stable, which every `kind` allows."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from meshdsl.frontends.numpy.arrays import Traced, lift, wrap_value
from meshdsl.frontends.numpy.dispatch import implements
from meshdsl.frontends.numpy.library.elementwise import strides_for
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
    """A stable sort by each key in turn, so that the last counts most."""
    first, *others = map(lift, keys)
    order = argsort(first, axis)
    for key in others:
        order = np.take_along_axis(order, np.take_along_axis(key, order, axis).argsort(axis), axis)
    return order
