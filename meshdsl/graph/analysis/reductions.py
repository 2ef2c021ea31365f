"""Recognise reductions by associative ops, and give their identities: sums, products, extrema, bit ops."""

import math

import numpy as np

from meshdsl.graph.statements import Load, Store
from meshdsl.scalar.evaluation import integer_range
from meshdsl.scalar.expressions import Apply, Scalar, apply, constant, is_op
from meshdsl.support.element_types import DTYPES

ARG_REDUCTION = "selection"
"""The combiner of a kernel such as argmax, whose own body merges the partial results, in order."""
ROUTINE_MERGE = "merge"
"""The combiner of a routine that merges the ranks' partial results itself."""

# Adding 0.0 would turn -0.0 into 0.0, and only NaN leaves every operand of maxnumf as it is.
_FLOAT_IDENTITIES = {
    "arith.addf": -0.0,
    "arith.mulf": 1.0,
    "arith.maximumf": -math.inf,
    "arith.minimumf": math.inf,
    "arith.maxnumf": math.nan,
    "arith.minnumf": math.nan,
    "complex.add": -0.0,
    "complex.mul": 1.0,
}
_INTEGER_IDENTITIES = {
    **dict.fromkeys(("arith.addi", "arith.ori", "arith.xori", "arith.maxui"), 0),
    **dict.fromkeys(("arith.andi", "arith.minui"), -1),
    "arith.muli": 1,
}
_COMBINERS = (*_FLOAT_IDENTITIES, *_INTEGER_IDENTITIES, "arith.maxsi", "arith.minsi")
_SUBTRACTIONS = {"arith.subf": "arith.addf", "arith.subi": "arith.addi"}


def identity(combiner: str, element: str) -> Scalar:
    if combiner in _FLOAT_IDENTITIES:
        value = _FLOAT_IDENTITIES[combiner]
        return _float(value, element, imaginary=value if combiner == "complex.add" else 0.0)
    if element == "i1":
        return constant(int(combiner in ("arith.andi", "arith.minui", "arith.muli", "arith.maxsi")), element)
    values = integer_range(element)
    return constant(
        {**_INTEGER_IDENTITIES, "arith.maxsi": values[0], "arith.minsi": values[-1]}[combiner], element
    )


def zero(element: str) -> Scalar:
    if element[0] in "su":
        return apply("builtin.unrealized_conversion_cast", [constant(0, element[1:])], element)
    return constant(0, element) if element[0] == "i" else _float(0.0, element)


def addition(element: str) -> str | None:
    """The combiner that adds elements of this type, if `arith` or `complex` has one."""
    return {"c": "complex.add", "i": "arith.addi", "f": "arith.addf", "b": "arith.addf"}.get(element[0])


def is_idempotent_init(combiner: str, start: Scalar) -> bool:
    """Whether every partial reduction may start from this value without changing the combined result."""
    if any(word in combiner for word in ("min", "max", ".andi", ".ori", ARG_REDUCTION)):
        return True
    if combiner == "arith.addf" and is_op(start, "arith.constant"):
        return start.attributes[0][1].startswith(("0.000000e+00", "-0.000000e+00"))
    return start is identity(combiner, start.type)


def _float(value: float, element: str, imaginary: float = 0.0) -> Scalar:
    if element.startswith("complex"):
        part = element.removeprefix("complex<").removesuffix(">")
        return apply("complex.create", [_float(value, part), _float(imaginary, part)], element)
    number = np.array(value, DTYPES[element])
    text = f"{value:e}" if math.isfinite(value) else f"0x{int(number.view(f'u{number.itemsize}')):X}"
    return apply("arith.constant", (), element, attributes=(("value", f"{text} : {element}"),))


def combiner_of(value: Scalar, accumulator: Scalar) -> str | None:
    """The op by which `value` is `accumulator` combined with terms that don't depend on it."""
    found, pending = set(), [value]
    while pending:
        part = pending.pop()
        if part is accumulator:
            continue
        if not isinstance(part, Apply):
            return None
        uses = [at for at, operand in enumerate(part.operands) if accumulator in operand.leaves]
        if part.name == "arith.select" and uses == [1, 2]:
            pass
        elif part.name in _COMBINERS and len(uses) == 1:
            found.add(part.name)
        elif part.name in _SUBTRACTIONS and uses == [0]:
            found.add(_SUBTRACTIONS[part.name])
        elif part.name == "math.fma" and uses == [2]:
            found.add("arith.addf")
        else:
            return None
        pending += [part.operands[at] for at in uses]
    return found.pop() if len(found) == 1 else None


def adds_product(store: Store) -> bool:
    """Whether it adds or subtracts a product of two elements, which may be scaled."""
    value = store.value
    if not is_op(value, "arith.addf", "arith.subf"):
        return False
    return any(sum(isinstance(each, Load) for each in _factors(term)) == 2 for term in value.operands)


def _factors(term: Scalar) -> list[Scalar]:
    if is_op(term, "arith.mulf"):
        return [factor for operand in term.operands for factor in _factors(operand)]
    return [term]
