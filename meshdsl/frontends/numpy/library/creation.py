"""Functions that make arrays. Their elements follow from their indices, so each rank computes its own."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from meshdsl.frontends.numpy import layouts
from meshdsl.frontends.numpy.arrays import Traced, cast, common_type, generated, lift, wrap_value
from meshdsl.frontends.numpy.dispatch import (
    Function,
    TracedBase,
    implements,
    is_traced,
    origins_of,
    unsupported,
)
from meshdsl.frontends.numpy.library.elementwise import fitted, require, strides_for
from meshdsl.frontends.numpy.library.shapes import checked_shape, shape_only
from meshdsl.frontends.numpy.library.subscripts import as_size
from meshdsl.frontends.numpy.sites import sites_in
from meshdsl.tensor.dtypes import FLOAT, INT, DType
from meshdsl.tensor.ir import EmptyOp, Shape
from meshdsl.tensor.ops.movement import flat_index
from meshdsl.tensor.ops.scalars import from_index

CREATORS: list[Function] = []
"""They need stand-ins while tracing, since NumPy dispatches only calls that have a traced operand."""


def _creates(*functions: Function) -> Callable[[Function], Function]:
    CREATORS.extend(functions)
    return implements(*functions)


def flat_iota(shape: Shape) -> Any:
    """Each element is its index in row-major order."""
    return generated(shape, INT, lambda at: from_index(flat_index(at, shape)))


def _new(array: Any, order: str | None = "C") -> Any:
    return wrap_value(array.value(), "array", strides_for(array, order))


@_creates(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Any:
    dtype = lift(fill_value).dtype if dtype is None else np.dtype(dtype)
    return _new(fitted(fill_value, checked_shape(shape), dtype), order)


@_creates(np.empty)
def empty(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Any:
    return _new(wrap_value(EmptyOp(checked_shape(shape), np.dtype(dtype))), order)


def ndarray(
    shape: Any, dtype: Any = None, buffer: Any = None, offset: int = 0, strides: Any = None, order: Any = None
) -> Any:
    if buffer is not None or strides is not None:
        unsupported("np.ndarray with a buffer or strides", buffer)
    return empty(shape, dtype, order or "C")


def converted(thing: Any, scalar_type: type) -> Any:
    """A call such as `np.float32(x)`, which gives a scalar or an array."""
    result = cast(thing, scalar_type)
    return result if result.shape else wrap_value(result.value())


def _filled(number: int) -> Function:
    return lambda shape, dtype=None, order="C", *, device=None: full(shape, number, np.dtype(dtype), order)


def _like(make: Function) -> Function:
    def make_like(
        a: Any,
        dtype: Any = None,
        order: str = "K",
        subok: bool = True,
        shape: Any = None,
        *,
        device: Any = None,
    ) -> Any:
        model = a if isinstance(a, np.ndarray) else lift(a)
        result = make(model.shape if shape is None else shape, model.dtype if dtype is None else dtype)
        if shape is None and isinstance(a, Traced):
            result.element_strides = strides_for(a, order)
        return result

    return make_like


_creates(np.zeros)(_filled(0))
_creates(np.ones)(_filled(1))
_creates(np.zeros_like)(_like(_filled(0)))
_creates(np.ones_like)(_like(_filled(1)))
_creates(np.empty_like)(_like(empty))
_creates(np.full_like)(
    lambda a, fill_value, *args, **kwargs: _like(lambda shape, dtype: full(shape, fill_value, dtype))(
        a, *args, **kwargs
    )
)


@_creates(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    ndmin: int = 0,
    subok: bool = False,
) -> Any:
    if not is_traced(object):
        plain = np.array(object, dtype, copy=copy, order=order, ndmin=ndmin, subok=subok)
        shares = isinstance(object, np.ndarray) and np.may_share_memory(plain, object)
        return plain if shares or plain.dtype.kind not in "biufc" else _new(lift(plain), order)
    selection = object.as_selection() if isinstance(object, TracedBase) else None
    if selection is not None and selection.ndim >= ndmin:
        return selection.astype(dtype or selection.dtype, copy=bool(copy))
    source = lift(object)
    result = cast(source, source.dtype if dtype is None else dtype)
    in_order = order in ("K", "A", None) or layouts.reshaped(
        source.shape, source.element_strides, (source.size,)
    ) == (1,)
    if copy or result.kind != "array" or not in_order or (order == "F" and source.ndim > 1):
        result = _new(np.copy(result), order)
    return result[(*[None] * (ndmin - result.ndim), ...)] if ndmin > result.ndim else result


_creates(np.asarray, np.asanyarray)(
    lambda a, dtype=None, order=None, *, copy=None, device=None: array(a, dtype, copy=copy, order=order)
)
_creates(np.ascontiguousarray)(lambda a, dtype=None: array(a, dtype, copy=None, order="C", ndmin=1))
_creates(np.asfortranarray)(lambda a, dtype=None: array(a, dtype, copy=None, order="F", ndmin=1))
_creates(np.from_dlpack)(lambda x, *, copy=None, device=None: array(x, copy=copy))


@_creates(np.arange)
def arange(
    start: Any = 0, stop: Any = None, step: Any = None, dtype: Any = None, *, device: Any = None
) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    step = 1 if step is None else step
    if type(step) is int and step == 1 and (moving := _moving_range(start, stop)) is not None:
        return _new(moving if dtype is None else cast(moving, dtype))
    if is_traced((start, stop, step)):
        start, stop, step = (np.asarray(each)[()] for each in (start, stop, step))
    dtype = np.result_type(INT, start, stop, step) if dtype is None else np.dtype(dtype)
    whole = all(isinstance(each, int | np.integer) for each in (start, stop, step))
    count = len(range(start, stop, step)) if whole else max(math.ceil((stop - start) / step), 0)
    # NumPy steps by the difference of the first two elements.
    first, second = np.array([start, start + step if count > 1 else start]).astype(dtype)
    at, wide = flat_iota((count,)), np.promote_types(dtype, np.float32) if dtype.kind == "f" else dtype
    points = cast(cast(at, wide) * np.subtract(second, first, dtype=wide) + first, dtype)
    if dtype.kind in "fc" and (first + (second - first) != second or (first == 0 and np.signbit(first.real))):
        points = np.select([at == 0, at == 1], [first, second], points)
    return _new(points)


def _moving_range(start: Any, stop: Any) -> Any:
    """`np.arange` between integers that a loop's index decides."""
    if not sites_in(origins_of((start, stop))) or common_type(start, stop) != INT:
        return None
    return flat_iota((as_size(stop - start, may_be_negative=True),)) + start


