"""Traced numbers that depend on which way control goes: their types, and a choice between two."""

from typing import Any

from meshdsl.frontends.numpy import integers
from meshdsl.frontends.numpy.arrays import Kind, Traced, cast, common_type, wrap_value
from meshdsl.frontends.numpy.dispatch import record
from meshdsl.scalar.expressions import Scalar, as_integer, binary, constant, select
from meshdsl.tensor.builder import generate
from meshdsl.tensor.dtypes import BOOL, DType
from meshdsl.tensor.ir import Value
from meshdsl.tensor.ops.scalars import negated


def common_kind(a: Traced, b: Traced) -> Kind:
    return "array" if "array" in (a.kind, b.kind) else a.kind if a.kind == b.kind else "scalar"


def either(value: Value, a: Traced, b: Traced) -> Traced:
    """The value as a number or an array that is one of these two."""
    result = wrap_value(value, common_kind(a, b))
    if result.dtype != BOOL:
        result.value_range = integers.hull(integers.range_of(a), integers.range_of(b))
    return result


def selected(condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    """Booleans are combined by logic, from which bounds can be proved."""
    if a is b or a.type != "i1":
        return a if a is b else select(condition, a, b)
    first, second = 1 if a is condition else as_integer(a), 0 if b is condition else as_integer(b)
    if first is not None and second is not None:
        return constant(first, "i1") if first == second else condition if first else negated(condition)
    if first is not None:
        return binary("arith.ori", condition, b) if first else binary("arith.andi", negated(condition), b)
    if second is not None:
        return binary("arith.ori", negated(condition), a) if second else binary("arith.andi", condition, a)
    return select(condition, a, b)


def chosen(condition: Scalar, a: Traced, b: Traced) -> Traced:
    dtype = common_type(a, b)
    element = selected(condition, cast(a, dtype).element(()), cast(b, dtype).element(()))
    return either(generate((), dtype, element), a, b)


def as_python(number: Traced, dtype: DType) -> Traced:
    """A Python number of this type, from a number or an array of one element."""
    if number.size != 1:
        raise ValueError(
            f"an array of the shape {number.shape} is no single number. Reduce it, as with .any()"
        )
    result = wrap_value(cast(number[(0,) * number.ndim] if number.shape else number, dtype).value(), "python")
    if dtype.kind == "i" and number.dtype.kind in "biu":
        result.value_range = integers.range_of(number)
    return result


def truth(thing: Any) -> Any:
    return record("a condition", as_python, thing, BOOL) if type(thing) is Traced else bool(thing)
