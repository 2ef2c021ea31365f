"""Literals, native ops, comparisons and indices: the scalars that mean the same in every framework."""

import math
from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np

from meshdsl.scalar.evaluation import FLOAT_PREDICATES, wrapped
from meshdsl.scalar.expressions import Apply, Scalar, apply, as_integer, as_scalar, binary, compare, constant
from meshdsl.support.element_types import DTYPES
from meshdsl.tensor.dtypes import INT, DType, element_type, kind, real_type

TRUE = constant(1, "i1")
CHECKED = "checked"
"""An op that asserts its second operand, and gives its first."""

_REAL_FUNCTIONS = "exp2 log2 log10 cbrt sinh cosh floor ceil trunc copysign erf erfc fma"
_COMPLEX_FUNCTIONS = "exp expm1 log log1p sqrt rsqrt sin cos tan tanh"
_INVERSE_FUNCTIONS = "sin cos tan sinh cosh tanh tan2"

NATIVE_OPS: dict[str, dict[str, str]] = {
    "add": {"b": "arith.ori", "iu": "arith.addi", "f": "arith.addf", "c": "complex.add"},
    "subtract": {"iu": "arith.subi", "f": "arith.subf", "c": "complex.sub"},
    "multiply": {"b": "arith.andi", "iu": "arith.muli", "f": "arith.mulf", "c": "complex.mul"},
    "divide": {"f": "arith.divf", "c": "complex.div"},
    "fmod": {"f": "arith.remf"},
    "negative": {"f": "arith.negf", "c": "complex.neg"},
    "conjugate": {"c": "complex.conj"},
    "absolute": {"i": "math.absi", "f": "math.absf"},
    "sign": {"c": "complex.sign"},
    "rint": {"f": "math.roundeven"},
    "round_away": {"f": "math.round"},
    "maximum": {"b": "arith.ori", "i": "arith.maxsi", "u": "arith.maxui", "f": "arith.maximumf"},
    "minimum": {"b": "arith.andi", "i": "arith.minsi", "u": "arith.minui", "f": "arith.minimumf"},
    "fmax": {"b": "arith.ori", "i": "arith.maxsi", "u": "arith.maxui", "f": "arith.maxnumf"},
    "fmin": {"b": "arith.andi", "i": "arith.minsi", "u": "arith.minui", "f": "arith.minnumf"},
    "popcount": {"iu": "math.ctpop"},
    "leading_zeros": {"iu": "math.ctlz"},
    **{f"bitwise_{name}": {"biu": f"arith.{name}i"} for name in ("and", "or", "xor")},
    **{f"logical_{name}": {"b": f"arith.{name}i"} for name in ("and", "or", "xor")},
    **{name: {"f": f"math.{name}"} for name in _REAL_FUNCTIONS.split()},
    **{name: {"f": f"math.{name}", "c": f"complex.{name}"} for name in _COMPLEX_FUNCTIONS.split()},
    **{f"arc{name}": {"f": f"math.a{name}"} for name in _INVERSE_FUNCTIONS.split()},
}
"""The ops that are a single MLIR op, by the kinds of their type. They are named as NumPy's ufuncs are."""


def call(name: str, *operands: Scalar, type: str = "") -> Scalar:
    """An MLIR op whose result has the type of its first operand, unless another is given."""
    return apply(name, operands, type or operands[0].type)


def native_op(name: str, dtype: DType) -> str | None:
    """The MLIR op that computes `name` on this type, if there is one."""
    return next((op for kinds, op in NATIVE_OPS.get(name, {}).items() if kind(dtype) in kinds), None)


def arithmetic(name: str, dtype: DType, *operands: Scalar) -> Scalar:
    """Applies one of `NATIVE_OPS`."""
    if (op := native_op(name, dtype)) is None:
        raise TypeError(f"{name} isn't defined for {dtype}")
    return call(op, *operands)


def identity(name: str, dtype: DType) -> Any:
    """The number that a reduction by `add`, `multiply`, `maximum`, `minimum`, `fmax` or `fmin` starts at."""
    if name in ("add", "multiply"):
        return int(name == "multiply")
    is_maximum = name in ("maximum", "fmax")
    if kind(dtype) == "f":
        return math.nan if name in ("fmax", "fmin") else -math.inf if is_maximum else math.inf
    low, high = (False, True) if kind(dtype) == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low if is_maximum else high


def _as_dtype(type: DType | str) -> DType:
    return DTYPES[type] if isinstance(type, str) else type


