"""One rank's copies and messages in an exchange.

Every buffer is flat here. A piece that lies in one run is sent from its place, and received into it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from meshdsl.collectives.rounds import Transfer
from meshdsl.collectives.spec import Piece
from meshdsl.emit.communication.message_sizes import MessageSizes
from meshdsl.sharding.boxes import Box
from meshdsl.spmd.communication_steps import ExchangeStep
from meshdsl.support.element_types import Integers

Place = int
"""A buffer: the position of one of the exchange's tensors, or one of these."""
SCRATCH = -1
"""For pieces that must be packed, or that only pass through."""
_STAGING = -2
"""For the messages of one round. It follows the scratch, in the same buffer."""


class Region(NamedTuple):
    """Elements of a flat buffer, from an offset, with a count and a stride for each dimension."""

    place: Place
    offset: int
    counts: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def dense(cls, place: Place, offset: int, counts: Sequence[int]) -> "Region":
        return cls(
            place, offset, tuple(counts), tuple(int(np.prod(counts[dim + 1 :])) for dim in range(len(counts)))
        )

    @classmethod
    def of(cls, place: Place, box: Box, stored: Box) -> "Region":
        strides = cls.dense(place, 0, list(map(len, stored))).strides
        offset = sum(
            (span.start - whole.start) * stride
            for span, whole, stride in zip(box, stored, strides, strict=True)
        )
        return cls(place, offset, tuple(map(len, box)), strides)

    @property
    def size(self) -> int:
        return int(np.prod(self.counts))

    @property
    def is_one_run(self) -> bool:
        return (
            sum((count - 1) * stride for count, stride in zip(self.counts, self.strides, strict=True))
            < self.size
        )


class Part(NamedTuple):
    """One of an exchange's moves, with the places of its two sides."""

    move: ExchangeStep
    source: Place
    target: Place

    def in_source(self, rank: int, box: Box) -> Region:
        return Region.of(self.source, box, self.move.source.storage.boxes[rank])

    def in_target(self, rank: int, box: Box) -> Region:
        return Region.of(self.target, box, self.move.result.storage.boxes[rank])


_Copy = tuple[bool, Region, Region]
_Message = tuple[bool, int, Region, int]


class Itinerary:
    def __init__(self, rank: int, pieces: list[tuple[Part, Piece, Box]], starts: Integers) -> None:
        """`starts` has the position of each piece's first element in the demand, and of the end."""
        self._rank, self._pieces, self._starts = rank, pieces, starts
        self._homes: dict[int, Region] = {}
        self._rounds: list[tuple[list[_Copy], list[_Message], list[_Copy]]] = []
        self._closing: list[_Copy] = []
        self.opening: list[_Copy] = []
        self.landings: dict[tuple[Part, Box], list[Region]] = defaultdict(list)
        self.scratch = self.staging = 0

    def settled(self, region: Region) -> Region:
        if region.place == _STAGING:
            return region._replace(place=SCRATCH, offset=self.scratch + region.offset)
        return region

    def stages(self) -> Iterator[tuple[list[_Copy], list[_Message]]]:
        pending = self.opening
        for packing, messages, unpacking in self._rounds:
            yield pending + packing, messages
            pending = unpacking
        if pending or self._closing:
            yield pending + self._closing, []

    def add_round(self, transfers: list[Transfer], longest: MessageSizes, width: int) -> None:
        """A width says that the messages are compressed, by rows of that many elements."""
        sent = [span for transfer in transfers if transfer.source == self._rank for span in transfer.spans]
        packing: list[_Copy] = []
        unpacking: list[_Copy] = []
        messages: list[_Message] = []
        staged = 0
        # Receives are posted first, so that nothing arrives unexpected.
        for transfer in sorted(transfers, key=lambda each: each.source == self._rank):
            sends, runs = transfer.source == self._rank, self._runs(transfer.spans)
            overwrites = not sends and any(
                a.start < b.stop and b.start < a.stop for a in transfer.spans for b in sent
            )
            message = runs[0]
            if len(runs) > 1 or overwrites or (transfer.combines and not sends):
                message = Region.dense(_STAGING, staged, [sum(run.size for run in runs)])
                for run in runs:
                    part = run._replace(place=_STAGING, offset=staged)
                    packing += [(False, part, run)] if sends else []
                    unpacking += [] if sends else [(transfer.combines, run, part)]
                    staged += run.size
            most = longest(transfer) // (transfer.nbytes // message.size)
            for start in range(0, message.size, most):
                part = Region.dense(message.place, message.offset + start, [min(most, message.size - start)])
                messages.append((sends, transfer.target if sends else transfer.source, part, staged))
                staged += part.size + part.size // width if width else 0
        self.staging = max(self.staging, staged)
        self._rounds.append((packing, messages, unpacking))

    def add_collective(self) -> list[int]:
        """Ranks that hold no piece form a group of their own, with nothing to reduce."""
        self._rounds.append(([], [], []))
        for number, (_, piece, _) in enumerate(self._pieces):
            if self._rank in piece.holders:
                home = self._home(number)
                return [number, home.place, home.offset, home.size]
        return [len(self._pieces), 0, 0, 0]

    def _runs(self, spans: Sequence[range]) -> list[Region]:
        """Where this rank keeps the elements at these positions of the demand."""
        starts = self._starts
        runs: list[Region] = []
        for span in spans:
            for piece in range(
                int(starts.searchsorted(span.start, "right")) - 1, int(starts.searchsorted(span.stop))
            ):
                first, end = max(span.start, int(starts[piece])), min(span.stop, int(starts[piece + 1]))
                home = self._homes.get(piece) or self._homes.setdefault(piece, self._home(piece))
                offset = home.offset + first - int(starts[piece])
                if runs and runs[-1].place == home.place and runs[-1].offset + runs[-1].size == offset:
                    runs[-1] = Region.dense(home.place, runs[-1].offset, [runs[-1].size + end - first])
                else:
                    runs.append(Region.dense(home.place, offset, [end - first]))
        return runs

    def _home(self, number: int) -> Region:
        """The one run in which this rank keeps a piece while the exchange lasts."""
        part, piece, box = self._pieces[number]
        held = [part.in_source(self._rank, box)] if self._rank in piece.holders else []
        wanted = held if held and self._rank in piece.wanters else self.landings[part, box]
        home = next((region for region in chain(held, wanted) if region.is_one_run), None)
        if home is None:
            home = Region.dense(SCRATCH, self.scratch, list(map(len, box)))
            self.scratch += home.size
            self.opening += [(False, home, region) for region in held]
        self._closing += [(False, region, home) for region in wanted if region is not home]
        return home
