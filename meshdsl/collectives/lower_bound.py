"""A lower bound on an exchange's time, from the graph's minimum cuts and latencies.

It assumes only that partial results are combined on ranks that hold one, not in switches or elsewhere.
"""

from collections import Counter
from collections.abc import Iterator

import networkx as nx
import numpy as np

from meshdsl.collectives.spec import CommSpec, Group
from meshdsl.support.element_types import Floats, Integers
from meshdsl.topology.levels import find_levels
from meshdsl.topology.network import Network

_MOST_SEARCHES = 64
"""How many minimum cuts, or shortest-path trees, one part of the bound may cost."""

_Needs = Counter[tuple[Group, Group]]
"""Bytes, by their holders and receivers."""


def lower_bound(network: Network, spec: CommSpec) -> float:
    needs = _Needs()
    for size, holders, receivers in spec.pieces:
        if size and receivers and len({*holders, *receivers}) > 1:
            needs[holders, receivers] += size * spec.itemsize
    if not needs:
        return 0.0
    ranks = np.array(sorted({rank for ends in needs for group in ends for rank in group}))
    cuts = (_cut_bound(needs, spec.reduces, *each) for each in _partitions(network, ranks))
    return max(_latency_bound(network, needs, spec.reduces), *cuts)


def _cut_bound(needs: _Needs, reduces: bool, part_of_rank: dict[int, int], capacities: Floats) -> float:
    """Each part must take in what it lacks and give out what only it has."""
    inward, outward = np.zeros((2, len(capacities)))
    receipts = 0
    for (holders, receivers), nbytes in needs.items():
        holding, receiving = ({part_of_rank[rank] for rank in group} for group in (holders, receivers))
        if reduces and len(holding) > 1:
            inward[list(receiving)] += nbytes
            outward[[part for part in holding if receiving != {part}]] += nbytes
            # When the first part has the result, all others have sent. The other receivers receive later.
            receipts += nbytes * (len(holding) - 1 + len(receiving) - 1)
        elif not reduces and receiving - holding:
            inward[list(receiving - holding)] += nbytes
            outward[list(holding)] += nbytes * (len(holding) == 1)
    return float(max((np.maximum(inward, outward) / capacities).max(), receipts / capacities.sum()))


def _partitions(network: Network, ranks: Integers) -> Iterator[tuple[dict[int, int], Floats]]:
    """Partitions of the ranks, with each part's bandwidth to the rest: by rank, node, level, and in two."""
    nodes = network.node_numbers[ranks]
    routes = network.routes
    links = np.bincount(routes.tails, routes.bandwidth, len(routes.names)).astype(float)
    ports = network.local_bandwidth[ranks] * (np.bincount(network.node_numbers)[nodes] > 1)
    yield {rank: part for part, rank in enumerate(ranks.tolist())}, links[nodes] + ports

    distinct, examples, node_of_rank = np.unique(nodes, return_index=True, return_inverse=True)
    if len(distinct) == 1:
        return
    yield dict(zip(ranks.tolist(), node_of_rank.tolist(), strict=True)), links[distinct]

    order, levels = find_levels(network, ranks[examples])
    for starts in [np.arange(len(order)), *levels, np.array([0, len(order) // 2])]:
        if 1 < len(starts) <= _MOST_SEARCHES:
            part_of_node = np.empty(len(order), dtype=np.int64)
            part_of_node[order] = starts.searchsorted(np.arange(len(order)), side="right") - 1
            sides = (part_of_node == part for part in range(len(starts)))
            capacities = [_minimum_cut(network, distinct[side], distinct[~side]) for side in sides]
            parts = dict(zip(ranks.tolist(), part_of_node[node_of_rank].tolist(), strict=True))
            yield parts, np.array(capacities)


def _minimum_cut(network: Network, inside: Integers, outside: Integers) -> float:
    routes = network.routes
    source, sink = -1, -2
    vertices = np.arange(len(routes.names))
    vertices[inside], vertices[outside] = source, sink
    # networkx's flows are only exact on integers.
    capacities: Counter[tuple[int, int]] = Counter()
    ends = zip(vertices[routes.tails].tolist(), vertices[routes.heads].tolist(), strict=True)
    for (tail, head), bandwidth in zip(ends, np.ceil(routes.bandwidth).tolist(), strict=True):
        if tail != head:
            capacities[tail, head] += int(bandwidth)
    graph = nx.DiGraph([(*edge, {"capacity": capacity}) for edge, capacity in capacities.items()])
    return float(nx.maximum_flow_value(graph, source, sink))


def _latency_bound(network: Network, needs: _Needs, reduces: bool) -> float:
    """A receiver must hear from some holder, and in a reduction from all of them."""
    seconds = 0.0
    every_receiver = list(dict.fromkeys(receiver for _, receivers in needs for receiver in receivers))
    for receiver in every_receiver[:_MOST_SEARCHES]:
        node = network.nodes[receiver]
        apart = nx.single_source_dijkstra_path_length(network.graph, node, weight="latency")
        latency = np.array([apart[each] for each in network.nodes], dtype=float)
        # A node's own ranks may be nearer by way of a neighbour than directly.
        detour = min((2 * link["latency"] for link in network.graph[node].values()), default=np.inf)
        on_node = network.node_numbers == network.node_numbers[receiver]
        latency[on_node] = min(network.local_latency[receiver], detour)
        latency[receiver] = 0
        for holders in {holders for holders, receivers in needs if receiver in receivers}:
            seconds = max(seconds, (np.max if reduces else np.min)(latency[list(holders)]))
    return float(seconds)
