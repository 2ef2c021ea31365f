"""Single elements of NumPy's types, as scalar expressions. Unsigned integers are signless in them."""

from typing import Any

import numpy as np

from meshdsl.scalar import evaluation
from meshdsl.scalar.expressions import Apply, Scalar, apply, as_integer, binary, compare, constant, select
from meshdsl.scalar.quasi_affine import value_range

DType = np.dtype[Any]
BOOL, INT, FLOAT = np.dtype(np.bool_), np.dtype(np.int64), np.dtype(np.float64)
CHECKED = "checked"
"""Its first operand, after an assertion of its second."""


def element_type(dtype: DType) -> str:
    bits = 8 * dtype.itemsize
    if dtype.kind not in "biufc" or bits > (128 if dtype.kind == "c" else 64):
        raise TypeError(f"{dtype} is no type of number that can be compiled")
    return {"b": "i1", "f": f"f{bits}", "c": f"complex<f{bits // 2}>"}.get(dtype.kind, f"i{bits}")


def real_type(dtype: DType) -> DType:
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def literal(number: Any, dtype: DType) -> Scalar:
    held, element = np.array(number, dtype), element_type(dtype)
    if dtype.kind == "c":
        parts = [literal(part, real_type(dtype)) for part in (held.real, held.imag)]
        return apply("complex.create", parts, element)
    if dtype.kind == "f":
        text = f"0x{int(held.view(f'u{dtype.itemsize}')):X} : {element}"
        return apply("arith.constant", (), element, attributes=(("value", text),))
    return constant(evaluation.wrapped(int(held), element), element)


def literal_value(scalar: Scalar, dtype: DType) -> Any:
    """What `literal` was given, or None if this is no real literal."""
    if not (isinstance(scalar, Apply) and scalar.name == "arith.constant"):
        return None
    if dtype.kind == "f":
        bits = int(scalar.attributes[0][1].split()[0], 16)
        return np.array(bits, f"u{dtype.itemsize}").view(dtype).item()
    return np.array(as_integer(scalar)).astype(dtype).item()


def compare_floats(predicate: str, a: Scalar, b: Scalar) -> Scalar:
    attributes = (("predicate", f"{evaluation.FLOAT_PREDICATES.index(predicate)} : i64"),)
    return apply("arith.cmpf", (a, b), "i1", attributes=attributes)


def part(name: str, number: Scalar) -> Scalar:
    """`re`, `im` or another real property of a complex number."""
    if isinstance(number, Apply) and number.name == "complex.create" and name in ("re", "im"):
        return number.operands[name == "im"]
    return apply(f"complex.{name}", [number], number.type.removeprefix("complex<").removesuffix(">"))


def converted(number: Scalar, source: DType, target: DType) -> Scalar:
    """As `astype` does it."""
    element = element_type(target)
    if number.type == element:
        return number
    if source.kind == "c":
        real, imaginary = (
            converted(part(name, number), real_type(source), real_type(target)) for name in ("re", "im")
        )
        if target.kind == "c":
            return apply("complex.create", [real, imaginary], element)
        return binary("arith.ori", real, imaginary) if target == BOOL else real
    if target.kind == "c":
        parts = [converted(number, source, real_type(target)), literal(0, real_type(target))]
        return apply("complex.create", parts, element)
    if (known := literal_value(number, source)) is not None:
        with np.errstate(all="ignore"):
            return literal(np.array(known, source).astype(target), target)
    if target == BOOL:
        zero = literal(0, source)
        return compare_floats("une", number, zero) if source.kind == "f" else compare("ne", number, zero)
    wider = target.itemsize > source.itemsize or source == BOOL
    if source.kind == "f" and target.kind == "f":
        name = "extf" if wider else "truncf"
    elif source.kind == "f" and target == np.uint64:
        negative = compare_floats("olt", number, literal(0, source))
        return select(negative, converted(number, source, INT), apply("arith.fptoui", [number], element))
    elif source.kind == "f" and target != np.int32:  # What doesn't fit wraps around, as it does in NumPy.
        return converted(apply("arith.fptosi", [number], "i64"), INT, target)
    elif source.kind == "f":
        name = "fptosi"
    elif target.kind == "f":
        name = "sitofp" if source.kind == "i" else "uitofp"
    else:
        name = "trunci" if not wider else "extsi" if source.kind == "i" else "extui"
    return apply(f"arith.{name}", [number], element)


def from_index(index: Scalar) -> Scalar:
    return apply("arith.index_cast", [index], "i64")


def to_index(number: Scalar, dtype: DType = INT) -> Scalar:
    number = converted(number, dtype, INT)
    if isinstance(number, Apply) and number.name == "arith.index_cast":
        return number.operands[0]
    return apply("arith.index_cast", [number], "index")


def clamped(index: Scalar, low: int, high: int) -> Scalar:
    return binary("arith.minsi", binary("arith.maxsi", index, low), high)


def checked(number: Scalar, condition: Scalar, message: str) -> Scalar:
    if as_integer(condition):
        return number
    return apply(CHECKED, (number, condition), number.type, attributes=(("msg", message),))


def within(index: Scalar, last: int, message: str) -> Scalar:
    """The index, which stops the run unless it is from 0 to `last`."""
    inside = binary("arith.andi", compare("sge", index, 0), compare("sle", index, last))
    return checked(clamped(index, 0, last), inside, message)


def is_surely_in(index: Scalar, values: range) -> bool:
    known = value_range(index)
    return known is not None and (not known or (known[0] in values and known[-1] in values))
