"""A pattern fitted to lots: rounds whose blocks have their elements."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from meshdsl.collectives import runs
from meshdsl.collectives.algorithms.block_layout import BlockLayout
from meshdsl.collectives.algorithms.patterns import (
    CommPattern,
    Moves,
    PatternRound,
    Stage,
    key,
    pipeline,
    ready,
    stage_of_hops,
    steps_of,
)
from meshdsl.collectives.rooted_segments import Lots
from meshdsl.support.element_types import Floats, Integers


class SizedPattern(NamedTuple):
    stages: Sequence[Stage]
    layout: BlockLayout


def fit(pattern: CommPattern, lots: Lots, chunks: int = 1) -> SizedPattern:
    if lots.is_all_reduce:
        return _chunked(pattern.stages, lots, lots.group_of_lot, pattern.groups, pattern.weights, chunks)
    lot_owners, block_owners = key(lots.group_of_lot, lots.origins), key(pattern.groups, pattern.owners)
    if lots.is_dense:
        return _chunked(pattern.stages, lots, lot_owners, block_owners, pattern.weights, chunks)
    # Each lot follows the tree of one of its origin's blocks, and lots take an origin's trees in turn.
    by_owner = np.argsort(block_owners, kind="stable")
    low, high = (block_owners[by_owner].searchsorted(lot_owners, side) for side in ("left", "right"))
    turns = np.unique(lots.starts, return_inverse=True)[1]
    return _lot_by_lot(_prune(pattern, lots, by_owner[low + turns % (high - low)]), lots, chunks)


def straight(lots: Lots) -> SizedPattern:
    """Every lot from its origin to each of its other ranks, in one round."""
    indices, ranks = lots.deliveries
    return _lot_by_lot(Stage([ready(Moves.of_blocks(lots.origins[indices], ranks, indices))]), lots, 1)


def scattered(pattern: CommPattern, lots: Lots) -> SizedPattern:
    """A broadcast in which the root first deals the blocks out to their owners, who all-gather them."""
    roots = np.empty(len(lots.groups), dtype=np.int64)
    roots[lots.group_of_lot] = lots.origins
    root_of_block = roots[pattern.groups]
    deal = ready(Moves.of_blocks(root_of_block, pattern.owners, np.arange(len(pattern.owners))))

    def sparing_roots(step: PatternRound) -> Moves:
        moves = step()
        kept = (moves.first < moves.last) & (moves.targets != root_of_block.take(moves.first, mode="clip"))
        return moves.taken(kept)

    stage = Stage([partial(sparing_roots, step) for step in [deal, *steps_of(pattern.stages)]])
    return _chunked([stage], lots, lots.group_of_lot, pattern.groups, pattern.weights, 1)


def _lot_by_lot(stage: Stage, lots: Lots, chunks: int) -> SizedPattern:
    each = np.arange(len(lots.items))
    return _chunked([stage], lots, each, each, np.ones(len(each)), chunks)


def _chunked(
    stages: Sequence[Stage], lots: Lots, lot_pools: Integers, pools: Integers, weights: Floats, chunks: int
) -> SizedPattern:
    if chunks > 1:
        stages = [pipeline(stages, len(pools), chunks)]
        pools, weights = np.tile(pools, chunks), np.tile(weights, chunks)
    return SizedPattern(stages, BlockLayout(lots, lot_pools, pools, weights))


def _prune(pattern: CommPattern, lots: Lots, block_of_lot: Integers) -> Stage:
    """Keep the hops that lead to a wanter, by walking back from each until a holder is met."""
    keys, senders, steps = pattern.arrivals
    holding, holders = lots.holdings
    held = np.sort(key(lots.starts[holding], holders))
    walking, here = lots.deliveries
    hops = []
    while len(walking):
        arrival = keys.searchsorted(key(block_of_lot[walking], here))
        hops.append([steps[arrival], senders[arrival], here, walking])
        reached = key(lots.starts[walking], senders[arrival])
        lacks = held.take(held.searchsorted(reached), mode="clip") != reached
        walking, here = walking[lacks], senders[arrival][lacks]
    step, source, target, lot = np.concatenate(hops, axis=1)
    # Walks meet, and so do lots of one piece. A rank receives a piece once, as early as it can.
    receipts = key(lots.starts[lot], target)
    order = np.lexsort((step, receipts))
    once = order[runs.heads(receipts[order])]
    return stage_of_hops(step[once], source[once], target[once], lot[once])
