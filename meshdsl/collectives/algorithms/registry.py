"""The algorithms, by name."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from meshdsl.collectives import runs
from meshdsl.collectives.algorithms import all_gathers, hierarchies, sized_patterns
from meshdsl.collectives.algorithms.block_layout import BlockLayout
from meshdsl.collectives.algorithms.hierarchical import nested
from meshdsl.collectives.algorithms.patterns import CommPattern, steps_of
from meshdsl.collectives.algorithms.recursive_doubling import butterfly
from meshdsl.collectives.algorithms.sized_patterns import SizedPattern
from meshdsl.collectives.algorithms.synthesis import synthesise
from meshdsl.collectives.rooted_segments import Lots, Task
from meshdsl.collectives.round_sequence import CollectiveRounds
from meshdsl.topology.network import Network

Algorithm = Callable[[Network, Task], CollectiveRounds]
Router = Callable[[Network, Lots, int], SizedPattern]
"""Spreads lots, given the size of an element."""

_FEWEST_BYTES_A_DELAY = 8192
_MOST_CHUNKS = 128


def _by_routing(route: Router) -> Algorithm:
    def build(network: Network, task: Task) -> CollectiveRounds:
        routed = {lots: route(network, lots, task.itemsize) for lots in dict.fromkeys(task.phases)}
        reducing, spreading = (routed[lots] if lots else None for lots in (task.reduced, task.spread))
        return CollectiveRounds(reducing, spreading, task.itemsize)

    return build


def _pattern(
    arrange: hierarchies.Arrangement, scheme: all_gathers.Scheme, network: Network, lots: Lots
) -> CommPattern:
    return nested(tuple(arrange(network, group) for group in lots.groups), scheme)


_doubling = partial(_pattern, hierarchies.halved_hierarchy, all_gathers.BRUCK)


def _teams(
    arrange: hierarchies.Arrangement, scheme: all_gathers.Scheme, *, pipelined: bool = False
) -> Algorithm:
    def route(network: Network, lots: Lots, itemsize: int) -> SizedPattern:
        pattern = _pattern(arrange, scheme, network, lots)
        return sized_patterns.fit(
            pattern, lots, _chunks(network, pattern, lots, itemsize) if pipelined else 1
        )

    return _by_routing(route)


def _chunks(network: Network, pattern: CommPattern, lots: Lots, itemsize: int) -> int:
    """Filling a pipeline costs depth / chunks of the data's time, and each chunk costs a message's delay."""
    depth, group = len(steps_of(pattern.stages)), max(lots.groups, key=len)
    delay = network.latency(group[0], group).max() + 2 * network.overhead.max()
    bytes_a_delay = max(delay * network.bandwidth(group[0], group).min(), _FEWEST_BYTES_A_DELAY)
    origins = len(group) if lots.is_all_reduce else len(np.unique(lots.origins))
    nbytes = itemsize * int(np.bincount(lots.group_of_lot, lots.sizes).max()) / origins
    return max(2, min(round(math.sqrt((depth - 1) * nbytes / bytes_a_delay)), 4 * depth, _MOST_CHUNKS))


def _direct(network: Network, lots: Lots, itemsize: int) -> SizedPattern:
    if lots.is_all_reduce:
        return sized_patterns.fit(_pattern(hierarchies.flat, all_gathers.DIRECT, network, lots), lots)
    return sized_patterns.straight(lots)


def _tree(network: Network, lots: Lots, itemsize: int) -> SizedPattern:
    """A binomial tree from each origin. An all-reduce has one, at its first rank."""
    pattern = _doubling(network, lots)
    if lots.is_all_reduce:
        weights = np.zeros(len(pattern.weights))
        weights[runs.heads(pattern.groups)] = 1
        pattern = replace(pattern, weights=weights)
    return sized_patterns.fit(pattern, lots)


def _scatter_all_gather(network: Network, lots: Lots, itemsize: int) -> SizedPattern:
    roots = set(zip(lots.group_of_lot.tolist(), lots.origins.tolist(), strict=True))
    one_root_each = len(roots) == len(lots.groups)
    fit = (
        sized_patterns.scattered
        if lots.is_dense and one_root_each and not lots.is_all_reduce
        else sized_patterns.fit
    )
    return fit(_doubling(network, lots), lots)


def _synthesised(network: Network, lots: Lots, itemsize: int) -> SizedPattern:
    pattern = synthesise(network, lots)
    return sized_patterns.fit(pattern, lots, _chunks(network, pattern, lots, itemsize))


def _recursive_doubling(network: Network, task: Task) -> CollectiveRounds:
    lots = task.reduced
    if not lots or not lots.is_all_reduce:
        return ALGORITHMS["halving_doubling"](network, task)
    combining, copying = butterfly(tuple(hierarchies.flat(network, group) for group in lots.groups))
    layout = BlockLayout(lots, lots.group_of_lot, np.arange(len(lots.groups)), np.ones(len(lots.groups)))
    return CollectiveRounds(SizedPattern(combining, layout), SizedPattern(copying, layout), task.itemsize)


ALGORITHMS: dict[str, Algorithm] = {
    "direct": _by_routing(_direct),
    "pairwise": _teams(hierarchies.flat, all_gathers.PAIRWISE),
    "ring": _teams(hierarchies.tour, all_gathers.RING),
    "recursive_doubling": _recursive_doubling,
    "halving_doubling": _teams(hierarchies.halves, all_gathers.BRUCK),
    "bruck": _teams(hierarchies.flat, all_gathers.BRUCK),
    "tree": _by_routing(_tree),
    "scatter_all_gather": _by_routing(_scatter_all_gather),
    "hierarchical": _teams(hierarchies.hierarchy, all_gathers.RING),
    "hierarchical_direct": _teams(hierarchies.hierarchy, all_gathers.DIRECT),
    "hierarchical_doubling": _teams(hierarchies.halved_hierarchy, all_gathers.BRUCK),
    "pipelined_ring": _teams(hierarchies.tour, all_gathers.RING, pipelined=True),
    "pipelined_hierarchical": _teams(hierarchies.hierarchy, all_gathers.RING, pipelined=True),
    "synthesised": _by_routing(_synthesised),
}
"""Each of them meets any demand."""
