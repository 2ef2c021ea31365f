"""Summaries of a piece of a scan: a few numbers, by which the total before the piece gives that after it.

For exact ops that is the piece's own total. Floats also need to know whether the running total overflows on
the way, because it then stays infinite, and the piece's own total may overflow where the running one doesn't.
"""

import math
from collections.abc import Sequence
from functools import reduce

import ml_dtypes
import numpy as np

from meshdsl.graph.analysis.reductions import identity, zero
from meshdsl.graph.analysis.scans import RunningTotal
from meshdsl.scalar.expressions import Apply, Scalar, apply, binary, constant, post_order, select, substitute
from meshdsl.support.element_types import DTYPES
from meshdsl.tensor.dtypes import FLOAT, INT
from meshdsl.tensor.ops.number import Number, where
from meshdsl.tensor.ops.policy import NUMPY
from meshdsl.tensor.ops.scalars import TRUE, bitcast, call, every, literal, parts

Scalars = Sequence[Scalar]


class ScanSummary:
    """It has one word for each of its starts."""

    starts: Scalars

    def updated(self, words: Scalars) -> Scalars:
        """After one more iteration."""
        raise NotImplementedError

    def advanced(self, carries: Scalars, words: Scalars) -> Scalars:
        """The running totals after the piece, from those before it."""
        raise NotImplementedError

    def updated_quickly(self, words: Scalars) -> Scalars:
        return self.updated(words)

    def suffices(self, words: Scalars) -> Scalar:
        """Whether the quick updates have given a summary that can be used."""
        return TRUE


def summary_of(totals: Sequence[RunningTotal]) -> ScanSummary:
    if not all(each.combiner for each in totals):
        return _DeclaredSummary(totals)
    return _JointSummary([_of_combiner(each) for each in totals])


def _of_combiner(total: RunningTotal) -> ScanSummary:
    assert total.combiner
    start = identity(total.combiner, total.previous.type)
    term = substitute(total.store.value, {total.previous: start})
    match total.combiner:
        case "arith.addf":
            return _SumSummary(term)
        case "complex.add":
            return _ComplexSumSummary([_SumSummary(each) for each in parts(term)])
        case "arith.mulf":
            return _ProductSummary(term)
    return _ExactSummary(total.combiner, start, term)


class _ExactSummary(ScanSummary):
    def __init__(self, combiner: str, start: Scalar, term: Scalar) -> None:
        self._combiner, self.starts, self._term = combiner, [start], term

    def updated(self, words: Scalars) -> Scalars:
        return self.advanced(words, [self._term])

    def advanced(self, carries: Scalars, words: Scalars) -> Scalars:
        return [binary(self._combiner, *carries, *words)]


class _DeclaredSummary(ScanSummary):
    """The scan's own update combines totals too. The last word says whether there has been a term yet."""

    def __init__(self, totals: Sequence[RunningTotal]) -> None:
        self._totals, self._terms = totals, [each.term for each in totals if each.term]
        self.starts = [*(zero(each.type) for each in self._terms), constant(0, "i1")]

    def updated(self, words: Scalars) -> Scalars:
        pairs = zip(self._combined(words[:-1], self._terms), self._terms, strict=True)
        return [*(select(words[-1], *pair) for pair in pairs), TRUE]

    def advanced(self, carries: Scalars, words: Scalars) -> Scalars:
        pairs = zip(self._combined(carries, words[:-1]), carries, strict=True)
        return [select(words[-1], *pair) for pair in pairs]

    def _combined(self, totals: Scalars, terms: Scalars) -> Scalars:
        old = [*(each.previous for each in self._totals), *self._terms]
        new, values = dict(zip(old, [*totals, *terms], strict=True)), [x.store.value for x in self._totals]
        for each in post_order(values, new.__contains__):
            assert isinstance(each, Apply)
            operands = [new[operand] for operand in each.operands]
            new[each] = apply(
                each.name, operands, *each.types, attributes=each.attributes, position=each.position
            )
        return [new[each] for each in values]


