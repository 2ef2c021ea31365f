"""Calls of ufuncs, as the op library's ops of the same names. NumPy itself picks the types."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from meshdsl.frontends.numpy.arrays import Traced, cast, is_python_number, lift, wrap_value
from meshdsl.frontends.numpy.dispatch import IMPLEMENTATIONS, implements, unsupported, write_out
from meshdsl.frontends.numpy.library.elementwise import applied
from meshdsl.tensor.dtypes import BOOL, INT, DType
from meshdsl.tensor.ops.elementwise import formula_of
from meshdsl.tensor.ops.number import ScalarFormula, unchanged
from meshdsl.tensor.ops.policy import NUMPY, NUMPY_SCALARS
from meshdsl.tensor.ops.scalars import native_op

_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
_FROM_SCIPY = ("erf", "erfc", "ndtr", "expit", "log_expit", "logit", "xlogy", "xlog1py", "entr")
_RENAMED = {"fabs": "absolute", "float_power": "power", "deg2rad": "radians", "rad2deg": "degrees"}
_SEVERAL_OUTPUTS = {"divmod": ["floor_divide", "remainder"], "modf": ["fraction", "trunc"]}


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
    if ufunc in _COMPARISONS and all(each.kind in "iuO" for each in types[:2]):
        results = [_compared_integers(ufunc, *inputs)]
    else:
        operands = [cast(each, to) for each, to in zip(inputs, types, strict=False)]
        is_product = ufunc.signature and ufunc in IMPLEMENTATIONS
        results = (
            [IMPLEMENTATIONS[ufunc](*operands, **options)] if is_product else _computed(ufunc, *operands)
        )
    results = [_new(cast(each, to)) for each, to in zip(results, types[ufunc.nin :], strict=True)]
    for at, target in enumerate(outs):
        if target is not None:
            new = results[at] if where is True else np.where(where, cast(results[at], target.dtype), target)
            results[at] = write_out(target, new)
    return results[0] if ufunc.nout == 1 else tuple(results)


def _type_of(operand: Any) -> DType | type:
    dtype = np.dtype(type(operand)) if type(operand) is int else lift(operand).dtype
    return type(dtype.type(0).item()) if is_python_number(operand) and dtype != BOOL else dtype


def _new(result: Traced) -> Traced:
    return result if result.shape or result.kind == "scalar" else wrap_value(result.value())


def _library_name(ufunc: np.ufunc) -> str:
    """It is empty for another package's ufunc, whose name says nothing. SciPy need not be installed."""
    name = ufunc.__name__
    home = sys.modules.get("scipy.special") if name in _FROM_SCIPY else np
    return _RENAMED.get(name, name) if getattr(home, name, None) is ufunc else ""


def op_of(ufunc: np.ufunc, dtype: DType) -> str | None:
    """The MLIR op that computes the ufunc, if one does."""
    return native_op(_library_name(ufunc), dtype)


def formula_for(ufunc: np.ufunc, dtype: DType) -> ScalarFormula | None:
    return formula_of(_library_name(ufunc), dtype, NUMPY)


def _computed(ufunc: np.ufunc, *operands: Traced) -> list[Any]:
    name, dtype = _library_name(ufunc), operands[0].dtype
    if name == "power" and not operands[1].shape:
        name = "scalar_power"
    policy = NUMPY if any(each.shape for each in operands) else NUMPY_SCALARS
    results = []
    for output in _SEVERAL_OUTPUTS.get(name, [name]):
        formula = formula_of(output, dtype, policy)
        if formula is None or (dtype.kind == "c" and name in _FROM_SCIPY):
            unsupported(f"{'np.' * hasattr(np, ufunc.__name__)}{ufunc.__name__} of {dtype}", operands)
        results.append(operands[0].copy("K") if formula is unchanged else applied(formula, operands, policy))
    return results


def _compared_integers(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    """They compare by their values, even if no type holds both."""
    for number, other in ((a, b), (b, a)):
        if type(number) is int and (array := lift(other)).dtype != BOOL:
            if np.iinfo(array.dtype).min <= number <= np.iinfo(array.dtype).max:
                return _computed(ufunc, cast(a, array.dtype), cast(b, array.dtype))[0]
            return np.full_like(array, ufunc(*((number, 0) if number is a else (0, number))), BOOL)
    a, b = (cast(each, each.dtype) for each in (lift(a), lift(b)))  # A Python integer would have to fit.
    if (dtype := np.promote_types(a.dtype, b.dtype)).kind != "f":
        return _computed(ufunc, cast(a, dtype), cast(b, dtype))[0]
    as_unsigned = _computed(ufunc, cast(a, np.uint64), cast(b, np.uint64))[0]
    signed, answer = (a, ufunc(-1, 0)) if a.dtype.kind == "i" else (b, ufunc(0, -1))
    return np.where(cast(signed, INT) < 0, answer, as_unsigned)


@implements(np.ufunc.outer)
def outer(ufunc: np.ufunc, a: Any, b: Any, **options: Any) -> Any:
    a, b = lift(a), lift(b)
    return call(ufunc, a[(..., *[None] * b.ndim)], b, **options)
