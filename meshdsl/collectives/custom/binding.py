"""Put checked rows in the form of our own algorithms' rounds, to be cut, priced and compiled like them."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from meshdsl.collectives import runs
from meshdsl.collectives.checker import TransferRow, by_round
from meshdsl.collectives.custom.fixed_rounds import FixedRounds
from meshdsl.collectives.patterns.pattern import BlockSends, Phase, prebuilt
from meshdsl.collectives.patterns.sizing import SizedPhases, SizedRound
from meshdsl.collectives.spec import CommSpec
from meshdsl.errors import Error
from meshdsl.support.element_types import Integers


class _ConsecutiveBlocks:
    """The blocks are the spec's own positions, cut at these offsets."""

    def __init__(self, offsets: Integers) -> None:
        self.offsets = offsets

    def spans(
        self, labels: Integers, starts: Integers, stops: Integers
    ) -> tuple[Integers, Integers, Integers]:
        return labels, starts, stops


def phases_of(fixed: FixedRounds) -> SizedPhases:
    layout, rounds = _ConsecutiveBlocks(np.unique(fixed.table[:, 3:5])), []
    for rows in (part for whole in by_round(fixed.rows) for part in _unmixed(whole)):
        table = np.array(rows)
        sources, targets, blocks = table[:, 1], table[:, 2], layout.offsets.searchsorted(table[:, 3:5])
        combines = bool(rows[0].combines)
        ends = (targets, sources) if combines else (sources, targets)
        sends = BlockSends(*ends, blocks[:, 0], blocks[:, 1])
        rounds.append(SizedRound(prebuilt(sends), layout, combines))
    return [Phase(rounds)] if rounds else []


def _unmixed(rows: list[TransferRow]) -> list[list[TransferRow]]:
    """A round that runs either combines or overwrites. One that does both becomes two, in a safe order."""
    combining, copying = ([row for row in rows if row.combines == wanted] for wanted in (1, 0))
    if not (combining and copying):
        return [rows]
    if not (spoiled := _first_spoiled(combining, copying)):
        return [combining, copying]
    if not _first_spoiled(copying, combining):
        return [copying, combining]
    raise Error(
        f"{spoiled}. That round both combines and overwrites elements that it also sends, so it can't run "
        "as one that combines and one that overwrites. Make two rounds of it."
    )


def _first_spoiled(earlier: Sequence[TransferRow], later: Sequence[TransferRow]) -> TransferRow | None:
    """A later transfer that would send what an earlier one has changed."""
    arrivals = defaultdict(list)
    for row in earlier:
        arrivals[row.target].append(row)
    return next((x for x in later for y in arrivals[x.source] if x.start < y.stop and y.start < x.stop), None)


def relayed_elements(fixed: FixedRounds, spec: CommSpec, ranks: int) -> Integers:
    """A rank needs room for the whole of each piece that only passes through it."""
    _, _, targets, starts, stops, _ = fixed.table.T
    bounds = runs.offsets(np.array([piece.size for piece in spec.pieces], dtype=np.int64))
    rows, numbers = runs.expand(bounds.searchsorted(starts, "right") - 1, bounds.searchsorted(stops))
    elements = np.zeros(ranks, dtype=np.int64)
    for rank, number in set(zip(targets[rows].tolist(), numbers.tolist(), strict=True)):
        size, holders, receivers = spec.pieces[number]
        elements[rank] += size * (rank not in holders and rank not in receivers)
    return elements
