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
from meshdsl.sharding.grid import Axes
from meshdsl.sharding.sharding import Sharding
from meshdsl.spmd.lattices import Lattice
from meshdsl.support.element_types import Mask


class BoxPlacement(NamedTuple):
    """Some ranks put a box of the tensor at `place`, which differs from the box only in a periodic halo."""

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


def fetching(
    sharding: Sharding, lacking: Sequence[Boxes], itemsize: int, lattice: Lattice | None = None
) -> Delivery:
    """Brings each rank the boxes that it lacks, or a lattice's points in them, from their owners."""
    shards = _ranks_by_box(sharding.owned)
    holders = list(shards.values())
    low = np.array([[span.start for span in box] for box in shards]).reshape(len(shards), len(sharding.shape))
    high = np.array([[span.stop for span in box] for box in shards]).reshape(low.shape)

    boxes, common = list(shards), cache(_common)
    shard_of = {rank: shard for shard, ranks in enumerate(holders) for rank in ranks}

    @cache
    def meeting(dim: int, span: range) -> Mask:
        return np.asarray(np.maximum(low[:, dim], span.start) < np.minimum(high[:, dim], span.stop))

    def cells(box: Box, shards: list[int]) -> Iterator[tuple[int, Box]]:
        for shard in shards:
            cell = tuple(map(common, box, boxes[shard]))
            yield from ((shard, each) for each in (lattice.within(cell) if lattice else [cell]))

    wanters: dict[tuple[Box, int], tuple[int, ...]] = {}
    arrivals, copies = [], []
    for part in lacking:
        for wanted, ranks in _ranks_by_box(part).items():
            owners = defaultdict(list)
            for rank in ranks:
                owners[shard_of.get(rank)].append(rank)
            for box, shift in _unwrapped(wanted, sharding.shape):
                met = reduce(np.logical_and, map(meeting, count(), box), np.ones(len(boxes), bool))
                for shard, cell in cells(box, np.flatnonzero(met).tolist()):
                    others = ranks
                    place = tuple(map(_shifted, cell, shift)) if any(shift) else cell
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


def _unwrapped(box: Box, shape: tuple[int, ...]) -> Iterator[tuple[Box, tuple[int, ...]]]:
    """The parts of a periodic box, each wrapped into the tensor, with the shift that moves it back."""
    turns = [
        range(span[0] // extent * extent, span.stop, extent) for span, extent in zip(box, shape, strict=True)
    ]
    for shift in product(*turns):
        spans = zip(box, shift, shape, strict=True)
        yield (
            tuple(range(max(span.start - by, 0), min(span.stop - by, extent)) for span, by, extent in spans),
            shift,
        )


def _common(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


def _shifted(span: range, by: int) -> range:
    return range(span.start + by, span.stop + by)


def _volume(box: Box) -> int:
    return prod(map(len, box))
