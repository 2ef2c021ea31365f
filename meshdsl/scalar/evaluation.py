"""What `arith` ops compute, on Python numbers or NumPy arrays. It serves to fold, estimate and test laws."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

Operation = Callable[..., Any]

INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
FLOAT_PREDICATES = ("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord",
                    "ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true")  # fmt: skip
CASTS = ("arith.index_cast", "arith.extsi", "arith.trunci")
UNSIGNED_CASTS = ("arith.index_castui", "arith.extui")


def _truncated(a: Any, b: Any) -> Any:
    return np.sign(a) * np.sign(b) * (abs(a) // abs(b))


SIGNED: dict[str, Operation] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.divsi": _truncated,
    "arith.remsi": lambda a, b: a - b * _truncated(a, b),
    "arith.floordivsi": operator.floordiv,
    "arith.ceildivsi": lambda a, b: -(-a // b),
    "arith.minsi": np.minimum,
    "arith.maxsi": np.maximum,
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
    "arith.select": np.where,
    **dict.fromkeys(CASTS, operator.pos),
}

UNSIGNED_AS_SIGNED = {
    "arith.divui": "arith.floordivsi",
    "arith.ceildivui": "arith.ceildivsi",
    "arith.remui": "arith.remsi",
    "arith.minui": "arith.minsi",
    "arith.maxui": "arith.maxsi",
    **dict.fromkeys(UNSIGNED_CASTS, "arith.extsi"),
}
"""Ops that agree with a signed one while no operand is negative."""

DIVISIONS = ("arith.divsi", "arith.remsi", "arith.floordivsi", "arith.ceildivsi")


def compare_integers(predicate: int, a: Any, b: Any) -> Any:
    """An unsigned predicate is only right for operands that are not negative."""
    return getattr(operator, INTEGER_PREDICATES[predicate][-2:])(a, b)


def compare_floats(predicate: int, a: Any, b: Any) -> Any:
    name = FLOAT_PREDICATES[predicate]
    unordered = np.isnan(a) | np.isnan(b)
    special = {"false": unordered & False, "true": unordered | True, "ord": ~unordered, "uno": unordered}
    if name in special:
        return special[name]
    return np.where(unordered, name[0] == "u", getattr(operator, name[1:])(a, b))


def is_integer(element: str) -> bool:
    return element.startswith("i")


def integer_range(element: str) -> range:
    """The values of an integer type. Booleans are 0 and 1, and all others are signed."""
    bits = 64 if element == "index" else int(element[1:])
    return range(2) if bits == 1 else range(-(2 ** (bits - 1)), 2 ** (bits - 1))


def wrapped(value: int, element: str) -> int:
    values = integer_range(element)
    return (value - values.start) % (values.stop - values.start) + values.start
