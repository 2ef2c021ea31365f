"""Rewrite shifts and masks of indices as arithmetic."""

from collections.abc import Sequence

from meshdsl.scalar.expressions import Scalar, as_integer, binary
from meshdsl.scalar.linear import linear

_SHIFTS = {"arith.shli": "arith.muli", "arith.shrsi": "arith.floordivsi", "arith.shrui": "arith.divui"}
_MAX_SHIFT = 31


def without_bit_tricks(name: str, operands: Sequence[Scalar]) -> Scalar | None:
    """A shift or a mask of an index as the arithmetic that it stands for, which the analysis knows."""
    number = as_integer(operands[1]) if len(operands) == 2 else None
    if number is None or number < 0:
        return None
    index = operands[0]
    if name in _SHIFTS and number < _MAX_SHIFT:
        return binary(_SHIFTS[name], index, 1 << number)
    if name == "arith.andi" and number & (number + 1) == 0 and number < 1 << _MAX_SHIFT:
        return index % (number + 1)
    if name == "arith.ori":
        form, unit = linear(index), 1 << number.bit_length()
        if number < 1 << _MAX_SHIFT and all(each % unit == 0 for each in (form.offset, *form.terms.values())):
            return index + number
    return None
