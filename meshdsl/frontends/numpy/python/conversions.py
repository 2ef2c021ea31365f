"""The built-in functions and those of `math` and `cmath`, on traced values. They give Python numbers."""

import cmath
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from meshdsl.frontends.numpy import integers
from meshdsl.frontends.numpy.arrays import Traced, cast, common_type, lift, wrap_value
from meshdsl.frontends.numpy.dispatch import Function, TracedBase, is_traced, record
from meshdsl.frontends.numpy.library.elementwise import applied, complex_of, where
from meshdsl.frontends.numpy.python.numbers import as_python, either, truth
from meshdsl.tensor.dtypes import FLOAT, INT, DType
from meshdsl.tensor.ops.elementwise import formula_of
from meshdsl.tensor.ops.policy import NUMPY_SCALARS

_COMPLEX = np.dtype(complex)
_LARGEST_INTEGER = 2**62


def _real(number: Any) -> Traced:
    if lift(number).dtype.kind == "c":
        raise TypeError("it takes a real number, not a complex one")
    return as_python(lift(number), FLOAT)


def _integer(rounding: Function, number: Traced) -> Traced:
    if number.dtype.kind in "biu":
        if number.dtype == np.uint64:
            integers.require(np.less(number, 2**63), integers.OVERFLOW)
        return as_python(number, INT)
    real = _real(number)
    integers.require(
        np.less(abs(real), _LARGEST_INTEGER), "this float is too large for an integer, or is NaN"
    )
    result = as_python(rounding(real), INT)
    result.value_range = range(-_LARGEST_INTEGER, _LARGEST_INTEGER)
    return result


def _round(number: Traced, ndigits: Any = None) -> Any:
    if ndigits is None:
        return _integer(np.rint, number)
    # Python rounds the decimal expansion of its own floats, which takes their values.
    return np.round(number, ndigits) if number.kind == "scalar" else round(number, ndigits)


def _complex(real: Any, imag: Any = 0.0) -> Any:
    if "c" in (lift(real).dtype.kind, lift(imag).dtype.kind):
        return as_python(cast(real, _COMPLEX) + cast(imag, _COMPLEX) * 1j, _COMPLEX)
    return as_python(complex_of(_real(real), _real(imag)), _COMPLEX)


def extremum(builtin: Function, items: Sequence[Any]) -> Any:
    """`min` or `max`. As in Python, a NaN counts only if it comes first."""

    def better(a: Any, b: Any) -> Any:
        if not is_traced([a, b]):
            return builtin(a, b)
        a, b = (each if each.kind != "array" else _only_element(each) for each in (lift(a), lift(b)))
        if common_type(a, b).kind == "f":  # In this form a running extremum is a reduction.
            ignored = math.inf if builtin is min else -math.inf
            b = wrap_value(where(b != b, ignored, b).value(), b.kind) if b.dtype.kind == "f" else b
        elif common_type(a, b).kind == "c":
            raise TypeError("complex numbers have no order")
        result = either((np.minimum if builtin is min else np.maximum)(a, b).value(), a, b)
        result.value_range = integers.monotonic_range(builtin, integers.range_of(a), integers.range_of(b))
        return result

    return record(builtin.__name__, reduce, better, items) if is_traced(items) else builtin(items)


def _only_element(array: Traced) -> Any:
    if array.size != 1:
        raise ValueError("it compares whole arrays. Use np.minimum or np.maximum")
    return array[(0,) * array.ndim]


def _extremum_call(builtin: Function, *args: Any, **kwargs: Any) -> Any:
    if kwargs or not args:
        return builtin(*args, **kwargs)
    if len(args) == 1 and type(array := args[0]) is Traced and array.ndim == 1:
        found: Any = (np.nanmin if builtin is min else np.nanmax)(array)
        return record(builtin.__name__, lambda: np.where(array[0] != array[0], array[0], found)[()])
    items = args if len(args) > 1 else list(args[0])
    return extremum(builtin, items) if all(not isinstance(x, tuple | list) for x in items) else builtin(items)


def _sum(array: Traced, start: Any = 0) -> Any:
    return start + array.sum(0, common_type(start, array))


