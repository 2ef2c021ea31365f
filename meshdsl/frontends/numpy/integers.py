"""Traced Python integers, such as a loop's index. A run stops where one outgrows its 64 bits.

Each carries the range of its values, and is checked only where that doesn't settle it.
"""

import operator
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np

from meshdsl.frontends.numpy.recording import current
from meshdsl.scalar.expressions import Scalar, as_integer, compare
from meshdsl.tensor.dtypes import DType
from meshdsl.tensor.ir import AssertOp

ANY = range(-(2**63), 2**63)
_MONOTONIC: dict[np.ufunc, Callable[..., int]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.negative: operator.neg,
    np.positive: operator.pos,
    np.invert: operator.invert,
}
_DIVISIONS = (np.divide, np.floor_divide, np.remainder, np.divmod)
_SHIFTS = (np.left_shift, np.right_shift)
_OVERFLOW = (
    "a Python integer, such as a loop's index, outgrows 64 bits here. "
    "Compute with floats, as in 2.0**i, or with np.int64 to wrap around"
)


def check_operation(ufunc: np.ufunc, operands: Sequence[Any], result: Any) -> None:
    """Of Python numbers. An integer result gets its range."""
    ranges = list(map(_range_of, operands))
    first, last = ranges[0], ranges[-1]
    if ufunc in _DIVISIONS and (0 in last if last else current().catches_arithmetic):
        _require(np.not_equal(operands[1], 0), "a Python number is divided by zero")
    if ufunc in _SHIFTS and last and last.start < 0:
        _require(np.greater_equal(operands[1], 0), "a Python integer is shifted by a negative count")
    if ufunc is np.power and first and first.start < 0 and not last:
        is_real = np.greater_equal(operands[0], 0) | np.equal(np.floor(operands[1].real), operands[1].real)
        if result.dtype.kind == "f":
            _require(is_real, "this power of a negative Python integer is complex. Add 0j to its base")
    if isinstance(result, tuple) or result.dtype.kind != "i":
        return
    values = _result_range(ufunc, *filter(None, ranges))
    if values.start >= ANY.start and values.stop <= ANY.stop:
        result.value_range = values
        return
    # What has wrapped around is off by a multiple of 2**64, which rounding can't hide.
    reals = [np.multiply(each, 1.0) for each in operands]
    estimate = reals[0] * 2.0 ** reals[1] if ufunc is np.left_shift else ufunc(*reals)
    _require(~(abs(estimate - result) > 2.0**62), _OVERFLOW)


def check_fits(number: Any, dtype: DType) -> None:
    """NumPy refuses to narrow a Python integer."""
    limits, values = np.iinfo(dtype), number.value_range
    message = f"a Python integer is out of bounds for {dtype}. Convert the array to a wider type"
    if values.start < limits.min:
        _assert(compare("sge", number.element(()), int(limits.min)), message)
    if values.stop - 1 > limits.max:
        _assert(compare("sle", number.element(()), int(limits.max)), message)


def _range_of(number: Any) -> range | None:
    """Nothing unless it is an integer."""
    if type(number) in (bool, int):
        return range(number, number + 1)
    values: range | None = getattr(number, "value_range", None)
    return values if isinstance(number, int) else None


def _result_range(ufunc: np.ufunc, *ranges: range) -> range:
    """Beyond 64 bits it is only known to be that large."""
    a, b = ranges[0], ranges[-1]
    largest = max(-a.start, a.stop - 1)
    if ufunc in _MONOTONIC:
        return _hull(_MONOTONIC[ufunc], *ranges)
    if ufunc in _SHIFTS:
        counts = range(min(max(b.start, 0), 64), min(max(b.stop, 1), 65))
        return _hull(operator.lshift if ufunc is np.left_shift else operator.rshift, a, counts)
    if ufunc is np.power:
        most = max(largest, 1) ** min(max(b.stop - 1, 0), 64)
        return range(-most if a.start < 0 else 0, most + 1)
    if ufunc is np.floor_divide:
        return _hull(operator.floordiv, a, b) if b.start > 0 else range(-largest, largest + 1)
    if ufunc is np.absolute:
        return range(largest + 1)
    if ufunc in (np.remainder, np.bitwise_and) and b.start >= 0:
        return range(b.stop)
    return ANY


def _hull(function: Callable[..., int], *ranges: range) -> range:
    corners = [function(*each) for each in product(*((x.start, x.stop - 1) for x in ranges))]
    return range(min(corners), max(corners) + 1)


def _require(condition: Any, message: str) -> None:
    """It is a plain one if the operands that it is about are."""
    if type(condition) is not np.bool_:
        _assert(condition.element(()), message)
    elif not condition:
        raise ValueError(message)


def _assert(condition: Scalar, message: str) -> None:
    if not as_integer(condition):
        AssertOp(condition, message)
