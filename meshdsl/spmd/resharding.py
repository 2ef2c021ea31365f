"""Who sends which elements to whom, in a halo exchange, a resharding or a reduction.

`residency` finds the elements that each rank lacks.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from itertools import count, product
from math import prod
from typing import NamedTuple

import numpy as np

from meshdsl.collectives.spec import CommSpec, Piece
from meshdsl.sharding.boxes import Box, Boxes
from meshdsl.sharding.cyclic import Order, shared_runs
from meshdsl.sharding.grid import Axes
from meshdsl.sharding.sharding import Sharding
from meshdsl.spmd.lattices import Lattice
from meshdsl.support.element_types import Mask


class BoxPlacement(NamedTuple):
    """Some ranks put a box of the tensor at `place`, which differs in a periodic halo or another order."""

    ranks: tuple[int, ...]
    box: Box
    place: Box


@dataclass(frozen=True)
class Delivery:
    """What an exchange must communicate, and where in the tensor each piece comes from and goes."""

    spec: CommSpec
    boxes: tuple[Box, ...]
    """What each piece of the spec is of the tensor."""
    arrivals: tuple[BoxPlacement, ...] = ()
    copies: tuple[BoxPlacement, ...] = ()
    """What ranks take from their own shards."""
    combiner: str | None = None
    lattice: Lattice | None = None
    """Set if all these boxes are points of it, as `Lattice.within` gives them."""
    in_runs: bool = False
    """It leads from one order to another, so all these boxes are `Runs`."""

    def counts(self, box: Box) -> tuple[int, ...]:
        """The shape in which one of its boxes is packed."""
        return self.lattice.counts(box) if self.lattice else tuple(map(len, box))


def fetching(
    sharding: Sharding, lacking: Sequence[Boxes], itemsize: int, lattice: Lattice | None = None
) -> Delivery:
    """Brings each rank the boxes that it lacks, or a lattice's points in them, from their owners."""
    shards = _ranks_by_box(sharding.owned)
    in_runs = any(part.order != sharding.owned.order for part in lacking)
    lattice = None if in_runs else lattice
    holders = list(shards.values())
    low = np.array([[span.start for span in box] for box in shards]).reshape(len(shards), len(sharding.shape))
    high = np.array([[span.stop for span in box] for box in shards]).reshape(low.shape)

    boxes, common = list(shards), cache(_common)
    shard_of = {rank: shard for shard, ranks in enumerate(holders) for rank in ranks}

    @cache
    def meeting(dim: int, span: range) -> Mask:
        return np.asarray(np.maximum(low[:, dim], span.start) < np.minimum(high[:, dim], span.stop))

    def cells(box: Box, order: Order) -> Iterator[tuple[int, Box, Box]]:
        """Each with its shard, and in the coordinates of that and of the box."""
        if in_runs:
            for shard, own in enumerate(boxes):
                yield from ((shard, *pair) for pair in shared_runs(own, sharding.owned.order, box, order))
            return
        met = reduce(np.logical_and, map(meeting, count(), box), np.ones(len(boxes), bool))
        for shard in np.flatnonzero(met).tolist():
            cell = tuple(map(common, box, boxes[shard]))
            yield from ((shard, each, each) for each in (lattice.within(cell) if lattice else [cell]))

    wanters: dict[tuple[Box, int], tuple[int, ...]] = {}
    arrivals, copies = [], []
    for part in lacking:
        for wanted, ranks in _ranks_by_box(part).items():
            owners = defaultdict(list)
            for rank in ranks:
                owners[shard_of.get(rank)].append(rank)
            for box, shift in _unwrapped(wanted, sharding.shape, part.dealings):
                moves = [each for by in shift for each in (by, 0)] if in_runs else shift
                for shard, cell, unmoved in cells(box, part.order):
                    others = ranks
                    place = tuple(map(_shifted, unmoved, moves)) if any(shift) else unmoved
                    if own := owners.get(shard):
                        copies.append(BoxPlacement(tuple(own), cell, place))
                        others = tuple(rank for rank in ranks if shard_of.get(rank) != shard)
                    if others:
                        arrivals.append(BoxPlacement(others, cell, place))
                        earlier = wanters.setdefault((cell, shard), others)
                        if earlier is not others:
                            wanters[cell, shard] = tuple(sorted({*earlier, *others}))
    pieces = tuple(
        Piece(prod(lattice.counts(cell)) if lattice else _volume(cell), holders[shard], ranks)
        for (cell, shard), ranks in wanters.items()
    )
    return Delivery(
        CommSpec(pieces, itemsize),
        tuple(cell for cell, _ in wanters),
        tuple(arrivals),
        tuple(copies),
        lattice=lattice,
        in_runs=in_runs,
    )


def copying(parts: Sequence[Boxes], itemsize: int) -> Delivery:
    """A local copy, in which each rank takes the boxes from its own buffer."""
    copies = (BoxPlacement(ranks, box, box) for part in parts for box, ranks in _ranks_by_box(part).items())
    return Delivery(CommSpec((), itemsize), (), copies=tuple(copies))


def reducing(partial: Sharding, axes: Axes, wanted: Boxes, combiner: str, itemsize: int) -> Delivery | None:
    """Reduces partial results along the axes. None unless each group's wanted boxes tile what it holds."""
    if not partial.owned.covers(wanted):
        return None
    pieces: list[Piece] = []
    boxes: list[Box] = []
    for row in partial.grid.groups(axes):
        group = tuple(sorted(row.tolist()))
        shares = _ranks_by_box(wanted, group)
        if sum(map(_volume, shares)) not in (0, partial.owned.volumes[group[0]]):
            return None
        pieces += [Piece(_volume(box), group, ranks) for box, ranks in shares.items()]
        boxes += shares
    return Delivery(CommSpec(tuple(pieces), itemsize, reduces=True), tuple(boxes), combiner=combiner)


def _ranks_by_box(boxes: Boxes, ranks: Sequence[int] | None = None) -> dict[Box, tuple[int, ...]]:
    grouped = defaultdict(list)
    chosen = np.arange(len(boxes)) if ranks is None else np.array(ranks)
    chosen = chosen[~boxes.empty[chosen]]
    for rank, low, high in zip(
        *(x.tolist() for x in (chosen, boxes.low[chosen], boxes.high[chosen])), strict=True
    ):
        grouped[tuple(map(range, low, high))].append(rank)
    return {box: tuple(group) for box, group in grouped.items()}


def _unwrapped(box: Box, shape: tuple[int, ...], dealings: Order) -> Iterator[tuple[Box, tuple[int, ...]]]:
    """The parts of a periodic box, each wrapped into the tensor, with the shift that moves it back."""
    turns = [
        [(span, 0)] if dealing else _turns(span, extent)
        for span, extent, dealing in zip(box, shape, dealings, strict=True)
    ]
    for parts in product(*turns):
        yield tuple(span for span, _ in parts), tuple(by for _, by in parts)


def _turns(span: range, extent: int) -> list[tuple[range, int]]:
    shifts = range(span[0] // extent * extent, span.stop, extent)
    return [(range(max(span.start - by, 0), min(span.stop - by, extent)), by) for by in shifts]


def _common(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


def _shifted(span: range, by: int) -> range:
    return range(span.start + by, span.stop + by, span.step)


def _volume(box: Box) -> int:
    return prod(map(len, box))
