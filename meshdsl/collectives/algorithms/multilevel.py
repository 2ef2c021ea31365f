"""Algorithms that run a textbook all-gather at every node of a tree of ranks. A flat tree gives the textbook.

It is easiest to see as a reduce-scatter, from the leaves up. Each subtree has divided the data among its
ranks. Where several subtrees meet, the ranks that hold the same range in each form a subgroup and divide that
range further. So only one copy of the data leaves a subtree, even where subtrees differ in size.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np

from meshdsl.collectives.patterns.all_gathers import RING, AllGather
from meshdsl.collectives.patterns.pattern import BlockSends, CommPattern, PatternRound, Phase
from meshdsl.collectives.patterns.rank_trees import Arrangement, RankTree
from meshdsl.collectives.patterns.sizing import SizedPhases, bind, from_broadcast, pipeline_chunks
from meshdsl.collectives.problem import CommProblem
from meshdsl.collectives.rooted_pieces import RootedPieces
from meshdsl.support.element_types import Integers
from meshdsl.topology.network import Network

# The nominal length of a group's data. It has many factors, so that equal fractions are equal numbers.
_WHOLE = 2**14 * 3**4 * 5**3 * 7**2 * 11 * 13
_MOST_SENDS_CACHED = 100_000


class _Ownership(NamedTuple):
    """How a subtree has divided the data: `owners[i]` holds from `cuts[i]` to `cuts[i + 1]`."""

    cuts: Integers
    owners: Integers
    height: int


class _Subgroups(NamedTuple):
    """Subgroups of one size, a row each, with the cuts between their members' parts."""

    members: Integers
    cuts: Integers


def multilevel(
    arrange: Arrangement, all_gather: AllGather, *, pipelined: bool = False
) -> Callable[[CommProblem], SizedPhases]:
    def route(problem: CommProblem, pieces: RootedPieces) -> SizedPhases:
        pattern = multilevel_pattern(arrange, all_gather, problem.network, pieces)
        return bind(pattern, pieces, pipeline_chunks(problem, pattern, pieces) if pipelined else 1)

    return from_broadcast(route)


def multilevel_pattern(
    arrange: Arrangement, all_gather: AllGather, network: Network, pieces: RootedPieces
) -> CommPattern:
    return _pattern(tuple(arrange(network, group) for group in pieces.groups), all_gather)


@lru_cache(maxsize=256)
def _pattern(trees: tuple[RankTree, ...], all_gather: AllGather) -> CommPattern:
    levels: defaultdict[int, defaultdict[int, list[_Subgroups]]] = defaultdict(lambda: defaultdict(list))

    def divide(tree: RankTree, start: int) -> _Ownership:
        if isinstance(tree, int):
            return _Ownership(np.array([start, start + _WHOLE]), np.array([tree]), 0)
        children = [divide(child, start) for child in tree]
        (members, cuts), height = _subgroups(children), 1 + max(child.height for child in children)
        levels[height][len(children)].append(_Subgroups(members, cuts))
        filled = cuts[:, :-1] < cuts[:, 1:]
        return _Ownership(np.append(cuts[:, :-1][filled], start + _WHOLE), members[filled], height)

    divided = [divide(tree, index * _WHOLE) for index, tree in enumerate(trees)]
    cuts = np.concatenate([*(each.cuts[:-1] for each in divided), [len(trees) * _WHOLE]])
    phases = [
        _phase([_batch(subgroups, cuts) for subgroups in levels[height].values()], all_gather)
        for height in sorted(levels, reverse=True)
    ]
    owners = np.concatenate([each.owners for each in divided])
    return CommPattern(phases, cuts[:-1] // _WHOLE, owners, np.diff(cuts) / _WHOLE)


def _subgroups(children: Sequence[_Ownership]) -> _Subgroups:
    cuts = np.unique(np.concatenate([child.cuts for child in children]))
    members = [child.owners[np.searchsorted(child.cuts, cuts[:-1], side="right") - 1] for child in children]
    parts = np.diff(cuts)[:, None] * np.arange(len(children) + 1) // len(children)
    return _Subgroups(np.stack(members, axis=1), cuts[:-1, None] + parts)


def _batch(subgroups: Sequence[_Subgroups], block_cuts: Integers) -> _Subgroups:
    """All these subgroups as one batch, with their cuts as block numbers."""
    members, cuts = map(np.concatenate, zip(*subgroups, strict=True))
    return _Subgroups(members, np.searchsorted(block_cuts, cuts))


def _phase(batches: Sequence[_Subgroups], all_gather: AllGather) -> Phase[PatternRound]:
    def sends_at(index: int) -> BlockSends:
        parts = []
        for members, cuts in batches:
            if index < all_gather.rounds(size := members.shape[1]):
                each = all_gather.sends(size, index)
                ends = members[:, each.sources], members[:, each.targets]
                parts.append(BlockSends(*map(np.ravel, (*ends, cuts[:, each.first], cuts[:, each.last]))))
        return BlockSends.concatenate(parts)

    count = max(all_gather.rounds(each.members.shape[1]) for each in batches)
    small = count * sum(each.members.size for each in batches) <= _MOST_SENDS_CACHED
    build = cache(sends_at) if small else sends_at
    return Phase([partial(build, at) for at in range(count)], all_gather is RING and len(batches) == 1)
