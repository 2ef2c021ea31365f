"""Every algorithm meets every spec."""

import random

import pytest

from meshdsl.collectives.algorithms.registry import ALGORITHMS
from meshdsl.collectives.selection import choose
from meshdsl.collectives.standard import KINDS, collective_spec
from tests.collectives.checker import check
from tests.collectives.clusters import irregular, racks, random_spec

pytestmark = pytest.mark.slow

each_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS)
UNEVEN_RACKS = racks([node * node % 7 % 3 for node in range(70)])
NETWORKS = [racks([0, 1] * 6), racks([0, 0, 1, 2, 1, 0, 0, 2, 0, 1, 0, 3]), irregular(6, 1, "ranks: 2")]


def meets(network, spec, algorithm):
    exchange = choose(network, spec, algorithm)
    rounds = list(exchange.rounds)
    check(spec, rounds, network.size)
    assert exchange.nbytes == sum(each.nbytes.sum() for each in rounds)


@each_algorithm
def test_all_reduce_on_any_number_of_ranks(algorithm):
    for ranks in [*range(1, 19), 24, 31, 32, 33, 70]:
        meets(UNEVEN_RACKS, collective_spec("all_reduce", [range(ranks)], 4 * (ranks + 3)), algorithm)


@each_algorithm
@pytest.mark.parametrize("kind", KINDS)
def test_collectives_in_several_groups_at_once(algorithm, kind):
    for network in NETWORKS:
        for groups in ([range(12)], [[5, 0, 3, 8, 9], [1, 2], [4], [11, 6, 7, 10]]):
            for elements in (1, 41):
                meets(network, collective_spec(kind, groups, 4 * elements), algorithm)


@each_algorithm
@pytest.mark.parametrize("reduces", [False, True])
def test_random_specs(algorithm, reduces):
    choice = random.Random(algorithm)
    for network in NETWORKS * 15:
        meets(network, random_spec(choice, network.size, reduces), algorithm)
