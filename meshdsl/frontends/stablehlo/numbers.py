"""Constants, comparisons and conversions of scalars, with the edge cases that XLA defines."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np

from meshdsl.frontends.stablehlo.tensors import signless
from meshdsl.scalar.evaluation import FLOAT_PREDICATES, wrapped
from meshdsl.scalar.expressions import Scalar, apply, as_integer, binary, compare, constant, select
from meshdsl.support.element_types import DTYPES

TRUE = constant(1, "i1")


def call(name: str, *operands: Scalar, type: str = "") -> Scalar:
    """An op whose result has the type of its first operand, unless another is given."""
    return apply(name, operands, type or operands[0].type)


def kind(element: str) -> str:
    """Boolean, signed, unsigned, floating or complex, as NumPy abbreviates them."""
    return "b" if element == "i1" else "f" if element == "bf16" else element[0]


def bits(element: str) -> int:
    return 1 if element == "i1" else 8 * DTYPES[element].itemsize


def part_of(element: str) -> str:
    return element.removeprefix("complex<").removesuffix(">")


def number(value: Any, element: str) -> Scalar:
    element = signless(element)
    if kind(element) == "c":
        part = part_of(element)
        return call(
            "complex.create", number(np.real(value), part), number(np.imag(value), part), type=element
        )
    if kind(element) != "f":
        return constant(wrapped(int(value), element), element)
    with np.errstate(over="ignore"):
        pattern = np.asarray(value).astype(DTYPES[element]).view(f"u{bits(element) // 8}")
    return apply("arith.constant", (), element, attributes=(("value", f"0x{int(pattern):X} : {element}"),))


def compare_floats(predicate: str, a: Scalar, b: Scalar | float) -> Scalar:
    attributes = (("predicate", f"{FLOAT_PREDICATES.index(predicate)} : i64"),)
    other = b if isinstance(b, Scalar) else number(b, a.type)
    return apply("arith.cmpf", (a, other), "i1", attributes=attributes)


def every(conditions: Iterable[Scalar]) -> Scalar:
    open_ones = [each for each in conditions if as_integer(each) != 1]
    return reduce(lambda a, b: call("arith.andi", a, b), open_ones) if open_ones else TRUE


def negated(condition: Scalar) -> Scalar:
    return call("arith.xori", condition, TRUE)


def clamped(index: Scalar, last: int) -> Scalar:
    return binary("arith.minsi", binary("arith.maxsi", index, 0), last) if last else constant(0)


def within(index: Scalar, last: int) -> Scalar:
    return every([compare("sge", index, 0), compare("sle", index, last)])


def to_index(value: Scalar, element: str) -> Scalar:
    if element == "ui64":  # Its upper half must not turn negative.
        value = binary("arith.minui", value, 2**63 - 1)
    return call("arith.index_castui" if kind(element) == "u" else "arith.index_cast", value, type="index")


def parts(value: Scalar) -> tuple[Scalar, Scalar]:
    part = part_of(value.type)
    return call("complex.re", value, type=part), call("complex.im", value, type=part)


def reinterpreted(value: Scalar, element: str) -> Scalar:
    type = signless(element)
    return value if value.type == type else call("arith.bitcast", value, type=type)


def converted(value: Scalar, source: str, target: str) -> Scalar:
    type, kinds = signless(target), kind(source) + kind(target)
    if value.type == type:
        return value
    if kinds[1] == "c":
        real, imaginary = parts(value) if kinds[0] == "c" else (value, number(0, source))
        both = (converted(each, part_of(source), part_of(target)) for each in (real, imaginary))
        return call("complex.create", *both, type=type)
    if kinds[0] == "c":
        return converted(parts(value)[0], part_of(source), target)
    if kinds[1] == "b":
        return compare_floats("une", value, 0) if kinds[0] == "f" else compare("ne", value, 0)
    if kinds == "ff":
        if bits(source) == bits(target):
            return converted(converted(value, source, "f32"), "f32", target)
        return call("arith.extf" if bits(source) < bits(target) else "arith.truncf", value, type=type)
    if kinds[1] == "f":
        return call("arith.sitofp" if kinds[0] == "i" else "arith.uitofp", value, type=type)
    if kinds[0] == "f":
        return _saturated(converted(value, source, "f32") if bits(source) < 32 else value, target)
    widening = "arith.extsi" if kinds[0] == "i" else "arith.extui"
    return call(widening if bits(source) < bits(target) else "arith.trunci", value, type=type)


def _saturated(value: Scalar, target: str) -> Scalar:
    limits = np.iinfo(DTYPES[target])
    result = call("arith.fptosi" if limits.min else "arith.fptoui", value, type=signless(target))
    result = select(compare_floats("oge", value, float(limits.max + 1)), number(limits.max, target), result)
    result = select(compare_floats("ole", value, float(limits.min)), number(limits.min, target), result)
    return select(compare_floats("uno", value, value), number(0, target), result)
