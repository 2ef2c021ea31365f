"""Small clusters and random specs for the tests of the cost model."""

import random

from meshdsl.collectives.spec import CommSpec, Piece
from meshdsl.topology.cluster import Cluster

FIGURES = "compute: 1 GFLOP/s, memory: 1 GiB"


def whole(cluster):
    return cluster.select(range(cluster.size))


def network(names, rest, figures=""):
    return whole(Cluster.parse(f'nodes: [{{name: "{names}", {FIGURES}, {figures}}}]\n{rest}'))


def links(*rows):
    """The links section, from rows of two ends, gigabytes a second and microseconds."""
    lines = (
        f'- {{between: ["{a}", "{b}"], bandwidth: {rate} GB/s, latency: {us} us}}' for a, b, rate, us in rows
    )
    return "\n".join(["links:", *lines])


def racks(rack_of_node, uplink=1):
    """Node i is in rack `rack_of_node[i]`, and the racks meet at one switch."""
    count = max(rack_of_node) + 1
    access = [(f"n{node}", f"rack{rack}", 10, 1) for node, rack in enumerate(rack_of_node)]
    wires = links(*access, (f"rack[0-{count - 1}]", "top", uplink, 2))
    return network(f"n[0-{len(rack_of_node) - 1}]", f'switches: [top, "rack[0-{count - 1}]"]\n{wires}')


def irregular(nodes, seed, figures=""):
    """A random connected graph with links of very different speeds."""
    choice = random.Random(seed)
    pairs = [(node, choice.randrange(node)) for node in range(1, nodes)]
    pairs += [choice.sample(range(nodes), 2) for _ in range(nodes // 2)]
    rows = [(f"n{a}", f"n{b}", choice.choice([1, 3, 10]), choice.choice([1, 5])) for a, b in pairs]
    return network(f"n[0-{nodes - 1}]", links(*rows), figures)


def random_spec(choice, ranks, reduces):
    def some(pool):
        return tuple(sorted(choice.sample(pool, min(len(pool), choice.choice([1, 1, 2, 3, 5, ranks])))))

    groups = [some(range(ranks)) for _ in range(choice.randint(1, 6))]
    everyone_wants = choice.random() < 0.3
    pieces = []
    for _ in range(choice.randint(1, 9)):
        holders = choice.choice(groups)
        pool = holders if reduces else tuple(rank for rank in range(ranks) if rank not in holders)
        pieces.append(Piece(choice.choice([0, 1, 2, 7, 30]), holders, pool if everyone_wants else some(pool)))
    return CommSpec(tuple(pieces), choice.choice([1, 4, 8]), reduces)