class _JointSummary(ScanSummary):
    """Of totals that don't depend on each other."""

    def __init__(self, members: Sequence[ScanSummary]) -> None:
        self._members = members
        self.starts = [start for each in members for start in each.starts]

    def _shares(self, words: Scalars) -> list[tuple[ScanSummary, Scalars]]:
        rest = iter(words)
        return [(each, [next(rest) for _ in each.starts]) for each in self._members]

    def updated(self, words: Scalars) -> Scalars:
        return [word for each, own in self._shares(words) for word in each.updated(own)]

    def updated_quickly(self, words: Scalars) -> Scalars:
        return [word for each, own in self._shares(words) for word in each.updated_quickly(own)]

    def suffices(self, words: Scalars) -> Scalar:
        return every(each.suffices(own) for each, own in self._shares(words))

    def advanced(self, carries: Scalars, words: Scalars) -> Scalars:
        shares = zip(carries, self._shares(words), strict=True)
        return [each.advanced([carry], own)[0] for carry, (each, own) in shares]


class _ComplexSumSummary(_JointSummary):
    def advanced(self, carries: Scalars, words: Scalars) -> Scalars:
        return [call("complex.create", *super().advanced(parts(*carries), words), type=carries[0].type)]


class _FloatSummary(ScanSummary):
    """Its words are float64: the total as two, the highest and lowest levels that it has passed, and a rest.

    A number is ordinary unless it absorbs others, as infinity does. The total stops at the first term that
    isn't ordinary, and once its levels are so far apart that no running total stays ordinary through them.
    The rest is what any later term can still change.
    """

    span: float
    """The distance between the levels of the highest and the lowest ordinary number."""

    def __init__(self, term: Scalar, starts: Sequence[float]) -> None:
        self.dtype, self.starts = DTYPES[term.type], [literal(each, FLOAT) for each in starts]
        self.limits = ml_dtypes.finfo(self.dtype)  # type: ignore[no-untyped-call]
        self.term = _number(term).to(FLOAT)

    def is_ordinary(self, number: Number) -> Number:
        raise NotImplementedError

    def level(self, major: Number, minor: Number) -> Number:
        raise NotImplementedError

    def at_level(self, level: Number) -> tuple[Number, Number]:
        raise NotImplementedError

    def with_term(self, major: Number, minor: Number) -> tuple[Number, Number]:
        raise NotImplementedError

    def applied(self, carry: Number, major: Number, minor: Number) -> Number:
        raise NotImplementedError

    def with_rest(self, number: Number, rest: Number) -> Number:
        raise NotImplementedError

    def rest_of_term(self) -> Number:
        raise NotImplementedError

    def updated(self, words: Scalars) -> Scalars:
        major, minor, highest, lowest, rest = map(_number, words)
        level = self.level(major, minor)
        high, low = where(level > highest, level, highest), where(level < lowest, level, lowest)
        goes_on = self.is_ordinary(rest) & (high - low <= self.span)
        moves = goes_on & self.is_ordinary(self.term)
        total = (
            where(moves, *pair) for pair in zip(self.with_term(major, minor), (major, minor), strict=True)
        )
        extremes = where(goes_on, high, highest), where(goes_on, low, lowest)
        return [each.scalar for each in (*total, *extremes, self.with_rest(rest, self.rest_of_term()))]

    def advanced(self, carries: Scalars, words: Scalars) -> Scalars:
        major, minor, highest, lowest, rest = map(_number, words)
        carry = _number(*carries)
        totals = self.at_level(highest), self.at_level(lowest), (major, minor)
        passed = [carry, *(self.applied(carry.to(FLOAT), *each).to(self.dtype) for each in totals)]
        last = reduce(lambda earlier, later: where(self.is_ordinary(earlier), later, earlier), passed)
        return [self.with_rest(last, rest.to(self.dtype)).scalar]


