"""A demand restated as lots, each of which spreads from one rank or is reduced on to one."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import networkx as nx
import numpy as np

from meshdsl.collectives.spec import CommSpec, Group, Piece
from meshdsl.support.element_types import Integers
from meshdsl.topology.network import Network

ANYWHERE = -1
"""The origin of an all-reduce's lots: each algorithm picks where their elements are reduced."""


class Lot(NamedTuple):
    """A piece, with one origin and the ranks that it spreads to from there, or is reduced from."""

    start: int
    size: int
    origin: int
    others: Group
    holders: Group = ()
    """Ranks that have it already."""


class Lots:
    """Lots, with the groups of ranks that may carry each one."""

    def __init__(self, lots: Sequence[Lot], groups: Sequence[Group], group_of_lot: Sequence[int]) -> None:
        self.items = lots
        self.groups = tuple(groups)
        self.group_of_lot = np.array(group_of_lot)
        self.starts, self.sizes, self.origins = (np.array([lot[at] for lot in lots]) for at in range(3))
        self.is_all_reduce = lots[0].origin == ANYWHERE
        self.is_dense = all(
            len(lot.others) >= len(groups[group]) - 1 for lot, group in zip(lots, group_of_lot, strict=True)
        )
        """Whether every lot involves its whole group."""

    @cached_property
    def deliveries(self) -> tuple[Integers, Integers]:
        """Each lot's index beside each of its other ranks."""
        return self._beside([lot.others for lot in self.items])

    @cached_property
    def holdings(self) -> tuple[Integers, Integers]:
        """Each lot's index beside each of its holders."""
        return self._beside([lot.holders for lot in self.items])

    @staticmethod
    def _beside(groups: Sequence[Group]) -> tuple[Integers, Integers]:
        indices = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
        return indices, np.fromiter(chain.from_iterable(groups), np.int64, len(indices))


class Task(NamedTuple):
    """Lots to reduce on to their origins, and then lots to spread from theirs."""

    reduced: Lots | None
    spread: Lots | None
    itemsize: int

    @property
    def phases(self) -> list[Lots]:
        return [lots for lots in (self.reduced, self.spread) if lots]


def restate(network: Network, demand: CommSpec) -> Task:
    pieces = list(_pieces_that_move(demand))
    if not pieces:
        return Task(None, None, demand.itemsize)
    if not demand.reduces:
        return Task(None, _connected(list(_from_near_holders(network, pieces))), demand.itemsize)
    groups: dict[Group, int] = {}
    group_of_lot = [groups.setdefault(piece.holders, len(groups)) for _, piece in pieces]
    if all(piece.wanters == piece.holders for _, piece in pieces):
        lots = Lots(
            [Lot(at, each.size, ANYWHERE, each.holders) for at, each in pieces], [*groups], group_of_lot
        )
        return Task(lots, lots, demand.itemsize)
    reduced, spread = [], []
    load: Counter[int] = Counter()
    for start, (size, holders, wanters) in pieces:
        origin = min(wanters, key=load.__getitem__)
        load[origin] += size
        reduced.append(Lot(start, size, origin, _without(holders, origin)))
        if len(wanters) > 1:
            spread.append(Lot(start, size, origin, _without(wanters, origin), (origin,)))
    return Task(
        Lots(reduced, [*groups], group_of_lot), _connected(spread) if spread else None, demand.itemsize
    )


def _without(group: Group, rank: int) -> Group:
    at = group.index(rank)
    return group[:at] + group[at + 1 :]


def _pieces_that_move(demand: CommSpec) -> Iterator[tuple[int, Piece]]:
    start = 0
    for piece in demand.pieces:
        if piece.size and piece.wanters and (len(piece.holders) > 1 or not demand.reduces):
            yield start, piece
        start += piece.size


def _from_near_holders(network: Network, pieces: Sequence[tuple[int, Piece]]) -> Iterator[Lot]:
    """Serve each wanter from its nearest holder.

    Among equally near ones, the i-th replica of anything is served by the i-th replica of the piece, which
    keeps the rows of a mesh apart. Failing that, the holder that has sent least serves.
    """
    replicated = {piece.holders: None for _, piece in pieces if len(piece.holders) > 1}
    place = {(rank, len(holders)): index for holders in replicated for index, rank in enumerate(holders)}
    sent = [0] * network.size
    for start, (size, holders, wanters) in pieces:
        if len(holders) == 1:
            sent[holders[0]] += size * len(wanters)
            yield Lot(start, size, holders[0], wanters, holders)
            continue
        served: dict[int, list[int]] = {}
        distances = network.distances(np.array(holders), np.array(wanters)).T.tolist()
        for wanter, row in zip(wanters, distances, strict=True):
            twin = place.get((wanter, len(holders)))
            *_, holder = min((row[at], at != twin, sent[each], each) for at, each in enumerate(holders))
            sent[holder] += size
            served.setdefault(holder, []).append(wanter)
        yield from (Lot(start, size, holder, tuple(ranks), holders) for holder, ranks in served.items())


def _connected(lots: Sequence[Lot]) -> Lots:
    """Group the ranks that these lots tie together."""
    tied: nx.utils.UnionFind[int] = nx.utils.UnionFind()
    reached: dict[int, set[int]] = defaultdict(set)
    for lot in lots:
        reached[lot.origin].update(lot.others)
    for ranks in {frozenset((origin, *others)) for origin, others in reached.items()}:
        tied.union(*ranks)
    groups = sorted(tuple(sorted(ranks)) for ranks in tied.to_sets())
    group_of_rank = {rank: index for index, group in enumerate(groups) for rank in group}
    return Lots(lots, groups, [group_of_rank[lot.origin] for lot in lots])
