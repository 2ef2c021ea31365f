"""The hierarchy in a group of ranks (hosts, racks, pods), found from the graph and not from its names."""

from typing import NamedTuple

import numpy as np

from meshdsl.support.element_types import Floats, Integers
from meshdsl.topology.network import Network

_MOST_LEVELS = 4
_SMALLEST_JUMP = 1.05


class Levels(NamedTuple):
    order: Integers
    """Indices into the group, arranged so that every cluster is one run."""
    starts: list[Integers]
    """For each level from the tightest to the whole group, where in `order` its clusters start."""


def prim_order(distances: Floats, seed: int, count: int, *, snake: bool = False) -> tuple[Integers, Floats]:
    """Prim's algorithm: each next item is the nearest to those before it. Also gives each one's distance.

    It exhausts a cluster before it leaves it. Ties go to the lowest index, or with `snake` to the item
    nearest the last one, which makes the order a short tour.
    """
    reach, taken = distances[seed].copy(), np.zeros(len(distances))
    order, gaps = [seed], [0.0]
    for _ in range(count - 1):
        taken[order[-1]] = np.inf
        np.minimum(reach, distances[order[-1]], out=reach)
        reach += taken
        nearest = int(reach.argmin())
        if snake:
            tied = np.flatnonzero(reach == reach[nearest])
            nearest = int(tied[distances[order[-1], tied].argmin()])
        order.append(nearest)
        gaps.append(reach[nearest])
    return np.array(order), np.array(gaps)


def find_levels(network: Network, ranks: Integers, *, snake: bool = False) -> Levels:
    """Single-linkage clusters, cut where the distance between them jumps most."""
    nodes = network.node_numbers[ranks]
    # A node's only link says nothing about which links it shares, so a slow card does not leave its rack.
    access_lengths = network.routes.access_lengths[nodes]
    distances = network.routes.distances[nodes[:, None], nodes]
    distances -= access_lengths
    distances -= access_lengths[:, None]
    np.maximum(distances, 2, out=distances)
    distances[nodes[:, None] == nodes] = 1
    order, gaps = prim_order(distances, 0, len(ranks), snake=snake)
    heights = np.unique(gaps[1:])
    jumps = heights[1:] / heights[:-1]
    largest = np.sort(np.argsort(-jumps, kind="stable")[: _MOST_LEVELS - 1])
    cuts = [heights[at] for at in largest if jumps[at] >= _SMALLEST_JUMP]
    gaps[0] = np.inf
    return Levels(order, [*(np.flatnonzero(gaps > cut) for cut in cuts), np.zeros(1, dtype=np.int64)])
