"""The reduction that ends a look-up: each row has one term, so ranks send only the rows that they found."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from meshdsl.collectives.rounds import Transfer
from meshdsl.collectives.selection import Exchange, choose
from meshdsl.collectives.spec import CommSpec, Piece

REQUESTED_ROWS = "requested_rows"


@dataclass(frozen=True, eq=False)
class Sparse(Exchange):
    """Its one round is an estimate, for keys that spread evenly over the holders.

    A message has one element for each row, which says whether that row follows.
    """

    dense: Exchange = field(repr=False)
    width: int

    @classmethod
    def instead_of(cls, dense: Exchange, width: int) -> "Sparse":
        expected = tuple(
            Piece(size // width + -(-size // len(holders)), (holder,), others)
            for size, holders, wanters in dense.demand.pieces
            for holder in holders
            if (others := tuple(wanter for wanter in wanters if wanter != holder))
        )
        direct = choose(dense.network, CommSpec(expected, dense.demand.itemsize), "direct")
        return cls(
            dense.kind,
            REQUESTED_ROWS,
            direct.rounds,
            direct.seconds,
            direct.network,
            direct.demand,
            direct.task,
            dense,
            width,
        )

    @cached_property
    def alternatives(self) -> tuple[Exchange, ...]:
        return (self.dense, *self.dense.alternatives)

    def uncompressed(self) -> list[Transfer]:
        """The round's transfers before their empty rows are left out."""
        spans: dict[tuple[int, int], list[range]] = defaultdict(list)
        start = 0
        for size, holders, wanters in self.dense.demand.pieces:
            for pair in ((holder, wanter) for holder in holders for wanter in wanters if holder != wanter):
                spans[pair].append(range(start, start + size))
            start += size
        itemsize = self.dense.demand.itemsize
        return [
            Transfer(*pair, sum(map(len, own)) * itemsize, tuple(own), True) for pair, own in spans.items()
        ]