class _SumSummary(_FloatSummary):
    """A compensated sum: a quarter of the total, which thus can't overflow before it stops, and the error."""

    def __init__(self, term: Scalar) -> None:
        super().__init__(term, [-0.0, 0, 0, 0, -0.0])
        self.span = float(self.limits.max) / 2 * (1 + float(self.limits.eps))

    def is_ordinary(self, number: Number) -> Number:
        return abs(number) < math.inf

    def level(self, major: Number, minor: Number) -> Number:
        return major

    def at_level(self, level: Number) -> tuple[Number, Number]:
        return level, level.like(0)

    def with_term(self, major: Number, minor: Number) -> tuple[Number, Number]:
        return _compensated(major, minor, self.term)

    def applied(self, carry: Number, major: Number, minor: Number) -> Number:
        quarter, error = _compensated(major, minor, carry)
        return where(error.eq(0), quarter * 4, quarter * 4 + error)  # Adding 0.0 would change -0.0.

    def with_rest(self, number: Number, rest: Number) -> Number:
        return number + rest

    def rest_of_term(self) -> Number:
        return where(self.is_ordinary(self.term), -0.0, self.term)

    def updated_quickly(self, words: Scalars) -> Scalars:
        """The sum of the magnitudes stands for the highest level."""
        major, minor, bound = map(_number, words[:3])
        return [
            *(each.scalar for each in (*self.with_term(major, minor), bound + abs(self.term))),
            *words[3:],
        ]

    def suffices(self, words: Scalars) -> Scalar:
        """If the terms are too small to make even the largest number overflow."""
        return (_number(words[2]) < float(self.limits.max) * float(self.limits.eps) / 32).scalar


def _compensated(quarter: Number, error: Number, term: Number) -> tuple[Number, Number]:
    """Knuth's two-sum. A quarter of a subnormal term has an error too."""
    part = term * 0.25
    total = quarter + part
    added = total - quarter
    return total, error + (((quarter - (total - added)) + (part - added)) * 4 + (term - part * 4))


class _ProductSummary(_FloatSummary):
    """The product's magnitude, as an exponent and a mantissa from 1 to 2. The rest has its sign."""

    def __init__(self, term: Scalar) -> None:
        super().__init__(term, [0, 1, 0, 0, 1])
        self.span = self.limits.maxexp - self.limits.minexp + self.limits.nmant + 2

    def is_ordinary(self, number: Number) -> Number:
        return (abs(number) < math.inf) & number.ne(0)

    def level(self, major: Number, minor: Number) -> Number:
        return major + (minor - 1)

    def at_level(self, level: Number) -> tuple[Number, Number]:
        return level.native("floor"), level - level.native("floor") + 1

    def with_term(self, major: Number, minor: Number) -> tuple[Number, Number]:
        return _times(major, minor, self.term)

    def applied(self, carry: Number, major: Number, minor: Number) -> Number:
        exponent, mantissa = _times(major, minor, carry)
        # In two steps, as no one power of two reaches the subnormal numbers and infinity.
        half = (exponent := exponent.native("maximum", -1200).native("minimum", 1200)) * 0.5
        first = half.native("floor")
        return (mantissa * _power_of_two(first) * _power_of_two(exponent - first)).native("copysign", carry)

    def with_rest(self, number: Number, rest: Number) -> Number:
        return number * rest

    def rest_of_term(self) -> Number:
        return where(self.is_ordinary(self.term), self.term.like(1).native("copysign", self.term), self.term)


def _times(exponent: Number, mantissa: Number, factor: Number) -> tuple[Number, Number]:
    is_tiny = abs(factor) < np.finfo(FLOAT).tiny
    bits = (abs(factor) * where(is_tiny, factor.like(2.0**64), 1)).view("i")
    own_exponent = bits.call("arith.shrui", 52).to(FLOAT) - where(is_tiny, factor.like(1023 + 64), 1023)
    product = mantissa * _from_bits(bits & (2**52 - 1) | 1023 << 52)
    carries = product >= 2
    return exponent + own_exponent + carries.to(FLOAT), where(carries, product * 0.5, product)


def _power_of_two(exponent: Number) -> Number:
    return _from_bits((exponent.to(INT) + 1023).call("arith.shli", 52))


def _from_bits(bits: Number) -> Number:
    return _number(bitcast(bits.scalar, FLOAT))


def _number(scalar: Scalar) -> Number:
    return Number(scalar, DTYPES[scalar.type], NUMPY)
