"""Traced numbers that depend on which way control goes: their types, and a choice between two."""

from typing import Any

import numpy as np

from meshdsl.frontends.numpy import integers
from meshdsl.frontends.numpy.arrays import Kind, Traced, cast, wrap_value
from meshdsl.frontends.numpy.dispatch import record
from meshdsl.scalar.expressions import Scalar, as_integer, binary, constant, is_op, select
from meshdsl.tensor.dtypes import BOOL, DType
from meshdsl.tensor.ir import Value
from meshdsl.tensor.ops.scalars import literal, negated


def common_kind(a: Traced, b: Traced) -> Kind:
    return "array" if "array" in (a.kind, b.kind) else a.kind if a.kind == b.kind else "scalar"


def is_narrow(dtype: DType) -> bool:
    """Whether small Python integers would wrap around in this type."""
    return dtype.kind in "iu" and not np.can_cast(np.int32, dtype)


def either(value: Value, a: Traced, b: Traced) -> Traced:
    """The value as a number or an array that is one of these two."""
    result = wrap_value(value, common_kind(a, b))
    if result.dtype != BOOL:
        result.value_range = integers.hull(integers.range_of(a), integers.range_of(b))
    return result


def value_as(array: Traced, dtype: DType) -> Value:
    """Its own value if it has that type, so that a loop can update a number where it is."""
    value: Value = (array if array.dtype == dtype else cast(array, dtype)).value()
    return value


def selected(condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    """A conditional sum stays a sum, and booleans are combined by logic, from which bounds can be proved."""
    if a is b:
        return a
    if is_op(a, "arith.addi", "arith.addf") and a.operands[0] is b:
        return binary(a.name, b, select(condition, a.operands[1], literal(-0.0, a.type)))
    if is_op(b, "arith.addi", "arith.addf") and b.operands[0] is a:
        return selected(negated(condition), b, a)
    if a.type != "i1":
        return select(condition, a, b)
    first, second = 1 if a is condition else as_integer(a), 0 if b is condition else as_integer(b)
    if first is not None and second is not None:
        return constant(first, "i1") if first == second else condition if first else negated(condition)
    if first is not None:
        return binary("arith.ori", condition, b) if first else binary("arith.andi", negated(condition), b)
    if second is not None:
        return binary("arith.ori", negated(condition), a) if second else binary("arith.andi", condition, a)
    return select(condition, a, b)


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