@_creates(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    inexact, gaps = common_type(start, stop, 0.0), operator.index(num) - bool(endpoint)
    first, last = np.broadcast_arrays(cast(start, inexact), cast(stop, inexact))
    at = flat_iota(shape_only([num]).shape)[(..., *[None] * first.ndim)]
    span, counts = last - first, cast(at, inexact)
    step = span / (gaps if gaps > 0 else math.nan)
    if gaps <= 0:
        points = counts * span + first
    elif is_traced((start, stop)) or _vanishes(start, stop, gaps, inexact):
        points = np.where((step == 0).any(), counts / gaps * span, counts * step) + first
    else:
        points = counts * step + first
    points = np.where(at == gaps, last, points) if endpoint and num > 1 else points
    if dtype is not None:
        points = cast(np.floor(points) if np.dtype(dtype).kind in "iu" else points, dtype)
    result = _new(np.moveaxis(points, 0, axis))
    return (result, step) if retstep else result


def _vanishes(start: Any, stop: Any, gaps: int, dtype: DType) -> bool:
    """Whether a step underflows, in which case NumPy scales by the whole span instead."""
    return bool(np.any(np.subtract(stop, start, dtype=dtype) / gaps == 0))


@_creates(np.logspace)
def logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: float = 10.0, dtype: Any = None
) -> Any:
    powers = base ** linspace(start, stop, num, endpoint)
    return powers if dtype is None else cast(powers, dtype)


@implements(np.geomspace)
def geomspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    first, last = np.broadcast_arrays(
        *(cast(each, common_type(start, stop, FLOAT.type())) for each in (start, stop))
    )
    require(((first != 0) & (last != 0)).all(), "a geometric sequence can't include zero")
    sign = np.sign(first)
    points = logspace(np.log10(first / sign), np.log10(last / sign), num, endpoint) * sign
    points[:1] = first
    if endpoint and num > 1:
        points[-1] = last
    return points


def from_diagonal(rows: int, columns: int | None = None) -> Any:
    """How far right of the diagonal each element is."""
    shape = shape_only([rows, rows if columns is None else columns]).shape
    return generated(shape, INT, lambda at: from_index(at[1] - at[0]))


