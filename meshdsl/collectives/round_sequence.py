"""An algorithm's rounds, built only when they are looked at."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, overload

import numpy as np

from meshdsl.collectives.algorithms.block_layout import BlockLayout
from meshdsl.collectives.algorithms.patterns import PatternRound
from meshdsl.collectives.algorithms.sized_patterns import SizedPattern
from meshdsl.collectives.rounds import Round
from meshdsl.support.element_types import Integers


class Messages(NamedTuple):
    """As much of a round as pricing needs."""

    sources: Integers
    targets: Integers
    nbytes: Integers


class PlannedRound(NamedTuple):
    """A step with its data. One that combines runs against the direction of its moves."""

    step: PatternRound
    layout: BlockLayout
    itemsize: int
    combines: bool

    def messages(self) -> Messages:
        moves, pairs = self.step().by_pair
        offsets = self.layout.offsets
        sizes = np.add.reduceat(offsets[moves.last] - offsets[moves.first], pairs)
        sent = sizes.nonzero()[0]
        sources, targets = moves.sources[pairs[sent]], moves.targets[pairs[sent]]
        if self.combines:
            sources, targets = targets, sources
        return Messages(sources, targets, sizes[sent] * self.itemsize)

    def build(self) -> Round:
        moves, pairs = self.step().by_pair
        pair_of_move = pairs.searchsorted(np.arange(len(moves.first)), side="right")
        pair, starts, stops = self.layout.spans(pair_of_move, moves.first, moves.last)
        first_spans = np.append(np.unique(pair, return_index=True)[1], len(pair))
        return Round(*self.messages(), self.combines, np.stack([starts, stops], axis=1), first_spans)


class Passage(NamedTuple):
    rounds: Sequence[PlannedRound]
    repeats: bool
    """Whether its rounds all send about as much between the same ranks."""


class CollectiveRounds(Sequence[Round]):
    """A flow run backwards to reduce, then a flow run forwards to spread. Empty rounds are left out."""

    def __init__(self, reducing: SizedPattern | None, spreading: SizedPattern | None, itemsize: int) -> None:
        self.passages: list[Passage] = []
        for flow, combines in ((reducing, True), (spreading, False)):
            if flow:
                order = slice(None, None, -1 if combines else 1)
                even = bool(flow.layout.sizes.max() <= 1.05 * flow.layout.sizes.min())
                for stage in flow.stages[order]:
                    rounds = [
                        PlannedRound(step, flow.layout, itemsize, combines) for step in stage.steps[order]
                    ]
                    self.passages.append(Passage(rounds, stage.repeats and even))

    @cached_property
    def _filled(self) -> list[tuple[PlannedRound, int]]:
        planned = (each for passage in self.passages for each in passage.rounds)
        return [(each, total) for each in planned if (total := int(each.messages().nbytes.sum()))]

    @property
    def nbytes(self) -> int:
        return sum(total for _, total in self._filled)

    def __len__(self) -> int:
        return len(self._filled)

    @overload
    def __getitem__(self, index: int) -> Round: ...
    @overload
    def __getitem__(self, index: slice) -> list[Round]: ...
    def __getitem__(self, index: int | slice) -> Round | list[Round]:
        if isinstance(index, slice):
            return [planned.build() for planned, _ in self._filled[index]]
        return self._filled[index][0].build()

    def __iter__(self) -> Iterator[Round]:
        return (planned.build() for planned, _ in self._filled)

    def __repr__(self) -> str:
        return f"<{len(self)} rounds>"
