"""The search, digit by digit, for the entry at one place in the order of all ranks' sorted pieces."""

from collections.abc import Sequence
from itertools import accumulate

from mlir import ir
from mlir.dialects import arith

from meshdsl.emit.sorting.entries import Entry, EntryFormat, Row, either, lexically_less
from meshdsl.mlir.control import for_with_results
from meshdsl.mlir.indices import Index, index, is_equal, is_less, minus, plus, select
from meshdsl.mlir.memrefs import load_index, sizes_of, store_index
from meshdsl.spmd.phases.sort import Search

_PLACE, _BELOW, _BITS_FOUND, _FIRST_PART = range(4)
"""The words of the state. The parts are the keys' ordinals and the piece, with 0 for the bits not yet found.

Never do more entries come before them than before the place, and `_BELOW` is how many do.
"""


class SearchState:
    def __init__(self, search: Search, words: ir.Value, indices: Sequence[Index]) -> None:
        self._search, self._words, self._indices = search, words, indices

    def start(self, place: Index) -> None:
        least = [-(2 ** (width - 1)) for width in self._search.widths[:-1]]
        self._store(_PLACE, [place, 0, 0, *least, 0])

    def count(self, piece: Row, number: ir.Value, counts: ir.Value) -> None:
        """For each next digit but 0."""

        def step(digit: ir.Value, earlier: list[ir.Value]) -> list[ir.Value]:
            below = self._below(piece, number, self._parts(digit), earlier[0])
            store_index(below, counts, *self._indices, minus(digit, 1))
            return [below]

        for_with_results(1, 2**self._search.digit_bits, [index(0)], step)

    def choose(self, counts: ir.Value) -> None:
        """Takes the greatest digit that doesn't pass the place."""

        def step(digit: ir.Value, best: list[ir.Value]) -> list[ir.Value]:
            count = load_index(counts, *self._indices, minus(digit, 1))
            return either(is_less(self._word(_PLACE), count), best, [digit, count])

        digit, below = for_with_results(1, 2**self._search.digit_bits, [index(0), self._word(_BELOW)], step)
        self._store(
            _BELOW, [below, plus(self._word(_BITS_FOUND), self._search.digit_bits), *self._parts(digit)]
        )

    def found(self, piece: Row, number: ir.Value) -> tuple[Index, ir.Value]:
        """At last: how many of the piece's entries come before the place, and whether it has that one."""
        parts = self._parts(index(0))
        has_it, ties = is_equal(parts[-1], number), minus(self._word(_PLACE), self._word(_BELOW))
        return plus(self._below(piece, number, parts, 0), select(has_it, ties, 0)), has_it

    def _below(self, piece: Row, number: ir.Value, parts: Sequence[ir.Value], least: Index) -> ir.Value:
        format = EntryFormat(self._search.keys, piece)

        def is_before(entry: Entry) -> ir.Value:
            ordinals = (arith.index_cast(ir.IndexType.get(), each) for each in format.ordinals(entry))
            return lexically_less([*ordinals, number], parts)

        return format.search(piece, least, sizes_of(piece[0])[0], is_before)

    def _parts(self, digit: ir.Value) -> list[ir.Value]:
        """With this next digit."""
        parts, widths = [], self._search.widths
        for at, (width, end) in enumerate(zip(widths, accumulate(widths), strict=True)):
            shift = index(minus(end - self._search.digit_bits, self._word(_BITS_FOUND)))
            is_next = arith.cmpi(arith.CmpIPredicate.ult, shift, index(width))
            shifted = arith.shli(select(is_next, digit, 0), select(is_next, shift, 0))
            parts.append(arith.addi(self._word(_FIRST_PART + at), shifted))
        return parts

    def _word(self, at: int) -> ir.Value:
        return load_index(self._words, *self._indices, at)

    def _store(self, first: int, values: Sequence[Index]) -> None:
        for at, value in enumerate(values, first):
            store_index(value, self._words, *self._indices, at)
