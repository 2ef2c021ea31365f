"""A vectorised quicksort, with sorting networks for the short ranges that it leaves."""

from collections.abc import Callable, Sequence
from functools import partial

from mlir import ir
from mlir.dialects import arith, memref, scf

from meshdsl.emit.sorting.entries import (
    Entry,
    EntryFormat,
    Row,
    either,
    inverted,
    lane,
    number,
    population,
    shuffled,
)
from meshdsl.emit.sorting.networks import sorted_vectors
from meshdsl.mlir.build import integer
from meshdsl.mlir.control import for_loop, for_with_results, if_else, if_then, while_loop
from meshdsl.mlir.indices import (
    Index,
    index,
    is_equal,
    is_less,
    is_nonzero,
    minus,
    plus,
    quotient,
    select,
    times,
)

_GOLDEN_RATIO = 0x9E3779B97F4A7C15 - 2**64
"""The multiplier of Fibonacci hashing."""
_MOST_UNROLLED = 4
_BLOCKS_PREFETCHED = 4


class Quicksort:
    """`vectors` is the size of the largest network. More run faster, and take longer to compile."""

    def __init__(self, format: EntryFormat, vectors: int) -> None:
        self.format, self._vectors = format, vectors

    def sort_into(self, source: Row, target: Row, length: Index) -> None:
        """Stable, since entries that tie are either alike or put back in their first order."""
        format = self.format
        if format.has_unlike_ties:
            self._sort_floats(source, target, length)
            return
        with for_loop(0, length) as at:
            format.put(format.get(source, at), target, at)
        self.sort(target, 0, length)

    def sort(self, row: Row, begin: Index, end: Index) -> None:
        """In place."""
        self.format.call(f"quicksort{self._vectors}", [begin, end, *row], self._define)

    def _sort_floats(self, source: Row, target: Row, length: Index) -> None:
        format, element = self.format, self.format.elements[0]
        descending, zero = format.keys[0].descending, number(element, 0)

        def copy(at: ir.Value, counts: list[ir.Value]) -> list[ir.Value]:
            value = memref.load(source[0], [at])
            is_nan = arith.cmpf(arith.CmpFPredicate.UNO, value, value)
            memref.store(arith.select(is_nan, number(element, float("inf")), value), target[0], [at])
            bits = arith.bitcast(integer(element.width), value)
            is_minus_zero = is_equal(bits, number(bits.type, -(2 ** (element.width - 1))))
            ones = (arith.index_castui(ir.IndexType.get(), each) for each in (is_nan, is_minus_zero))
            return list(map(arith.addi, counts, ones))

        nans, minus_zeros = for_with_results(0, length, [index(0)] * 2, copy)
        self.sort(target, 0, length)

        def put_back(at: ir.Value, places: list[ir.Value]) -> list[ir.Value]:
            value = memref.load(source[0], [at])
            tests = [
                arith.cmpf(each, value, zero) for each in (arith.CmpFPredicate.UNO, arith.CmpFPredicate.OEQ)
            ]
            for test, place in zip(tests, places, strict=True):
                with if_then(test):
                    memref.store(value, target[0], [place])
            return [select(test, plus(place, 1), place) for test, place in zip(tests, places, strict=True)]

        with if_then(is_nonzero(plus(nans, minus_zeros))):
            origin = [zero if format.holds_floats else number(integer(element.width), 0)]
            first_zero = format.search(target, 0, length, lambda entry: format.precedes(entry, origin))
            for_with_results(
                0, length, [index(0 if descending else minus(length, nans)), first_zero], put_back
            )

    def _define(self, begin: ir.Value, end: ir.Value, *row: ir.Value) -> None:
        """Recurs into the shorter side only, which bounds the stack."""
        format = self.format

        def divide(begin: ir.Value, end: ir.Value) -> Sequence[Index]:
            pivot = self._pivot(row, begin, end)
            middle = self._partition(
                row, begin, end, lambda x: format.precedes(x, pivot), min(_MOST_UNROLLED, self._vectors // 2)
            )
            branch = scf.IfOp(is_equal(middle, begin), [begin.type] * 2, has_else=True)
            with ir.InsertionPoint(branch.then_block):
                # The pivot is the least, so its equals are in place once they come first.
                after = self._partition(row, begin, end, lambda x: inverted(format.precedes(pivot, x)), 1)
                scf.YieldOp([after, end])
            with ir.InsertionPoint(branch.else_block):
                sides, left_is_shorter = (
                    ([begin, middle], [middle, end]),
                    is_less(minus(middle, begin), minus(end, middle)),
                )
                self.sort(row, *either(left_is_shorter, *sides))
                scf.YieldOp(either(left_is_shorter, *reversed(sides)))
            return list(branch.results)

        longest = self._vectors * format.lanes
        begin, end = while_loop([begin, end], lambda low, high: is_less(longest, minus(high, low)), divide)
        self._sort_short(row, begin, minus(end, begin), self._vectors)

    def _pivot(self, row: Row, begin: ir.Value, end: ir.Value) -> Entry:
        """A median of medians of 27 entries, from places that no pattern in the data is likely to follow."""
        format, lanes = self.format, self.format.lanes
        third = quotient(minus(end, plus(begin, lanes)), 3)
        noise = times(arith.xori(times(begin, _GOLDEN_RATIO), end), _GOLDEN_RATIO)
        start = plus(begin, arith.mului_extended(noise, third)[1])
        median = self._median(*(format.load(row, plus(start, times(third, at))) for at in range(3)))
        for step in (1, 3):
            turns = ([(at + by) % lanes for at in range(lanes)] for by in (step, 2 * step))
            median = self._median(median, *map(partial(shuffled, median, median), turns))
        return format.broadcast([lane(each, 0) for each in median])

    def _median(self, first: Entry, second: Entry, third: Entry) -> Entry:
        low, high = self.format.ordered(first, second)
        return self.format.ordered(low, self.format.ordered(high, third)[0])[1]

    def _partition(
        self, row: Row, begin: Index, end: Index, goes_left: Callable[[Entry], ir.Value], unroll: int
    ) -> ir.Value:
        """In place. Returns where the right side begins.

        A block from each end waits in registers, which leaves room to write to both sides. The next block
        is read from the end that has less room, before the last is written, so that it needn't wait for that.
        """
        format, lanes = self.format, self.format.lanes
        block, offsets = unroll * lanes, range(0, unroll * lanes, lanes)
        distance = _BLOCKS_PREFETCHED * block

        def deal(
            entry: Entry, left: Index, right: Index, mask: ir.Value | None = None
        ) -> tuple[Index, Index]:
            lefts = goes_left(entry) if mask is None else arith.andi(goes_left(entry), mask)
            rights = inverted(lefts) if mask is None else arith.xori(lefts, mask)
            count = population(lefts)
            right = plus(right, count, -lanes) if mask is None else minus(right, population(rights))
            format.compress(entry, row, left, lefts)
            format.compress(entry, row, right, rights)
            return plus(left, count), right

        def load_block(start: Index) -> list[ir.Value]:
            return [value for at in offsets for value in format.load(row, plus(start, at))]

        def entries(values: Sequence[ir.Value]) -> list[Entry]:
            return [values[at : at + len(row)] for at in range(0, len(values), len(row))]

        def step(low: ir.Value, high: ir.Value, left: Index, right: Index, *held: ir.Value) -> list[Index]:
            from_low = is_less(minus(low, left), minus(right, high))
            start = select(from_low, low, minus(high, block))
            following = load_block(start)
            ahead = plus(start, select(from_low, distance, -distance))
            for column in row:
                for at in offsets:
                    memref.prefetch(column, [plus(ahead, at)], False, 3, True)
            for entry in entries(held):
                left, right = deal(entry, left, right)
            return [
                select(from_low, plus(low, block), low),
                select(from_low, high, start),
                left,
                right,
                *following,
            ]

        left: Index
        right: Index
        first = load_block(begin)
        low, high, left, right, *last = while_loop(
            [plus(begin, block), minus(end, block), begin, end, *load_block(minus(end, block))],
            lambda low, high, *_: is_less(block - 1, minus(high, low)),
            step,
        )
        masks = [format.first_lanes(minus(high, plus(low, at))) for at in offsets]
        rest = [
            (format.load(row, plus(low, at), mask), mask) for at, mask in zip(offsets, masks, strict=True)
        ]
        for entry, mask in [*rest, *((each, None) for each in entries(first + last))]:
            left, right = deal(entry, left, right, mask)
        return index(left)

    def _sort_short(self, row: Row, begin: Index, length: Index, vectors: int) -> None:
        """By the smallest network that is large enough."""
        format = self.format
        if vectors == 2:
            self._sort_by_network(row, begin, length, vectors)
            return
        larger, smaller = if_else(is_less(vectors // 2 * format.lanes, length))
        with larger:
            self._sort_by_network(row, begin, length, vectors)
        with smaller:
            self._sort_short(row, begin, length, vectors // 2)

    def _sort_by_network(self, row: Row, begin: Index, length: Index, vectors: int) -> None:
        format, offsets = self.format, range(0, vectors * self.format.lanes, self.format.lanes)
        # The first half is full, or a smaller network would do.
        masks = [
            format.first_lanes(format.lanes if vectors > 2 and at < offsets.stop // 2 else minus(length, at))
            for at in offsets
        ]
        places = [(row, plus(begin, at), mask) for at, mask in zip(offsets, masks, strict=True)]
        entries = sorted_vectors(format, [format.load(*place) for place in places])
        for entry, place in zip(entries, places, strict=True):
            format.store(entry, *place)
