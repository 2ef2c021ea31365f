"""Calls of ufuncs. NumPy itself picks the types."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from meshdsl.frontends.numpy.arrays import Traced, cast, holding, is_python_number, lift
from meshdsl.frontends.numpy.dispatch import IMPLEMENTATIONS, deliver, implements, unsupported
from meshdsl.frontends.numpy.library.complex_numbers import ON_PARTS
from meshdsl.frontends.numpy.library.composites import composite_of
from meshdsl.frontends.numpy.library.primitives import COMPARISONS, compared, op_of, primitive
from meshdsl.frontends.numpy.library.special import special_of
from meshdsl.tensor.dtypes import BOOL, INT, DType


@implements(np.ufunc.__call__)
def call(
    ufunc: np.ufunc,
    *inputs: Any,
    out: Sequence[Any] | None = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: str = "K",
    **options: Any,
) -> Any:
    outs = [None if each is None else lift(each) for each in out or [None] * ufunc.nout]
    if options and not ufunc.signature:
        unsupported(f"np.{ufunc.__name__} with {', '.join(options)}=", inputs)
    signature = (None,) * ufunc.nin + (None if dtype is None else np.dtype(dtype),) * ufunc.nout
    given = (*map(_type_of, inputs), *(None if each is None else each.dtype for each in outs))
    types = ufunc.resolve_dtypes(given, signature=signature, casting=casting)
    if ufunc in COMPARISONS and all(each.kind in "iuO" for each in types[:2]):
        results = [_compared_integers(ufunc, *inputs)]
    else:
        results = _computed(ufunc, [cast(each, to) for each, to in zip(inputs, types, strict=False)], options)
    results = [_new(cast(each, to)) for each, to in zip(results, types[ufunc.nin :], strict=True)]
    for at, target in enumerate(outs):
        if target is not None:
            new = results[at] if where is True else np.where(where, cast(results[at], target.dtype), target)
            results[at] = deliver(target, new)
    return results[0] if ufunc.nout == 1 else tuple(results)


def _type_of(operand: Any) -> DType | type:
    dtype = np.dtype(type(operand)) if type(operand) is int else lift(operand).dtype
    return type(dtype.type(0).item()) if is_python_number(operand) and dtype != BOOL else dtype


def _new(result: Traced) -> Traced:
    return result if result.shape or result.kind == "scalar" else holding(result.value())


def _computed(ufunc: np.ufunc, operands: list[Traced], options: dict[str, Any]) -> list[Any]:
    dtype = operands[0].dtype
    if ufunc.signature and ufunc in IMPLEMENTATIONS:
        return [IMPLEMENTATIONS[ufunc](*operands, **options)]
    if dtype == np.float16:  # As in NumPy, each result is rounded once.
        return _computed(ufunc, [cast(each, np.float32) for each in operands], options)
    if ufunc in COMPARISONS and dtype.kind != "c":
        return [compared(ufunc, *operands)]
    if dtype.kind == "c" and ufunc in ON_PARTS:
        return [ON_PARTS[ufunc](*operands)]
    if name := op_of(ufunc, dtype):
        return [primitive(name, *operands)]
    if (composite := composite_of(ufunc, dtype) or special_of(ufunc, dtype)) is None:
        unsupported(f"{'np.' * hasattr(np, ufunc.__name__)}{ufunc.__name__} of {dtype}", operands)
    results = composite(*operands)
    return list(results) if ufunc.nout > 1 else [results]


def _compared_integers(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    """They compare by their values, even if no type holds both."""
    for number, other in ((a, b), (b, a)):
        if type(number) is int and (array := lift(other)).dtype != BOOL:
            if np.iinfo(array.dtype).min <= number <= np.iinfo(array.dtype).max:
                return compared(ufunc, cast(a, array.dtype), cast(b, array.dtype))
            return np.full_like(array, ufunc(*((number, 0) if number is a else (0, number))), BOOL)
    a, b = (cast(each, each.dtype) for each in (lift(a), lift(b)))  # A Python integer would have to fit.
    if (dtype := np.promote_types(a.dtype, b.dtype)).kind != "f":
        return compared(ufunc, cast(a, dtype), cast(b, dtype))
    as_unsigned = compared(ufunc, cast(a, np.uint64), cast(b, np.uint64))
    signed, answer = (a, ufunc(-1, 0)) if a.dtype.kind == "i" else (b, ufunc(0, -1))
    return np.where(cast(signed, INT) < 0, answer, as_unsigned)


@implements(np.ufunc.outer)
def outer(ufunc: np.ufunc, a: Any, b: Any, **options: Any) -> Any:
    a, b = lift(a), lift(b)
    return call(ufunc, a[(..., *[None] * b.ndim)], b, **options)
