"""Reductions and scans by ufuncs, `argmax` and `argmin`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from meshdsl.frontends.numpy.arrays import Traced, cast, lift, wrap_value
from meshdsl.frontends.numpy.dispatch import Function, implements, unsupported, write_out
from meshdsl.frontends.numpy.library.elementwise import require
from meshdsl.frontends.numpy.library.shapes import normalize_axes
from meshdsl.frontends.numpy.library.ufuncs import formula_for, op_of
from meshdsl.scalar.expressions import Scalar, binary, compare, select
from meshdsl.tensor.dtypes import DType, widened
from meshdsl.tensor.facts import proves
from meshdsl.tensor.ir import AssertOp, Shape
from meshdsl.tensor.ops import reduction
from meshdsl.tensor.ops.number import Number
from meshdsl.tensor.ops.policy import NUMPY
from meshdsl.tensor.ops.scalars import compare_floats, identity, parts
from meshdsl.tensor.ops.scan import associative, scan_in_place
from meshdsl.tensor.sizes import is_dynamic, length_of

_LARGEST, _SMALLEST = (np.maximum, np.fmax), (np.minimum, np.fmin)
_ASSOCIATIVE = (np.logaddexp, np.logaddexp2, np.hypot)
"""Besides those that are one op of MLIR, which the planner knows."""


def identity_of(ufunc: np.ufunc, dtype: DType) -> Any:
    if ufunc not in _LARGEST + _SMALLEST:
        return np.array(ufunc.identity).astype(dtype)
    if dtype.kind == "c":
        unsupported("an extremum of complex numbers")
    return identity(ufunc.__name__, dtype)


def keep_dims(result: Any, shape: Shape, axes: Sequence[int], keepdims: bool) -> Any:
    return (
        result.reshape([1 if dim in axes else size for dim, size in enumerate(shape)]) if keepdims else result
    )


def _unless_scalar(axis: Any, array: Traced) -> Any:
    """NumPy lets a scalar pass for a vector."""
    return None if not array.shape and axis in (0, -1) else axis


def _require_elements(array: Traced, axes: Sequence[int]) -> None:
    for size in filter(is_dynamic, (array.shape[dim] for dim in axes)):
        if not proves(has_some := compare("sgt", length_of(size), 0)):
            AssertOp(has_some, "an empty slice has no extremum")


def _total_type(ufunc: np.ufunc, array: Traced, dtype: Any, out: Any) -> Any:
    return ufunc.reduce(np.ones(1, array.dtype), dtype=out[0].dtype if out and dtype is None else dtype).dtype


def _combiner(ufunc: np.ufunc, array: Traced, dtype: Any, out: Any) -> tuple[str, DType]:
    dtype = _total_type(ufunc, array, dtype, out)
    if not (name := op_of(ufunc, dtype)) or (ufunc.identity is None and ufunc not in _LARGEST + _SMALLEST):
        unsupported(f"a reduction of {dtype} by np.{ufunc.__name__}", array)
    return name, dtype


def _combined(name: str, so_far: Scalar, term: Scalar) -> Scalar:
    """Floats are multiplied in order. In another, a partial product could overflow where NumPy's doesn't.

    The test for NaN changes no result, but keeps the planner and the compiler from seeing a reduction.
    """
    result = binary(name, so_far, term)
    if name not in ("arith.mulf", "complex.mul"):
        return result
    tested = [so_far] * 2 if name == "arith.mulf" else parts(so_far)
    is_lost = binary("arith.andi", *(compare_floats("uno", each, each) for each in tested))
    return select(is_lost, so_far, result)


@implements(np.ufunc.reduce)
def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    array = lift(array)
    axes, (name, dtype) = (
        normalize_axes(_unless_scalar(axis, array), array.ndim),
        _combiner(ufunc, array, dtype, out),
    )
    is_empty = any(not array.shape[dim] for dim in axes)
    if ufunc.identity is None and initial is None and (is_empty or where is not True):
        raise ValueError("a reduction that may have no elements needs initial=")
    if ufunc.identity is None and initial is None:
        _require_elements(array, axes)
    wide = widened(dtype)
    terms, neutral = cast(cast(array, dtype), wide), cast(identity_of(ufunc, wide), wide)
    if where is not True:
        terms = np.where(np.broadcast_to(lift(where), array.shape), terms, neutral)
    start = (neutral if initial is None else cast(initial, wide)).element(())
    reducer = reduction.Reducer(lambda totals, new: [_combined(name, *totals, *new)], [start], [wide])
    (total,) = reduction.reduce([terms.value()], reducer, axes)
    result = keep_dims(cast(wrap_value(total), dtype), array.shape, axes, keepdims)
    return write_out(out[0], result) if out else result


@implements(np.ufunc.accumulate)
def accumulate(ufunc: np.ufunc, array: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Any:
    array = lift(array)
    dim, dtype = normalize_axis_index(axis, array.ndim), _total_type(ufunc, array, dtype, out)
    if not (formula := formula_for(ufunc, dtype)):
        unsupported(f"a scan of {dtype} by np.{ufunc.__name__}", array)

    def combine(totals: Sequence[Scalar], terms: Sequence[Scalar]) -> list[Scalar]:
        if name := op_of(ufunc, dtype):
            return [binary(name, *totals, *terms)]
        return [formula(*(Number(each, dtype, NUMPY) for each in (*totals, *terms))).scalar]

    update = associative(combine) if ufunc in _ASSOCIATIVE else combine
    (value,) = scan_in_place([cast(array, dtype).value()], dim, update)
    return write_out(out[0], wrap_value(value)) if out else wrap_value(value)


def _arg_extremum(ufunc: np.ufunc, a: Traced, axis: int | None = None, *, keepdims: bool = False) -> Any:
    axis = _unless_scalar(axis, a)
    array, dim = (a.ravel(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
    if array.dtype.kind == "c":
        unsupported("the position of an extremum of complex numbers", a)
    if not array.shape[dim]:
        raise ValueError("an empty sequence has no extremum")
    _require_elements(array, [dim])
    position, _ = reduction.arg_extremum(array.value(), dim, ufunc.__name__)
    return keep_dims(wrap_value(position), a.shape, normalize_axes(axis, a.ndim), keepdims)


def _nan_arg_extremum(ufunc: np.ufunc, a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    require((a == a).any(axis).all(), "a slice that is all NaN has no extremum")
    return _arg_extremum(
        ufunc, _without_nan(a, np.inf if ufunc is np.minimum else -np.inf), axis, keepdims=keepdims
    )


def _sum_like(ufunc: np.ufunc, nan: int | None = None) -> Function:
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        *,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        return reduce(ufunc, _without_nan(a, nan), axis, dtype, None, keepdims, initial, where)

    return total


def _max_like(ufunc: np.ufunc) -> Function:
    def choice(
        a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Any:
        return reduce(ufunc, a, axis, None, None, keepdims, initial, where)

    return choice


def _cumsum_like(ufunc: np.ufunc, nan: int | None = None) -> Function:
    def totals(a: Any, axis: int | None = None, dtype: Any = None, *, include_initial: bool = False) -> Any:
        axis = _unless_scalar(axis, a)
        array, dim = _without_nan(a.ravel() if axis is None else a, nan), axis or 0
        result = accumulate(ufunc, array, dim, dtype)
        widths = [(int(each == dim % array.ndim), 0) for each in range(array.ndim)]
        return np.pad(result, widths, constant_values=ufunc.identity) if include_initial else result

    return totals


def _without_nan(a: Any, replacement: float | None) -> Any:
    return a if replacement is None or a.dtype.kind not in "fc" else np.where(a != a, replacement, a)


implements(np.sum)(_sum_like(np.add))
implements(np.prod)(_sum_like(np.multiply))
implements(np.nansum)(_sum_like(np.add, nan=0))
implements(np.nanprod)(_sum_like(np.multiply, nan=1))
implements(np.max, np.amax)(_max_like(np.maximum))
implements(np.min, np.amin)(_max_like(np.minimum))
implements(np.nanmax)(_max_like(np.fmax))
implements(np.nanmin)(_max_like(np.fmin))
implements(np.any)(_max_like(np.logical_or))
implements(np.all)(_max_like(np.logical_and))
implements(np.cumsum, getattr(np, "cumulative_sum", np.cumsum))(_cumsum_like(np.add))
implements(np.cumprod, getattr(np, "cumulative_prod", np.cumprod))(_cumsum_like(np.multiply))
implements(np.nancumsum)(_cumsum_like(np.add, nan=0))
implements(np.nancumprod)(_cumsum_like(np.multiply, nan=1))
implements(np.argmax)(partial(_arg_extremum, np.maximum))
implements(np.argmin)(partial(_arg_extremum, np.minimum))
implements(np.nanargmax)(partial(_nan_arg_extremum, np.maximum))
implements(np.nanargmin)(partial(_nan_arg_extremum, np.minimum))
