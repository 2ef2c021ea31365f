"""Recursive doubling: the all-reduce in which partners swap all they have, and both combine it.

It is no all-gather run backwards, because every rank computes the result. All get the same bits, since
partners combine the same two values and the combiner is commutative.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from meshdsl.collectives.algorithms.hierarchies import Tree, leaves
from meshdsl.collectives.algorithms.patterns import Stage, stage_of_hops


@lru_cache(maxsize=256)
def butterfly(trees: tuple[Tree, ...]) -> tuple[Sequence[Stage], Sequence[Stage]]:
    """The stages to run backwards, combining, and those to run forwards after them. Group g has block g.

    Ranks beyond a power of two hand their terms to a neighbour first, and get the result from it last.
    """
    swaps, handovers = [], []
    for block, ranks in enumerate(map(leaves, trees)):
        doublings = len(ranks).bit_length() - 1
        spare = len(ranks) - (1 << doublings)
        active = ranks[: 2 * spare : 2] + ranks[2 * spare :]
        handovers += [(0, ranks[2 * at], ranks[2 * at + 1], block) for at in range(spare)]
        for bit in range(doublings):
            swaps += [(-bit, rank, active[at ^ (1 << bit)], block) for at, rank in enumerate(active)]
    handover = [stage_of_hops(*np.array(handovers).T)] if handovers else []
    return [stage_of_hops(*np.array(swaps).T), *handover], handover
