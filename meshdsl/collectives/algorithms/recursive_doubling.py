"""Recursive doubling: the all-reduce in which partners swap all they have, and both combine it.

It is no all-gather run backwards, because every rank computes the result. All get the same bits, since
partners combine the same two values and the combiner is commutative.
"""

from functools import lru_cache

import numpy as np

from meshdsl.collectives.algorithms.multilevel import multilevel
from meshdsl.collectives.patterns import all_gathers, rank_trees
from meshdsl.collectives.patterns.pattern import PatternRound, Phase, phase_of_hops
from meshdsl.collectives.patterns.sizing import BlockLayout, SizedPhases, as_reduction, sized
from meshdsl.collectives.problem import CommProblem

halving_doubling = multilevel(rank_trees.halves, all_gathers.BRUCK)


def recursive_doubling(problem: CommProblem) -> SizedPhases:
    """For anything but an all-reduce, it is the same as halving and doubling."""
    pieces = problem.reduced
    if not pieces or not pieces.is_all_reduce:
        return halving_doubling(problem)
    swaps, folds = _butterfly(tuple(rank_trees.flat(problem.network, group) for group in pieces.groups))
    blocks = np.arange(len(pieces.groups))
    layout = BlockLayout(pieces, pieces.group_of_piece, blocks, np.ones(len(blocks)))
    return as_reduction(sized([swaps, *folds], layout)) + sized(folds, layout)


@lru_cache(maxsize=256)
def _butterfly(
    trees: tuple[rank_trees.RankTree, ...],
) -> tuple[Phase[PatternRound], list[Phase[PatternRound]]]:
    """The swaps, last first, and the sends to ranks beyond a power of two. Group g has block g.

    Those ranks fold their partial results into a neighbour's first, and get the result from it last.
    """
    swaps, folds = [], []
    for block, ranks in enumerate(map(rank_trees.leaves, trees)):
        doublings = len(ranks).bit_length() - 1
        spare = len(ranks) - (1 << doublings)
        active = ranks[: 2 * spare : 2] + ranks[2 * spare :]
        folds += [(0, ranks[2 * at], ranks[2 * at + 1], block) for at in range(spare)]
        for bit in range(doublings):
            swaps += [(-bit, rank, active[at ^ (1 << bit)], block) for at, rank in enumerate(active)]
    return phase_of_hops(*np.array(swaps).T), [phase_of_hops(*np.array(folds).T)] if folds else []
