"""Convert a scalar from one element type to another."""

import numpy as np

from meshdsl.scalar.expressions import Scalar, select
from meshdsl.tensor.dtypes import (
    BOOL,
    FLOAT32,
    INT,
    DType,
    bits,
    element_type,
    is_narrow_float,
    kind,
    real_type,
    widened,
)
from meshdsl.tensor.ops.policy import Policy
from meshdsl.tensor.ops.scalars import call, compare_as, compare_floats, literal, literal_value, parts

_INT32 = np.dtype(np.int32)


def converted(number: Scalar, source: DType, target: DType, policy: Policy) -> Scalar:
    element = element_type(target)
    if number.type == element:
        return number
    if "c" in (kind(source), kind(target)):
        return _with_complex(number, source, target, policy)
    # NumPy folds the literal, so the cast must be safe or else follow NumPy's own rules.
    if (known := literal_value(number, source)) is not None and (
        policy.cast_overflow == "wrap" or np.can_cast(source, target)
    ):
        with np.errstate(all="ignore"):
            return literal(np.array(known, source).astype(target), target)
    if target == BOOL:
        return compare_as("ne", source, number, literal(0, source))
    if kind(source) == "f" and kind(target) != "f":
        return _FLOAT_TO_INTEGER[policy.cast_overflow](number, source, target, policy)
    narrow = sum(map(is_narrow_float, (source, target)))
    if narrow == 2 or (narrow and policy.casts_through_float32 and FLOAT32 not in (source, target)):
        return converted(converted(number, source, FLOAT32, policy), FLOAT32, target, policy)
    grows, is_signed = bits(source) < bits(target), kind(source) == "i"
    if kind(source) == "f":
        name = "extf" if grows else "truncf"
    elif kind(target) == "f":
        name = "sitofp" if is_signed else "uitofp"
    else:
        name = "trunci" if not grows else "extsi" if is_signed else "extui"
    return call(f"arith.{name}", number, type=element)


def _with_complex(number: Scalar, source: DType, target: DType, policy: Policy) -> Scalar:
    both = parts(number) if kind(source) == "c" else (number, literal(0, source))
    real, imaginary = (converted(each, real_type(source), real_type(target), policy) for each in both)
    if kind(target) == "c":
        return call("complex.create", real, imaginary, type=element_type(target))
    return call("arith.ori", real, imaginary) if target == BOOL and policy.imaginary_is_true else real


def _wrapping(number: Scalar, source: DType, target: DType, policy: Policy) -> Scalar:
    if target == _INT32:
        return call("arith.fptosi", number, type="i32")
    signed = call("arith.fptosi", number, type="i64")
    if target == np.uint64:
        return select(compare_floats("olt", number, 0), signed, call("arith.fptoui", number, type="i64"))
    return converted(signed, INT, target, policy)


def _saturating(number: Scalar, source: DType, target: DType, policy: Policy) -> Scalar:
    number, limits = converted(number, source, widened(source), policy), np.iinfo(target)
    result = call("arith.fptosi" if limits.min else "arith.fptoui", number, type=element_type(target))
    result = select(compare_floats("oge", number, float(limits.max + 1)), literal(limits.max, target), result)
    result = select(compare_floats("ole", number, float(limits.min)), literal(limits.min, target), result)
    return select(compare_floats("uno", number, number), literal(0, target), result)


def _least_on_overflow(number: Scalar, source: DType, target: DType, policy: Policy) -> Scalar:
    """As x86's `cvttss2si` does, to int32 or int64. The result then wraps around to the target."""
    whole = _INT32 if np.can_cast(target, _INT32) else INT
    number, least = converted(number, source, widened(source), policy), np.iinfo(whole).min
    fits = compare_floats("olt", call("math.absf", number), -float(least))
    result = select(fits, call("arith.fptosi", number, type=element_type(whole)), literal(least, whole))
    return converted(result, whole, target, policy)


_FLOAT_TO_INTEGER = {"wrap": _wrapping, "saturate": _saturating, "least": _least_on_overflow}
