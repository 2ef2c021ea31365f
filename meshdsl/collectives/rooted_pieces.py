"""Decompose a spec into rooted pieces: each is broadcast from one rank, or reduced to one."""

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

ANY_ROOT = -1
"""The root of an all-reduce's pieces: each algorithm picks where their elements are reduced."""


class RootedPiece(NamedTuple):
    """A piece with one root, and the peers that it is broadcast to or reduced from."""

    start: int
    size: int
    root: int
    peers: Group
    holders: Group = ()
    """Ranks that have it already."""


class RootedPieces:
    """Rooted pieces as arrays, with the group of ranks that may relay each one."""

    def __init__(
        self, pieces: Sequence[RootedPiece], groups: Sequence[Group], group_of_piece: Sequence[int]
    ) -> None:
        self.items = pieces
        self.groups = tuple(groups)
        self.group_of_piece = np.array(group_of_piece)
        self.starts, self.sizes, self.roots = (np.array([each[at] for each in pieces]) for at in range(3))
        self.is_all_reduce = pieces[0].root == ANY_ROOT
        self.is_dense = all(
            len(each.peers) >= len(groups[at]) - 1 for each, at in zip(pieces, group_of_piece, strict=True)
        )
        """Whether every piece involves its whole group."""

    @property
    def largest_group_size(self) -> int:
        """The most elements that one group exchanges."""
        return int(np.bincount(self.group_of_piece, self.sizes).max())

    @cached_property
    def peers(self) -> tuple[Integers, Integers]:
        """All pairs of a piece's index and one of its peers, as two arrays."""
        return _flattened([each.peers for each in self.items])

    @cached_property
    def holders(self) -> tuple[Integers, Integers]:
        """All pairs of a piece's index and one of its holders, as two arrays."""
        return _flattened([each.holders for each in self.items])


def _flattened(groups: Sequence[Group]) -> tuple[Integers, Integers]:
    indices = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    return indices, np.fromiter(chain.from_iterable(groups), np.int64, len(indices))


def decompose(network: Network, spec: CommSpec) -> tuple[RootedPieces | None, RootedPieces | None]:
    """The pieces to reduce to their roots, and those to broadcast from their roots afterwards."""
    pieces = list(_pieces_that_move(spec))
    if not pieces:
        return None, None
    if not spec.reduces:
        return None, _connected(list(_from_near_holders(network, pieces)))
    groups: dict[Group, int] = {}
    group_of_piece = [groups.setdefault(piece.holders, len(groups)) for _, piece in pieces]
    if all(piece.receivers == piece.holders for _, piece in pieces):
        rootless = [RootedPiece(start, each.size, ANY_ROOT, each.holders) for start, each in pieces]
        both = RootedPieces(rootless, [*groups], group_of_piece)
        return both, both
    reduced, broadcast = [], []
    load: Counter[int] = Counter()
    for start, (size, holders, receivers) in pieces:
        root = min(receivers, key=load.__getitem__)
        load[root] += size
        reduced.append(RootedPiece(start, size, root, _without(holders, root)))
        if len(receivers) > 1:
            broadcast.append(RootedPiece(start, size, root, _without(receivers, root), (root,)))
    return RootedPieces(reduced, [*groups], group_of_piece), _connected(broadcast) if broadcast else None


def _without(group: Group, rank: int) -> Group:
    at = group.index(rank)
    return group[:at] + group[at + 1 :]


def _pieces_that_move(spec: CommSpec) -> Iterator[tuple[int, Piece]]:
    start = 0
    for piece in spec.pieces:
        if piece.size and piece.receivers and (len(piece.holders) > 1 or not spec.reduces):
            yield start, piece
        start += piece.size


def _from_near_holders(network: Network, pieces: Sequence[tuple[int, Piece]]) -> Iterator[RootedPiece]:
    """Serve each receiver from its nearest holder.

    Among equally near ones, the i-th replica of anything is served by the i-th replica of the piece, which
    keeps the rows of a mesh apart. Failing that, the holder that has sent least serves.
    """
    replicated = {piece.holders: None for _, piece in pieces if len(piece.holders) > 1}
    place = {(rank, len(holders)): index for holders in replicated for index, rank in enumerate(holders)}
    sent = [0] * network.size
    for start, (size, holders, receivers) in pieces:
        if len(holders) == 1:
            sent[holders[0]] += size * len(receivers)
            yield RootedPiece(start, size, holders[0], receivers, holders)
            continue
        served: dict[int, list[int]] = {}
        distances = network.distances(np.array(holders), np.array(receivers)).T.tolist()
        for receiver, row in zip(receivers, distances, strict=True):
            twin = place.get((receiver, len(holders)))
            *_, holder = min((row[at], at != twin, sent[each], each) for at, each in enumerate(holders))
            sent[holder] += size
            served.setdefault(holder, []).append(receiver)
        yield from (RootedPiece(start, size, root, tuple(ranks), holders) for root, ranks in served.items())


def _connected(pieces: Sequence[RootedPiece]) -> RootedPieces:
    """Group the ranks into the connected components of who sends to whom."""
    components: nx.utils.UnionFind[int] = nx.utils.UnionFind()
    reached: dict[int, set[int]] = defaultdict(set)
    for piece in pieces:
        reached[piece.root].update(piece.peers)
    for ranks in {frozenset((root, *peers)) for root, peers in reached.items()}:
        components.union(*ranks)
    groups = sorted(tuple(sorted(ranks)) for ranks in components.to_sets())
    group_of_rank = {rank: index for index, group in enumerate(groups) for rank in group}
    return RootedPieces(pieces, groups, [group_of_rank[piece.root] for piece in pieces])
