"""Traced Python integers, such as a loop's index. A run stops where one outgrows its 64 bits.

Each carries the range of its values, and is checked only where that doesn't settle it.
"""

import operator
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np

from meshdsl.frontends.numpy.recording import DATA, current, retrace_with
from meshdsl.frontends.numpy.sites import arguments_in, sites_in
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
_GROWING = (np.multiply, np.power, np.left_shift)
_MOST_UNROLLED = 256
"""A loop of no more iterations unrolls if its integers may need more than 64 bits, as a factorial does."""
_MOST_ITERATIONS = 2**53
"""More than any run lasts."""
_COUNTER = range(-(2**48), 2**48)
_LARGEST_STEP = 2**12
"""A number that a loop changes by no more than this can't get from `_COUNTER` to an overflow in any run."""
_SHIFTS = (np.left_shift, np.right_shift)
OVERFLOW = (
    "a Python integer, such as a loop's index, outgrows 64 bits here. "
    "Compute with floats, as in 2.0**i, or with np.int64 to wrap around"
)


def check_operation(ufunc: np.ufunc, operands: Sequence[Any], result: Any) -> None:
    """Of Python numbers. An integer result gets its range."""
    ranges = list(map(_range_of, operands))
    first, last = ranges[0], ranges[-1]
    if ufunc in _DIVISIONS and (0 in last if last else current().checks_divisions or current().loop_origins):
        require(np.not_equal(operands[1], 0), "a Python number is divided by zero")
    if ufunc in _SHIFTS and last and last.start < 0:
        require(np.greater_equal(operands[1], 0), "a Python integer is shifted by a negative count")
    may_be_negative = first.start < 0 if first else current().loop_origins
    if ufunc is np.power and may_be_negative and not last and result.dtype.kind == "f":
        is_real = np.greater_equal(operands[0], 0) | np.equal(np.floor(operands[1].real), operands[1].real)
        require(is_real, "this power of a negative Python number is complex. Add 0j to its base")
    if isinstance(result, tuple) or result.dtype.kind != "i":
        return
    values = _result_range(ufunc, *filter(None, ranges))
    if values.start >= ANY.start and values.stop <= ANY.stop:
        result.value_range = values
        return
    origins = current().origins
    may_double = first == last == ANY and not arguments_in(origins)
    if (ufunc in _GROWING or may_double) and DATA not in origins and sites_in(origins):
        retrace_with(arguments_in(origins))
        retrace_with(sites_in(origins, _MOST_UNROLLED), "its integers may outgrow 64 bits")
    # What has wrapped around is off by a multiple of 2**64, which rounding can't hide.
    reals = [np.multiply(each, 1.0) for each in operands]
    estimate = reals[0] * 2.0 ** reals[1] if ufunc is np.left_shift else ufunc(*reals)
    require(~(abs(estimate - result) > 2.0**62), OVERFLOW)


def has_negative_exponent(base: Any, exponent: Any) -> bool:
    """Whether Python's power of these integers is a float. A loop unrolls if that changes as it runs."""
    if not (_range_of(base) and (values := _range_of(exponent))) or values.start >= 0:
        return False
    if values.stop > 1 and DATA not in (origins := exponent.origins()):
        retrace_with(arguments_in(origins) | sites_in(origins, _MOST_UNROLLED))
    return values.stop <= 1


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


def range_of(number: Any) -> range:
    """The values that a traced or a plain number can take as an integer."""
    if (values := _range_of(number)) is not None:
        return values
    if number.dtype.kind not in "biu" or number.dtype == np.uint64:
        return ANY
    return (
        range(2)
        if number.dtype.kind == "b"
        else range(np.iinfo(number.dtype).min, np.iinfo(number.dtype).max + 1)
    )


def hull(*ranges: range) -> range:
    return range(min(each.start for each in ranges), max(each.stop for each in ranges))


def index_range(lower: Any, upper: Any) -> range:
    """That of a loop's index. `upper` is None if it has no bound."""
    firsts, ends = range_of(lower), ANY if upper is None else range_of(upper)
    return range(firsts.start, max(min(ends.stop - 1, firsts.stop + _MOST_ITERATIONS), firsts.start + 1))


def counter_range(first: range) -> range:
    """What to assume at first of an integer that a loop carries."""
    is_small = 2 * _COUNTER.start < first.start and first.stop < 2 * _COUNTER.stop
    return ANY if not is_small else range(_COUNTER.stop) if first.start >= 0 else _COUNTER


def widened_range(assumed: range, final: range) -> range:
    """What to assume of it, given the values that an iteration then leaves."""
    if max(_COUNTER.start - final.start, final.stop - _COUNTER.stop) > _LARGEST_STEP:
        return ANY
    return hull(assumed, _COUNTER) if final.start < 0 else assumed


def _result_range(ufunc: np.ufunc, *ranges: range) -> range:
    """Beyond 64 bits it is only known to be that large."""
    a, b = ranges[0], ranges[-1]
    largest = max(-a.start, a.stop - 1)
    if ufunc in _MONOTONIC:
        return monotonic_range(_MONOTONIC[ufunc], *ranges)
    if ufunc in _SHIFTS:
        counts = range(min(max(b.start, 0), 64), min(max(b.stop, 1), 65))
        return monotonic_range(operator.lshift if ufunc is np.left_shift else operator.rshift, a, counts)
    if ufunc is np.power:
        most = max(largest, 1) ** min(max(b.stop - 1, 0), 64)
        return range(-most if a.start < 0 else 0, most + 1)
    if ufunc is np.floor_divide:
        return monotonic_range(operator.floordiv, a, b) if b.start > 0 else range(-largest, largest + 1)
    if ufunc is np.absolute:
        return range(largest + 1)
    if ufunc in (np.remainder, np.bitwise_and) and b.start >= 0:
        return range(b.stop)
    return ANY


def monotonic_range(function: Callable[..., int], *ranges: range) -> range:
    corners = [function(*each) for each in product(*((x.start, x.stop - 1) for x in ranges))]
    return range(min(corners), max(corners) + 1)


def require(condition: Any, message: str) -> None:
    """It is a plain one if the operands that it is about are."""
    if type(condition) is not np.bool_:
        _assert(condition.element(()), message)
    elif not condition:
        raise ValueError(message)


def _assert(condition: Scalar, message: str) -> None:
    if not as_integer(condition):
        AssertOp(condition, message)
