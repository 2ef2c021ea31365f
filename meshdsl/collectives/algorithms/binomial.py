"""The broadcasts that follow binomial trees: whole, or as a scatter and an all-gather."""

from dataclasses import replace
from functools import partial

import numpy as np

from meshdsl.collectives import runs
from meshdsl.collectives.algorithms.multilevel import multilevel_pattern
from meshdsl.collectives.patterns import all_gathers, rank_trees
from meshdsl.collectives.patterns.pattern import BlockSends, PatternRound, Phase, prebuilt, rounds_of
from meshdsl.collectives.patterns.sizing import SizedPhases, bind, from_broadcast, pooled
from meshdsl.collectives.problem import CommProblem
from meshdsl.collectives.rooted_pieces import RootedPieces

_binomial_trees = partial(multilevel_pattern, rank_trees.halved_hierarchy, all_gathers.BRUCK)


@from_broadcast
def tree(problem: CommProblem, pieces: RootedPieces) -> SizedPhases:
    """A binomial tree from each root. An all-reduce has one, at its first rank."""
    pattern = _binomial_trees(problem.network, pieces)
    if pieces.is_all_reduce:
        weights = np.zeros(len(pattern.weights))
        weights[runs.heads(pattern.groups)] = 1
        pattern = replace(pattern, weights=weights)
    return bind(pattern, pieces)


@from_broadcast
def scatter_all_gather(problem: CommProblem, pieces: RootedPieces) -> SizedPhases:
    """The root scatters the blocks to their owners, which all-gather them. Only a true broadcast can."""
    pattern = _binomial_trees(problem.network, pieces)
    roots = np.empty(len(pieces.groups), dtype=np.int64)
    roots[pieces.group_of_piece] = pieces.roots
    if pieces.is_all_reduce or not pieces.is_dense or (roots[pieces.group_of_piece] != pieces.roots).any():
        return bind(pattern, pieces)
    root_of_block = roots[pattern.groups]
    scatter = prebuilt(BlockSends.of_blocks(root_of_block, pattern.owners, np.arange(len(pattern.owners))))

    def skipping_roots(build: PatternRound) -> BlockSends:
        sends = build()
        to_root = sends.targets == root_of_block.take(sends.first, mode="clip")
        return sends.take((sends.first < sends.last) & ~to_root)

    rounds: list[PatternRound] = [partial(skipping_roots, x) for x in [scatter, *rounds_of(pattern.phases)]]
    return pooled([Phase(rounds)], pieces, pieces.group_of_piece, pattern.groups, pattern.weights)
