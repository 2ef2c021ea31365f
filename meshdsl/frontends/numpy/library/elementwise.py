"""Elementwise functions that are no ufuncs, and conversions."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from meshdsl.frontends.numpy import layouts
from meshdsl.frontends.numpy.arrays import (
    Traced,
    cast,
    common_type,
    from_elements,
    lift,
    mapped,
    with_static_shape,
    wrap_value,
)
from meshdsl.frontends.numpy.dispatch import implements, unsupported
from meshdsl.scalar.expressions import apply, as_integer, select
from meshdsl.tensor.builder import generate
from meshdsl.tensor.dtypes import BOOL, DType, element_type, real_type
from meshdsl.tensor.elements import read, reads_arrays, variables
from meshdsl.tensor.ir import AssertOp, GenerateOp, Value
from meshdsl.tensor.ops.number import Number, ScalarFormula, complex_number
from meshdsl.tensor.ops.policy import NUMPY, Policy
from meshdsl.tensor.ops.scalars import checked, parts
from meshdsl.tensor.sizes import broadcast_shapes


def applied(function: ScalarFormula, arrays: Sequence[Traced], policy: Policy = NUMPY) -> Any:
    """An op of the library on the arrays' elements, with broadcasting."""
    shape = broadcast_shapes(*(each.shape for each in arrays))
    result = function(*(Number(each.broadcast_element(shape), each.dtype, policy) for each in arrays))
    return from_elements(shape, result.dtype, result.scalar, arrays)


def complex_of(real: Any, imaginary: Any) -> Any:
    return applied(complex_number, [real, imaginary])


def required(array: Any, condition: Any, message: str) -> Any:
    """The array, which stops a run that reads it unless the condition holds."""
    return mapped(array.dtype, lambda element, holds: checked(element, holds, message), array, condition)


def require(condition: Any, message: str) -> None:
    """Stops a run unless the condition holds, whether or not any result depends on it."""
    if not as_integer(holds := lift(condition).element(())):
        AssertOp(holds, message)


def strides_for(array: Traced, order: str | None) -> tuple[int, ...]:
    """Those of a copy in this order."""
    if order in ("K", "A", None):
        return layouts.like(array.shape, [(array.shape, array.element_strides)])
    return layouts.in_order(array.shape, range(array.ndim)[:: -1 if order == "F" else 1])


@implements(np.copy)
def copy(a: Any, order: str | None = "K", subok: bool = False) -> Any:
    array = lift(a)
    value = array.value()
    # Read late, a part would keep the old contents of its whole array alive.
    if array.locate and isinstance(value, GenerateOp):
        value.inline &= not reads_arrays(value.expression)
    return wrap_value(value, "array" if array.kind == "array" else "scalar", strides_for(array, order))


@implements(np.astype)
def astype(
    x: Any, dtype: Any, order: Any = "K", casting: Any = "unsafe", *, copy: bool = True, device: Any = None
) -> Any:
    array = lift(x)
    if not np.can_cast(array.dtype, dtype, casting):
        raise TypeError(f"{array.dtype} can't be cast to {np.dtype(dtype)} by the rule {casting!r}")
    if not copy and array.dtype == dtype and array.kind != "python":
        return array
    result = cast(array, dtype)
    return (
        wrap_value(result.value(), "array")
        if array.kind == "array" and not array.shape
        else np.copy(result, order)
    )


@implements(np.ndarray.view)
def view(array: Traced, dtype: Any) -> Any:
    if dtype is None or array.dtype == dtype:
        return array[...]
    if np.dtype(dtype).itemsize != array.itemsize or not {np.dtype(dtype).kind, array.dtype.kind} <= set(
        "iuf"
    ):
        unsupported(f"a view of {array.dtype} as {np.dtype(dtype)}", array)

    def reinterpreted(value: Value, to: DType) -> Value:
        element = read(value, variables(len(value.shape)))
        same = element.type == element_type(to)
        return generate(
            value.shape, to, element if same else apply("arith.bitcast", [element], element_type(to))
        )

    result = array.lens(
        lambda value: reinterpreted(value, np.dtype(dtype)),
        lambda value: reinterpreted(value, array.dtype),
        array.element_strides,
    )
    return result if array.kind == "array" else result[()]


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target = lift(dst)
    if not np.can_cast(common_type(dst, src), target.dtype, casting):
        raise TypeError(f"{lift(src).dtype} can't be cast to {target.dtype} by the rule {casting!r}")
    target.check_writable()
    source = fitted(src, target.shape, target.dtype)
    target.overwrite((source if where is True else np.where(where, source, target)).value())


def fitted(thing: Any, shape: tuple[int, ...], dtype: DType) -> Any:
    """What is assigned to an array of this shape and type."""
    source = cast(thing, dtype)
    while source.ndim > len(shape) and source.shape[0] == 1:
        source = source[0]
    return source if source.shape == shape else np.broadcast_to(source, shape)


@implements(np.where)
def where(condition: Any, x: Any = None, y: Any = None, /) -> Any:
    if x is None and y is None:
        return np.nonzero(condition)
    if x is None or y is None:
        raise ValueError("it takes both x and y, or neither")
    dtype = common_type(x, y)
    # Unlike a ufunc, it lets a Python integer wrap around.
    sides = [cast(np.asarray(each) if type(each) is int else each, dtype) for each in (x, y)]
    return mapped(dtype, select, cast(condition, BOOL), *sides)


@implements(np.putmask)
def putmask(a: Any, mask: Any, values: Any) -> None:
    if lift(values).size != 1 and lift(values).shape != a.shape:
        unsupported("np.putmask with values that repeat", a, mask, values)
    copyto(a, values, "unsafe", lift(mask).reshape(a.shape))


