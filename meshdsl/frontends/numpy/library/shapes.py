"""Functions that give views: reshapes, transpositions, broadcasts, splits and sliding windows."""

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from meshdsl.frontends.numpy import layouts
from meshdsl.frontends.numpy.arrays import Traced, as_number, broadcast_indices, lift
from meshdsl.frontends.numpy.dispatch import Function, implements, unsupported
from meshdsl.frontends.numpy.library.subscripts import as_size
from meshdsl.scalar.expressions import Scalar
from meshdsl.tensor.ir import Indices, Shape
from meshdsl.tensor.ops import movement
from meshdsl.tensor.sizes import broadcast_shapes, capacities, fits, is_dynamic

_SHARED = "a view whose elements overlap. Update a copy"


def shape_only(shape: Sequence[int]) -> Any:
    """An array that takes no memory, for NumPy to check arguments and work out shapes with."""
    return np.broadcast_to(False, tuple(shape))


def as_shape(shape: Any) -> Shape:
    return tuple(map(operator.index, shape)) if np.iterable(shape) else (operator.index(shape),)


def checked_shape(shape: Any) -> Shape:
    """One that an array can have. It may have dynamic sizes."""
    sizes = [
        size if is_dynamic(size) else as_size(size) for size in (shape if np.iterable(shape) else [shape])
    ]
    shape_only(capacities(sizes))
    return tuple(sizes)


def normalize_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)


def _unchanged(array: Traced) -> Any:
    """A new view, as in NumPy: a loop tells by identity whether its state is updated in place."""
    return array[...] if array.kind == "array" else array


@implements(np.transpose)
def transpose(a: Traced, axes: Any = None) -> Any:
    shape_only(capacities(a.shape)).transpose(axes)
    order = tuple(range(a.ndim))[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    if order == tuple(range(a.ndim)):
        return _unchanged(a)
    return a.index_view(
        [a.shape[dim] for dim in order],
        [a.element_strides[dim] for dim in order],
        lambda at: [at[order.index(dim)] for dim in range(a.ndim)],
    )


def _permuting(function: Function) -> None:
    """Reads the permutation from what NumPy's own function does to an array with distinct strides."""

    def permute(a: Traced, *args: Any, **kwargs: Any) -> Any:
        marked = np.lib.stride_tricks.as_strided(np.empty(0, np.int8), (0,) * a.ndim, range(1, a.ndim + 1))
        return transpose(a, [step - 1 for step in function(marked, *args, **kwargs).strides])

    implements(function)(permute)


def _reshaping(function: Function) -> None:
    implements(function)(
        lambda a, *args, **kwargs: reshape(a, function(shape_only(a.shape), *args, **kwargs).shape)
    )


def _reshaping_each(function: Function) -> None:
    def reshape_each(*arys: Any) -> Any:
        results = tuple(reshape(array, function(shape_only(array.shape)).shape) for array in map(lift, arys))
        return results[0] if len(results) == 1 else results

    implements(function)(reshape_each)


_function: Function
for _function in (np.swapaxes, np.moveaxis, np.rollaxis, np.matrix_transpose, np.linalg.matrix_transpose):
    _permuting(_function)
for _function in (np.squeeze, np.expand_dims):
    _reshaping(_function)
for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    _reshaping_each(_function)


def _with_units(old: Shape, shape: Any) -> Shape | None:
    """The new shape, if the old one is dynamic and only gains or loses dimensions of 1."""
    if not any(map(is_dynamic, old)):
        return None
    long, sizes = movement.without_units(old), shape if np.iterable(shape) else [shape]
    new = checked_shape([long[0] if type(size) is int and size == -1 else size for size in sizes])
    return new if movement.without_units(new) == long else None


@implements(np.reshape)
def reshape(a: Traced, shape: Any, order: str = "C", *, copy: bool | None = None) -> Any:
    if dynamic := _with_units(a.shape, shape):
        long = iter(step for step, size in zip(a.element_strides, a.shape, strict=True) if size != 1)
        steps = [0 if size == 1 else next(long) for size in dynamic]
        return a.index_view(dynamic, steps, lambda at: movement.with_units(at, dynamic, a.shape))
    new = shape_only(a.shape).reshape(as_shape(shape)).shape
    if order == "F":
        return reshape(a.T, new[::-1], copy=copy).T
    if order != "C":
        unsupported(f"reshaping in the order {order!r}", a)
    strides = layouts.reshaped(a.shape, a.element_strides, new)
    if strides is None and copy is False:
        raise ValueError("this shape needs a copy")
    if strides is None or copy:
        return reshape(a.copy(), new)
    if new == a.shape:
        return _unchanged(a)
    if movement.without_units(new) == movement.without_units(a.shape):
        return a.index_view(new, strides, lambda at: movement.with_units(at, new, a.shape))
    return a.lens(partial(movement.reshape, shape=new), partial(movement.reshape, shape=a.shape), strides)


@implements(np.ravel)
def ravel(a: Traced, order: str = "C") -> Any:
    flat = reshape(a, -1, order)
    return flat if flat.element_strides == (1,) or not flat.size > 1 else flat.copy()


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Any:
    source = lift(array)
    new = checked_shape(shape)
    if not fits(source.shape, new):
        raise ValueError(f"an array of the shape {source.shape} can't be broadcast to {new}")
    own = [step * (extent != 1) for step, extent in zip(source.element_strides, source.shape, strict=True)]
    view = source.index_view(
        new, [0] * (len(new) - source.ndim) + own, lambda at: broadcast_indices(source.shape, new, at)
    )
    view.read_only = _SHARED
    return view


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> Any:
    arrays = list(map(lift, args))
    shape = broadcast_shapes(*(each.shape for each in arrays))
    return tuple(each if each.shape == shape else broadcast_to(each, shape) for each in arrays)


@implements(np.flip)
def flip(m: Traced, axis: Any = None) -> Any:
    axes = normalize_axes(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if dim in axes else 1) for dim in range(m.ndim))]


