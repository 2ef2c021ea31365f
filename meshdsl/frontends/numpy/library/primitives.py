"""The ufuncs that are one op of MLIR, for each kind of number."""

from typing import Any

import numpy as np

from meshdsl.frontends.numpy.arrays import Traced, mapped
from meshdsl.scalar.expressions import apply, compare
from meshdsl.tensor.dtypes import BOOL, DType, element_type, real_type
from meshdsl.tensor.elements import variables
from meshdsl.tensor.ops.scalars import checked, compare_floats, literal_value

_SAME_IN_MATH = ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt", "sin", "cos", "tan",
                 "sinh", "cosh", "tanh", "asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh", "floor",
                 "ceil", "trunc", "copysign")  # fmt: skip
_SAME_IN_COMPLEX = ("exp", "log", "log1p", "sqrt", "sin", "cos", "tan", "tanh", "conj")

_OPS: dict[np.ufunc, dict[str, str]] = {
    **{getattr(np, name): {"f": f"math.{name}"} for name in _SAME_IN_MATH},
    np.add: {"b": "arith.ori", "iu": "arith.addi", "f": "arith.addf", "c": "complex.add"},
    np.subtract: {"iu": "arith.subi", "f": "arith.subf", "c": "complex.sub"},
    np.multiply: {"b": "arith.andi", "iu": "arith.muli", "f": "arith.mulf", "c": "complex.mul"},
    np.divide: {"f": "arith.divf", "c": "complex.div"},
    np.negative: {"f": "arith.negf", "c": "complex.neg"},
    np.absolute: {"i": "math.absi", "f": "math.absf", "c": "complex.abs"},
    np.fabs: {"f": "math.absf"},
    np.rint: {"f": "math.roundeven"},
    np.fmod: {"f": "arith.remf"},
    np.maximum: {"b": "arith.ori", "i": "arith.maxsi", "u": "arith.maxui", "f": "arith.maximumf"},
    np.minimum: {"b": "arith.andi", "i": "arith.minsi", "u": "arith.minui", "f": "arith.minimumf"},
    np.fmax: {"b": "arith.ori", "i": "arith.maxsi", "u": "arith.maxui", "f": "arith.maxnumf"},
    np.fmin: {"b": "arith.andi", "i": "arith.minsi", "u": "arith.minui", "f": "arith.minnumf"},
    np.bitwise_and: {"biu": "arith.andi"},
    np.bitwise_or: {"biu": "arith.ori"},
    np.bitwise_xor: {"biu": "arith.xori"},
    np.logical_and: {"b": "arith.andi"},
    np.logical_or: {"b": "arith.ori"},
    np.logical_xor: {"b": "arith.xori"},
}
for _name in _SAME_IN_COMPLEX:
    _OPS.setdefault(getattr(np, _name), {})["c"] = f"complex.{_name}"

COMPARISONS: dict[np.ufunc, str] = {
    np.less: "lt",
    np.less_equal: "le",
    np.greater: "gt",
    np.greater_equal: "ge",
    np.equal: "eq",
    np.not_equal: "ne",
}


def op_of(ufunc: np.ufunc, dtype: DType) -> str | None:
    return next((name for kinds, name in _OPS.get(ufunc, {}).items() if dtype.kind in kinds), None)


def primitive(name: str, *operands: Any) -> Any:
    """An op on arrays of one type."""
    dtype = real_type(operands[0].dtype) if name == "complex.abs" else operands[0].dtype
    return mapped(dtype, lambda *elements: apply(name, elements, element_type(dtype)), *operands)


def known_value(array: Traced) -> Any:
    """Its one value, if the program's text says it."""
    return literal_value(array.element(variables(array.ndim)), array.dtype)


def required(array: Any, condition: Any, message: str) -> Any:
    """The array, which stops a run that reads it unless the condition holds."""
    return mapped(array.dtype, lambda element, holds: checked(element, holds, message), array, condition)


def compared(ufunc: np.ufunc, a: Traced, b: Traced) -> Any:
    """Real numbers of one type."""
    relation, kind = COMPARISONS[ufunc], a.dtype.kind
    if kind == "f":
        predicate = "une" if relation == "ne" else f"o{relation}"
        return mapped(BOOL, lambda x, y: compare_floats(predicate, x, y), a, b)
    predicate = relation if relation in ("eq", "ne") else ("s" if kind == "i" else "u") + relation
    return mapped(BOOL, lambda x, y: compare(predicate, x, y), a, b)
