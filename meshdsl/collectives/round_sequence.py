"""The rounds of an exchange as they run, built only when they are looked at."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import overload

from meshdsl.collectives.patterns.pattern import Phase
from meshdsl.collectives.patterns.sizing import Payloads, SizedRound
from meshdsl.collectives.rounds import Round
from meshdsl.collectives.segmentation import EAGER_OVER_TCP, MOST_TRANSFERS, SegmentedRound, Segmenter
from meshdsl.topology.network import Network


class CollectiveRounds(Sequence[Round]):
    """An algorithm's rounds, chunked and segmented to suit `network`. Empty rounds are left out."""

    def __init__(
        self, phases: Sequence[Phase[SizedRound]], network: Network, itemsize: int, *, segments: bool = True
    ) -> None:
        self.phases = phases
        self.itemsize = itemsize
        self._segmenter = Segmenter(network, itemsize, lambda: self._is_small, segments)

    def segmented(self, whole: SizedRound) -> SegmentedRound:
        return SegmentedRound(whole, self._segmenter)

    def _whole_rounds(self) -> Iterator[SizedRound]:
        return (each for phase in self.phases for each in phase.rounds)

    def payloads(self) -> Iterator[Payloads]:
        """What each of the algorithm's rounds sends, before it is cut."""
        return (payloads for each in self._whole_rounds() if len((payloads := each.payloads()).sizes))

    @cached_property
    def _is_small(self) -> bool:
        """Stops early, so that pricing a large ring needn't visit all its rounds."""
        totals = accumulate(int(each.sizes.sum()) * self.itemsize for each in self.payloads())
        return all(total <= MOST_TRANSFERS * EAGER_OVER_TCP for total in totals)

    @cached_property
    def _contents(self) -> tuple[list[tuple[SizedRound, int]], int]:
        """Each round as a whole one and an index into that, and the bytes of them all."""
        places, nbytes = [], 0
        for whole in self._whole_rounds():
            segmented = self.segmented(whole)
            places += [(whole, at) for at in range(len(segmented))]
            nbytes += segmented.nbytes
        return places, nbytes

    @property
    def nbytes(self) -> int:
        return self._contents[1]

    def __len__(self) -> int:
        return len(self._contents[0])

    @overload
    def __getitem__(self, index: int) -> Round: ...
    @overload
    def __getitem__(self, index: slice) -> list[Round]: ...
    def __getitem__(self, index: int | slice) -> Round | list[Round]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        whole, at = self._contents[0][index]
        return self.segmented(whole).build(at)

    def __iter__(self) -> Iterator[Round]:
        return (
            each.build(at) for each in map(self.segmented, self._whole_rounds()) for at in range(len(each))
        )

    def __repr__(self) -> str:
        return f"<{len(self)} rounds>"