def _quantifier(builtin: Function, iterable: Iterable[Any]) -> Any:
    """`any` or `all`. It takes items until a plain one decides."""
    if type(iterable) is Traced and iterable.ndim == 1:
        return truth(np.any(iterable) if builtin is any else np.all(iterable))
    undecided = []
    for answer in map(truth, iterable):
        if is_traced(answer):
            undecided.append(answer)
        elif answer == (builtin is any):
            return answer
    return reduce(lambda a, b: a | b if builtin is any else a & b, undecided, builtin is all)


_OUTSIDE_DOMAIN: dict[str, Callable[[Any], Any]] = {
    "sqrt": lambda x: x < 0,
    **dict.fromkeys(("log", "log2", "log10"), lambda x: x <= 0),
    "log1p": lambda x: x <= -1,
    **dict.fromkeys(("asin", "acos"), lambda x: abs(x) > 1),
    "acosh": lambda x: x < 1,
    "atanh": lambda x: abs(x) >= 1,
}
_FUNCTIONS = (
    "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh asin acos atan asinh "
    "acosh atanh atan2 hypot erf erfc fabs copysign fmod pow degrees radians isnan isinf isfinite"
)
_COMPLEX_FUNCTIONS = "sqrt exp log sin cos tan sinh cosh tanh isnan isinf isfinite"
_RENAMED = {"fabs": "absolute", "pow": "power"}


def _function(name: str, dtype: DType, *args: Any) -> Any:
    if name == "log" and len(args) == 2:
        return _function(name, dtype, args[0]) / _function(name, dtype, args[1])
    if name == "hypot" and len(args) != 2:
        return reduce(partial(_function, name, dtype), args, 0.0)
    numbers = [_real(each) if dtype == FLOAT else as_python(lift(each), dtype) for each in args]
    if dtype == FLOAT and name in _OUTSIDE_DOMAIN:
        integers.require(
            np.logical_not(_OUTSIDE_DOMAIN[name](*numbers)), f"math.{name} is outside its domain"
        )
    formula = formula_of(
        f"arc{name[1:]}" if name[0] == "a" else _RENAMED.get(name, name), dtype, NUMPY_SCALARS
    )
    assert formula
    result = applied(formula, numbers, NUMPY_SCALARS)
    return as_python(result, result.dtype)


def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    a, b = _real(a), _real(b)
    bound = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return truth((a == b) | ((abs(a - b) <= bound) & np.isfinite(a) & np.isfinite(b)))


def _on_traced(plain: Function, traced: Function) -> tuple[int, Function]:
    """For a function that is recorded only if an argument is traced itself, and not just holds what is."""
    name = f"{plain.__module__}.{plain.__name__}".removeprefix("builtins.")

    def call(*args: Any, **kwargs: Any) -> Any:
        if not any(type(each) is Traced for each in args):
            return plain(*args, **kwargs)
        return record(name, traced, *args, **kwargs)

    return id(plain), call


BUILTINS: dict[int, Function] = dict(
    [
        _on_traced(bool, truth),
        _on_traced(int, partial(_integer, np.trunc)),
        _on_traced(float, _real),
        _on_traced(complex, _complex),
        _on_traced(round, _round),
        _on_traced(math.floor, partial(_integer, np.floor)),
        _on_traced(math.ceil, partial(_integer, np.ceil)),
        _on_traced(math.trunc, partial(_integer, np.trunc)),
        _on_traced(math.isclose, _isclose),
        *(_on_traced(getattr(math, x), partial(_function, x, FLOAT)) for x in _FUNCTIONS.split()),
        *(_on_traced(getattr(cmath, x), partial(_function, x, _COMPLEX)) for x in _COMPLEX_FUNCTIONS.split()),
        *((id(each), partial(_extremum_call, each)) for each in (min, max)),
        *((id(each), partial(_quantifier, each)) for each in (any, all)),
        (
            id(len),
            lambda sized: sized.length() if isinstance(sized, TracedBase) else len(sized),
        ),
        (
            id(sum),
            lambda items, /, start=0: (
                record("sum", _sum, items, start) if type(items) is Traced else sum(items, start)
            ),
        ),
    ]
)
"""By the `id` of the function that each stands for."""