def literal(value: Any, type: DType | str) -> Scalar:
    """A constant of a dtype or an MLIR type. Integers wrap around, and floats overflow to infinity."""
    dtype = _as_dtype(type)
    element = element_type(dtype)
    if kind(dtype) == "c":
        both = (literal(part, real_type(dtype)) for part in (np.real(value), np.imag(value)))
        return call("complex.create", *both, type=element)
    if kind(dtype) != "f":
        return constant(int(bool(value)) if element == "i1" else wrapped(int(value), element), element)
    with np.errstate(over="ignore"):
        pattern = np.asarray(value).astype(dtype).view(f"u{dtype.itemsize}")
    return apply("arith.constant", (), element, attributes=(("value", f"0x{int(pattern):X} : {element}"),))


def literal_value(scalar: Scalar, dtype: DType) -> Any:
    """The Python number that a real literal stands for, or None for any other scalar."""
    if not (isinstance(scalar, Apply) and scalar.name == "arith.constant"):
        return None
    if kind(dtype) == "f":
        pattern = int(scalar.attributes[0][1].split()[0], 16)
        return np.array(pattern, f"u{dtype.itemsize}").view(dtype).item()
    return np.array(as_integer(scalar)).astype(dtype).item()


def parts(number: Scalar) -> tuple[Scalar, Scalar]:
    """The real and imaginary parts of a complex number."""
    if isinstance(number, Apply) and number.name == "complex.create":
        return number.operands[0], number.operands[1]
    part = number.type.removeprefix("complex<").removesuffix(">")
    return call("complex.re", number, type=part), call("complex.im", number, type=part)


def bitcast(number: Scalar, type: DType | str) -> Scalar:
    """The same bits, as another type of the same width."""
    element = element_type(_as_dtype(type))
    return number if number.type == element else call("arith.bitcast", number, type=element)


def compare_floats(predicate: str, a: Scalar, b: Scalar | float) -> Scalar:
    """`predicate` is one of `arith.cmpf`'s."""
    attributes = (("predicate", f"{FLOAT_PREDICATES.index(predicate)} : i64"),)
    other = b if isinstance(b, Scalar) else literal(b, a.type)
    return apply("arith.cmpf", (a, other), "i1", attributes=attributes)


def compare_as(relation: str, dtype: DType, a: Scalar, b: Scalar) -> Scalar:
    """Compares real numbers by `eq`, `ne`, `lt`, `le`, `gt` or `ge`. Only `ne` holds for a NaN."""
    if kind(dtype) == "f":
        return compare_floats("une" if relation == "ne" else f"o{relation}", a, b)
    signedness = "" if relation in ("eq", "ne") else "s" if kind(dtype) == "i" else "u"
    return compare(signedness + relation, a, b)


def every(conditions: Iterable[Scalar]) -> Scalar:
    undecided = [each for each in conditions if as_integer(each) != 1]
    return reduce(lambda a, b: call("arith.andi", a, b), undecided) if undecided else TRUE


def negated(condition: Scalar) -> Scalar:
    return call("arith.xori", condition, TRUE)


def checked(number: Scalar, condition: Scalar, message: str) -> Scalar:
    """The number. A run that computes it stops with the message unless the condition holds."""
    if as_integer(condition):
        return number
    return apply(CHECKED, (number, condition), number.type, attributes=(("msg", message),))


def from_index(index: Scalar) -> Scalar:
    return call("arith.index_cast", index, type="i64")


def to_index(number: Scalar, dtype: DType = INT) -> Scalar:
    """An integer as an index. A uint64 that is too large for one saturates, so as not to turn negative."""
    if dtype == INT and isinstance(number, Apply) and number.name == "arith.index_cast":
        return number.operands[0]
    if dtype == np.uint64:
        number = binary("arith.minui", number, 2**63 - 1)
    return call("arith.index_cast" if kind(dtype) == "i" else "arith.index_castui", number, type="index")


def clamped(index: Scalar, last: Scalar | int) -> Scalar:
    """The nearest index from 0 to `last`."""
    return (
        binary("arith.minsi", binary("arith.maxsi", index, 0), last)
        if as_integer(as_scalar(last)) != 0
        else constant(0)
    )


def in_bounds(index: Scalar, last: Scalar | int) -> Scalar:
    return every([compare("sge", index, 0), compare("sle", index, last)])


def checked_index(index: Scalar, last: Scalar | int, message: str) -> Scalar:
    """The index, which stops the run unless it is from 0 to `last`."""
    return checked(clamped(index, last), in_bounds(index, last), message)
