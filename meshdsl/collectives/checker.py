"""Check that rounds solve their spec, by running them on symbols in place of numbers.

Rounds can't deadlock: each transfer is a send and its receive in the same round of both ranks, and a rank
posts a whole round before it waits. What would be a deadlock elsewhere is here a send that comes too early.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

from meshdsl.collectives.spec import CommSpec
from meshdsl.errors import Error

MOST_STEPS = 2**23
"""Bounds the time and memory of a check. A step follows one block through one transfer."""


class TransferRow(NamedTuple):
    """One range of elements that one rank sends another."""

    round: int
    source: int
    target: int
    start: int
    stop: int
    combines: int

    def __str__(self) -> str:
        return (
            f"in round {self.round}, rank {self.source} sends "
            f"range({self.start}, {self.stop}) to rank {self.target}"
        )


def check(spec: CommSpec, rows: Sequence[TransferRow], ranks: int) -> None:
    """The rows are in the order of their rounds, and within one in the order in which a target combines."""
    size = sum(piece.size for piece in spec.pieces)
    for row in rows:
        if not (0 <= row.source < ranks and 0 <= row.target < ranks):
            raise Error(f"{row}, but the mesh has {ranks} ranks. Use those from 0 to {ranks - 1}.")
        if row.source == row.target:
            raise Error(f"{row}, which is itself. Leave that transfer out.")
        if not 0 <= row.start < row.stop <= size:
            raise Error(f"{row}, but the elements are range({size}). Send a part of those.")
        if row.combines and not spec.reduces:
            raise Error(f"{row} to be combined, but this exchange only copies. Leave out combines=True.")
    state = _SymbolicRanks(spec, rows)
    for transfers in by_round(rows):
        state.run(transfers)
    state.check_results()


def by_round(rows: Sequence[TransferRow]) -> Iterator[list[TransferRow]]:
    return (list(transfers) for _, transfers in groupby(rows, key=lambda row: row.round))


class _SymbolicRanks:
    """What each rank has of each block, which is a run of elements that no piece or transfer divides.

    A value is the number of a reduction tree. Equal trees have equal numbers, whichever way round each sum is
    written, and so stand for equal bits.
    """

    def __init__(self, spec: CommSpec, rows: Sequence[TransferRow]) -> None:
        starts = [0, *accumulate(piece.size for piece in spec.pieces)]
        self._reduces = spec.reduces
        self._cuts = sorted({*starts, *(row.start for row in rows), *(row.stop for row in rows)})
        self._block_at = {cut: block for block, cut in enumerate(self._cuts)}
        if sum(self._block_at[row.stop] - self._block_at[row.start] for row in rows) > MOST_STEPS:
            raise Error("its ranges cut each other into too many parts to check. Use fewer, longer ones.")
        self._pieces = [spec.pieces[bisect_right(starts, cut) - 1] for cut in self._cuts[:-1]]
        holders = {rank for piece in spec.pieces for rank in piece.holders}
        self._terms = [1 << rank for rank in range(max(holders, default=0) + 1)]
        """For each tree, a bit for each rank whose term is in it. The first trees are the ranks' own."""
        self._sums: dict[tuple[int, int], int] = {}
        self._values = [{rank: rank * spec.reduces for rank in piece.holders} for piece in self._pieces]
        self._losses: dict[int, list[tuple[TransferRow, int]]] = defaultdict(list)
        """By block, the transfers that overwrote terms which they didn't bring, and those terms."""

    def run(self, transfers: Sequence[TransferRow]) -> None:
        arrivals = [
            (row, block, self._sent(row, block))
            for row in transfers
            for block in range(self._block_at[row.start], self._block_at[row.stop])
        ]
        earliest: dict[tuple[int, int], TransferRow] = {}
        for row, block, value in arrivals:
            other = earliest.get((row.target, block))
            if other and not (row.combines and other.combines):
                remedy = "Give both combines=True, or a round each." if self._reduces else "Leave one out."
                raise Error(
                    f"{row}, which gets {self._elements(block)} from rank {other.source} in the same round, "
                    f"so one would overwrite the other. {remedy}"
                )
            earliest[row.target, block] = row
            receive = self._combined if row.combines else self._overwritten
            self._values[block][row.target] = receive(row, block, value)

    def _sent(self, row: TransferRow, block: int) -> int:
        if row.source not in self._values[block]:
            raise Error(
                f"{row}, but doesn't have {self._elements(block)} when that round begins. "
                "Send it in a round after the one in which it arrives."
            )
        return self._values[block][row.source]

    def _combined(self, row: TransferRow, block: int, value: int) -> int:
        if (there := self._values[block].get(row.target)) is None:
            raise Error(
                f"{row}, which has nothing to combine {self._elements(block)} with. "
                "Leave out combines=True the first time that a relay gets an element."
            )
        if twice := self._terms[value] & self._terms[there]:
            raise Error(
                f"{row}, whose {self._elements(block)} then counts the term of rank {_lowest(twice)} twice. "
                "Send each term once, and a finished result without combines=True."
            )
        tree = self._sums.setdefault((min(value, there), max(value, there)), len(self._terms))
        if tree == len(self._terms):
            self._terms.append(self._terms[value] | self._terms[there])
        return tree

    def _overwritten(self, row: TransferRow, block: int, value: int) -> int:
        if (there := self._values[block].get(row.target)) is None:
            return value
        if not self._reduces:
            raise Error(f"{row}, which has {self._elements(block)} already. Send it only what it lacks.")
        if lost := self._terms[there] & ~self._terms[value]:
            self._losses[block].append((row, lost))
        return value

    def check_results(self) -> None:
        for block, (piece, values) in enumerate(zip(self._pieces, self._values, strict=True)):
            wanted = sum(1 << rank for rank in piece.holders) if self._reduces else 0
            for rank in piece.receivers:
                if rank not in values:
                    raise Error(
                        f"{self._elements(block)} never arrives at rank {rank}. "
                        f"Send it there from a rank that has it, such as {piece.holders[0]}."
                    )
                if missing := wanted & ~self._terms[values[rank]]:
                    raise self._left_out(block, rank, missing)
                if values[rank] != values[first := piece.receivers[0]]:
                    raise Error(
                        f"ranks {first} and {rank} combine the terms of {self._elements(block)} in different "
                        "orders, so their bits could differ. Reduce it on one rank, and copy it from there."
                    )

    def _left_out(self, block: int, rank: int, missing: int) -> Error:
        elements = self._elements(block)
        for row, lost in self._losses[block]:
            if lost & missing:
                return Error(
                    f"{row}, and overwrites the partial result there, so the term of rank "
                    f"{_lowest(lost & missing)} is left out of {elements}. Give it combines=True."
                )
        return Error(
            f"after the last round, the term of rank {_lowest(missing)} is left out of {elements} on rank "
            f"{rank}. Send it that term with combines=True, or the finished result."
        )

    def _elements(self, block: int) -> range:
        return range(self._cuts[block], self._cuts[block + 1])


def _lowest(terms: int) -> int:
    return (terms & -terms).bit_length() - 1