@implements(np.rot90)
def rot90(m: Traced, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Any:
    for _ in range(k % 4):
        m = np.swapaxes(flip(m, axes[1]), *axes)
    return m


@implements(np.diagonal)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    shape = shape_only(a.shape).diagonal(offset, axis1, axis2).shape
    last: Any = np.moveaxis(a, (axis1, axis2), (-2, -1))
    view = last.index_view(
        shape,
        (*last.element_strides[:-2], sum(last.element_strides[-2:])),
        lambda at: (*at[:-1], at[-1] + max(-offset, 0), at[-1] + max(offset, 0)),
    )
    view.read_only = "a diagonal, which NumPy makes read-only. Use np.fill_diagonal"
    return view


@implements(sliding_window_view)
def windows(x: Traced, window_shape: Any, axis: Any = None) -> Any:
    shape = sliding_window_view(shape_only(x.shape), window_shape, axis).shape
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)

    def locate(at: Indices) -> list[Scalar]:
        inner = list(zip(axes, at[x.ndim :], strict=True))
        return [sum((index for own, index in inner if own == dim), at[dim]) for dim in range(x.ndim)]

    view = x.index_view(shape, (*x.element_strides, *(x.element_strides[dim] for dim in axes)), locate)
    view.read_only = _SHARED
    return view


@implements(np.array_split)
def array_split(ary: Traced, indices_or_sections: Any, axis: int = 0) -> Any:
    dim, points = normalize_axis_index(axis, ary.ndim), indices_or_sections
    if not np.iterable(points):
        points = np.cumsum([len(each) for each in np.array_split(shape_only([ary.shape[dim]]), points)])[:-1]
    return [
        ary[(*[slice(None)] * dim, slice(*pair))] for pair in zip([0, *points], [*points, None], strict=True)
    ]


@implements(np.split)
def split(ary: Traced, indices_or_sections: Any, axis: int = 0) -> Any:
    np.split(shape_only(ary.shape), indices_or_sections, axis)
    return array_split(ary, indices_or_sections, axis)


implements(np.hsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, min(1, ary.ndim - 1)))
implements(np.vsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections))
implements(np.dsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 2))
implements(np.fliplr)(lambda m: flip(m, 1))
implements(np.flipud)(lambda m: flip(m, 0))
implements(np.linalg.diagonal)(lambda x, offset=0: diagonal(x, offset, -2, -1))
implements(np.shape)(lambda a: tuple(map(as_number, a.shape)))
implements(np.ndim)(lambda a: a.ndim)
implements(np.size)(
    lambda a, axis=None: as_number(math.prod(a.shape[dim] for dim in normalize_axes(axis, a.ndim)))
)
if hasattr(np, "unstack"):  # From NumPy 2.1.
    implements(np.unstack)(lambda x, axis=0: tuple(np.moveaxis(x, axis, 0)))