_creates(np.eye)(lambda N, M=None, k=0, dtype=FLOAT, *, device=None: cast(from_diagonal(N, M) == k, dtype))
_creates(np.identity)(lambda n, dtype=FLOAT: cast(from_diagonal(n, n) == 0, dtype))
_creates(np.tri)(lambda N, M=None, k=0, dtype=FLOAT: cast(from_diagonal(N, M) <= k, dtype))
implements(np.tril)(lambda m, k=0: np.where(from_diagonal(*(m.shape * 2)[-2:]) <= k, m, m.dtype.type(0)))
implements(np.triu)(lambda m, k=0: np.where(from_diagonal(*(m.shape * 2)[-2:]) >= k, m, m.dtype.type(0)))


@implements(np.diag)
def diag(v: Any, k: int = 0) -> Any:
    if v.ndim != 1:
        return v.diagonal(k) if v.ndim == 2 else np.diag(shape_only(v.shape))
    columns = np.pad(v, (max(k, 0), max(-k, 0)))
    return np.where(from_diagonal(len(columns), None) == k, columns, v.dtype.type(0))


implements(np.diagflat)(lambda v, k=0: diag(v.ravel(), k))
implements(np.diag_indices_from)(lambda arr: np.diag_indices_from(shape_only(arr.shape)))
implements(np.tril_indices_from)(lambda arr, k=0: np.tril_indices_from(shape_only(arr.shape), k))
implements(np.triu_indices_from)(lambda arr, k=0: np.triu_indices_from(shape_only(arr.shape), k))


@implements(np.fill_diagonal)
def fill_diagonal(a: Traced, val: Any) -> None:
    if a.ndim != 2 or lift(val).size not in (1, min(a.shape)):
        unsupported("np.fill_diagonal, but for a matrix and a scalar or a whole diagonal,", a, val)
    places = arange(min(a.shape))
    a[places, places] = lift(val).ravel() if lift(val).shape else val


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: Any = "xy") -> Any:
    vectors = [lift(each).ravel() for each in xi]
    models = np.meshgrid(
        *(shape_only(each.shape) for each in vectors), copy=False, sparse=True, indexing=indexing
    )
    grids = [each.reshape(model.shape) for each, model in zip(vectors, models, strict=True)]
    return tuple(_new(each) if copy else each for each in (grids if sparse else np.broadcast_arrays(*grids)))


@_creates(np.indices)
def indices(dimensions: Any, dtype: Any = INT, sparse: bool = False) -> Any:
    grids = meshgrid(*(arange(each, dtype=dtype) for each in dimensions), sparse=sparse, indexing="ij")
    return grids if sparse else _stacked(grids)


@_creates(np.fromfunction)
def fromfunction(function: Function, shape: Any, *, dtype: Any = FLOAT, **kwargs: Any) -> Any:
    return function(*meshgrid(*(arange(each, dtype=dtype) for each in shape), indexing="ij"), **kwargs)


def grid(key: Any, sparse: bool) -> Any:
    """`np.mgrid[key]` or `np.ogrid[key]`."""
    if not isinstance(key, tuple):
        return _ticks(key) if isinstance(key.step, complex) else arange(key.start or 0, key.stop, key.step)
    vectors = list(map(_ticks, key))
    grids = meshgrid(*(cast(each, common_type(*vectors)) for each in vectors), sparse=sparse, indexing="ij")
    return grids if sparse else _stacked(grids)


def _ticks(span: slice) -> Any:
    """Multiples of the step, which round otherwise than `arange` and `linspace` do."""
    start, step = span.start or 0, 1 if span.step is None else span.step
    if isinstance(step, complex):
        count = int(abs(step))
        step = (span.stop - start) / (count - 1) if count != 1 else 1.0
    else:
        count = max(math.ceil((span.stop - start) / step), 0)
    return _new(cast(flat_iota((count,)), common_type(0, start, span.stop, step)) * step + start)


def _stacked(grids: Any) -> Any:
    """As one expression, so that each grid is still computed where it is read."""
    which = flat_iota((len(grids),))[(..., *[None] * len(grids))]
    return np.select([which == at for at in range(len(grids))], grids, grids[0])


@implements(np.ix_)
def ix_(*args: Any) -> Any:
    if any(lift(each).dtype.kind == "b" for each in args):
        unsupported("np.ix_ of a mask", args)
    return meshgrid(*args, sparse=True, indexing="ij")