@implements(np.select)
def select_first(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    result = cast(default, common_type(*choicelist, default))
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        result = where(condition, choice, result)
    return result


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Any:
    array = lift(x)
    is_one = not isinstance(condlist, list | tuple) and lift(condlist).ndim == array.ndim <= 1
    masks = [cast(each, BOOL) for each in ([condlist] if is_one else condlist)]
    if len(funclist) == len(masks) + 1:
        masks.append(~reduce(np.logical_or, masks))
    result = np.zeros_like(array)
    for mask, piece in zip(masks, funclist, strict=True):
        result[mask] = piece(array[mask], *args, **kw) if callable(piece) else piece
    return result


@implements(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    result, bounds = lift(a), (min if a_min is None else a_min, max if a_max is None else a_max)
    limits = np.iinfo(result.dtype) if result.dtype.kind in "iu" else None
    for ufunc, bound in zip((np.maximum, np.minimum), bounds, strict=True):
        is_idle = (
            limits
            and type(bound) is int
            and (bound < limits.min if ufunc is np.maximum else bound > limits.max)
        )
        if bound is not None and not is_idle:
            result = ufunc(result, bound)
    return copy(result)


@implements(np.round, np.around)
def rounded(a: Any, decimals: int = 0) -> Any:
    array, scale = lift(a), 10.0 ** abs(decimals)
    if array.dtype.kind == "c":
        return complex_of(rounded(array.real, decimals), rounded(array.imag, decimals))
    if array.dtype.kind == "b" and decimals:
        raise TypeError("booleans have no decimals")
    if array.dtype.kind == "b":
        return np.rint(array)
    if array.dtype.kind in "iu":
        return copy(array) if decimals >= 0 else cast(np.rint(array / scale) * scale, array.dtype)
    return np.rint(array * scale) / scale if decimals >= 0 else np.rint(array / scale) * scale


def _part(array: Traced, name: str) -> Any:
    dtype = real_type(array.dtype)

    def taken(value: Value) -> Value:
        return generate(value.shape, dtype, parts(read(value, variables(array.ndim)))[name == "im"])

    def joined(value: Value) -> Value:
        both = (wrap_value(value), array.imag) if name == "re" else (array.real, wrap_value(value))
        whole: Traced = complex_of(*both)
        return whole.value()

    return (
        array.lens(taken, joined, array.element_strides)
        if array.kind == "array"
        else wrap_value(taken(array.value()))
    )


@implements(np.real)
def real(val: Traced) -> Any:
    return _part(val, "re") if val.dtype.kind == "c" else val


@implements(np.imag)
def imag(val: Traced) -> Any:
    return _part(val, "im") if val.dtype.kind == "c" else np.zeros_like(val)


@implements(np.angle)
def angle(z: Any, deg: bool = False) -> Any:
    return np.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real) * (180 / math.pi if deg else 1)


@implements(np.sinc)
def sinc(x: Any) -> Any:
    return where(x == 0, 1, np.sin(math.pi * x) / (math.pi * x))


@implements(np.nan_to_num)
def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    result = x
    if x.dtype.kind == "c":
        result = complex_of(*(nan_to_num(each, True, nan, posinf, neginf) for each in (x.real, x.imag)))
    elif x.dtype.kind == "f":
        top = np.finfo(x.dtype).max
        choices = [nan, top if posinf is None else posinf, -top if neginf is None else neginf]
        result = select_first(
            [x != x, x == math.inf, x == -math.inf], [cast(each, x.dtype) for each in choices], x
        )
    if not copy:
        x[...] = result
    return np.copy(result) if copy else x


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = lift(a), lift(b)
    b = b if b.dtype.kind in "fc" else b * 1.0
    close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a, b = lift(a1), lift(a2)
    if a.shape != b.shape:
        a, b = with_static_shape(a), with_static_shape(b)
    return a.shape == b.shape and ((a == b) | ((a != a) & (b != b)) if equal_nan else a == b).all()


@implements(np.ndarray.item)
def item(array: Traced, *place: Any) -> Any:
    """A Python number, which has 64 bits in each part."""
    if not place and array.size != 1:
        raise ValueError("only an array of one element is a number")
    key = place[0] if len(place) == 1 else place or 0
    number = array[key] if isinstance(key, tuple) else array.ravel()[key]
    if number.dtype == np.uint64:
        require(number < 2**63, "a Python integer outgrows 64 bits here. Convert it with .astype(float)")
    return wrap_value(cast(number, type(number.dtype.type(0).item())).value(), "python")


implements(np.allclose)(lambda a, b, *args, **kwargs: isclose(a, b, *args, **kwargs).all())
implements(np.isreal)(lambda x: imag(x) == 0)
implements(np.iscomplex)(lambda x: imag(x) != 0)
implements(np.isposinf)(lambda x: np.isinf(x) & (x > 0))
implements(np.isneginf)(lambda x: np.isinf(x) & (x < 0))
implements(np.fix)(lambda x: np.trunc(x))
implements(np.iscomplexobj)(lambda x: x.dtype.kind == "c")
implements(np.isrealobj)(lambda x: x.dtype.kind != "c")
implements(np.result_type)(
    lambda *things: np.result_type(
        *(
            each
            if not isinstance(each, Traced)
            else each.dtype.type(0).item()
            if each.kind == "python"
            else each.dtype
            for each in things
        )
    )
)
implements(np.can_cast)(lambda from_, to, casting="safe": np.can_cast(from_.dtype, to, casting))
