"""The cheapest candidate wins, and it depends on the graph."""

import itertools
import random
from pathlib import Path

import pytest

from meshdsl.collectives.algorithms.registry import ALGORITHMS, BuiltIn, candidates
from meshdsl.collectives.problem import CommProblem
from meshdsl.collectives.selection import choose
from meshdsl.collectives.spec import CommSpec, Piece
from meshdsl.collectives.standard import KINDS, collective_spec
from meshdsl.errors import Error
from meshdsl.topology.cluster import Cluster
from tests.collectives.checker import check
from tests.collectives.clusters import irregular, racks, random_spec, whole

MIB = 2**20
TWO_RACKS = whole(Cluster.load(Path(__file__).parents[2] / "topologies/two_racks.yaml"))
ONE_HOST = whole(Cluster.uniform(8))
FIGURES = {"node": {"compute": "1 GFLOP/s", "memory": "1 GiB"}, "bandwidth": "1 GB/s", "latency": "1 us"}


def collective(network, kind, nbytes, algorithm=None):
    return choose(network, collective_spec(kind, [range(network.size)], nbytes), algorithm)


def transfers(exchange):
    return list(itertools.chain.from_iterable(exchange.rounds))


def bytes_leaving(exchange, rack_of_rank, rack):
    crossing = (t for t in transfers(exchange) if rack_of_rank[t.source] == rack != rack_of_rank[t.target])
    return sum(transfer.nbytes for transfer in crossing)


@pytest.mark.parametrize("seed", range(6))
def test_all_reduce_suits_two_racks_in_any_file_order(seed):
    rack_of_rank = random.Random(seed).sample([0, 1] * 4, 8) if seed else [0] * 4 + [1] * 4
    network = racks(rack_of_rank) if seed else TWO_RACKS
    large = collective(network, "all_reduce", 64 * MIB)
    assert [bytes_leaving(large, rack_of_rank, rack) for rack in (0, 1)] == [64 * MIB] * 2
    assert len(collective(network, "all_reduce", 8).rounds) <= 4
    offered = {large.algorithm, *(other.algorithm for other in large.alternatives)}
    assert offered >= {"ring", "recursive_doubling", "halving_doubling", "hierarchical", "synthesised"}


def test_unequal_racks_still_cross_once():
    rack_of_rank = [0, 1, 1, 0, 1, 1, 0, 1]
    exchange = collective(racks(rack_of_rank), "all_reduce", MIB, "hierarchical")
    assert [bytes_leaving(exchange, rack_of_rank, rack) for rack in (0, 1)] == [MIB] * 2


def test_a_ring_enters_each_rack_once():
    rack_of_rank = [0, 1, 2] * 3
    first = collective(racks(rack_of_rank), "all_gather", MIB, "ring").rounds[0]
    assert len({each[:2] for each in first if rack_of_rank[each.source] != rack_of_rank[each.target]}) == 3


def test_a_reshard_crosses_a_slow_link_once_and_is_forwarded():
    spec = CommSpec((Piece(MIB, (0,), (4, 5, 7)), Piece(MIB, (1,), (2, 5, 6))), 1)
    exchange = choose(TWO_RACKS, spec)
    assert exchange.kind == "reshard"
    assert bytes_leaving(exchange, [0] * 4 + [1] * 4, 0) == 2 * MIB


def test_a_halo_is_one_round_of_only_what_is_lacking():
    pairs = [(rank, rank + step) for rank in range(8) for step in (-1, 1) if 0 <= rank + step < 8]
    exchange = choose(TWO_RACKS, CommSpec(tuple(Piece(100, (a,), (b,)) for a, b in pairs), 8))
    assert (exchange.kind, exchange.algorithm, len(exchange.rounds)) == ("reshard", "direct", 1)
    assert exchange.nbytes == 14 * 800


def test_the_nearest_holder_serves():
    exchange = choose(TWO_RACKS, CommSpec((Piece(10, (0, 7), (2, 5)),), 4))
    assert {each[:2] for each in transfers(exchange)} == {(0, 2), (7, 5)}


def test_equally_near_holders_share_the_sending():
    exchange = choose(
        ONE_HOST, CommSpec(tuple(Piece(10, (0, 1), (rank,)) for rank in range(2, 8)), 4), "direct"
    )
    assert sorted(each.source for each in transfers(exchange)) == [0, 0, 0, 1, 1, 1]


def test_replicated_rows_gather_apart():
    pieces = [Piece(5, (j, j + 4), tuple(r for r in range(8) if r % 4 != j)) for j in range(4)]
    exchange = choose(ONE_HOST, CommSpec(tuple(pieces), 4))
    assert exchange.kind == "all_gather"
    assert all(each.source // 4 == each.target // 4 for each in transfers(exchange))


@pytest.mark.parametrize("kind", KINDS)
def test_kinds_are_recognised(kind):
    assert choose(TWO_RACKS, collective_spec(kind, [[0, 2, 4], [1, 3, 5, 7]], 400)).kind == kind


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("nbytes", [64, 8 * MIB])
def test_no_alternative_is_cheaper(kind, nbytes):
    best = collective(irregular(7, seed=2), kind, nbytes)
    seconds = [other.seconds for other in best.alternatives]
    assert seconds == sorted(seconds)
    assert best.seconds <= seconds[0] * (1 + 1e-9)


def test_a_registered_algorithm_says_when_it_is_a_candidate(monkeypatch):
    added = BuiltIn(ALGORITHMS["ring"].build, {"gather"}, when=lambda problem: problem.nbytes > 100)
    monkeypatch.setitem(ALGORITHMS, "added", added)

    def is_candidate(kind, nbytes):
        return "added" in candidates(CommProblem(ONE_HOST, collective_spec(kind, [range(8)], nbytes)))

    assert is_candidate("gather", 800)
    assert not is_candidate("gather", 80)
    assert not is_candidate("scatter", 800)


def test_ties_go_to_fewer_rounds():
    best = collective(whole(Cluster.uniform(2)), "all_reduce", 4096)
    assert (best.algorithm, len(best.rounds)) == ("recursive_doubling", 1)


@pytest.mark.parametrize("network", [irregular(12, seed=3), whole(Cluster.torus([4, 4], **FIGURES))])
def test_synthesis_beats_the_textbook_where_nodes_have_several_links(network):
    best = collective(network, "all_reduce", 256 * MIB)
    assert best.algorithm == "synthesised"
    assert best.seconds < 0.8 * best.alternatives[0].seconds


def test_pipelining_hides_the_length_of_a_chain():
    assert collective(ONE_HOST, "broadcast", 256 * MIB, "pipelined_ring").seconds < 1.3 * 256 * MIB / 10e9


@pytest.mark.parametrize("algorithm", ["pipelined_ring", "pipelined_hierarchical", "synthesised"])
@pytest.mark.parametrize("kind", ["reduce", "broadcast"])
def test_deep_pipelines_are_correct(algorithm, kind):
    # Wide elements make the data large enough for many chunks while the checker has few to follow.
    spec = CommSpec(collective_spec(kind, [range(8)], 4 * 501).pieces, MIB, reduces=kind == "reduce")
    rounds = choose(TWO_RACKS, spec, algorithm).rounds
    assert len(rounds) > 10
    check(spec, rounds, 8)


@pytest.mark.slow
@pytest.mark.parametrize("reduces", [False, True])
def test_no_algorithm_beats_the_lower_bound(reduces):
    choice = random.Random(0)
    for network in [TWO_RACKS, irregular(5, seed=4, figures="ranks: 2"), racks([0, 1, 1, 2, 0, 1])] * 5:
        pieces = random_spec(choice, network.size, reduces).pieces
        spec = CommSpec(pieces, choice.choice([1, MIB]), reduces)
        fastest = min(choose(network, spec, name).seconds for name in ALGORITHMS)
        assert choose(network, spec).lower_bound <= fastest * (1 + 1e-9)


def test_the_bound_and_the_bottleneck_are_the_uplink():
    exchange = collective(TWO_RACKS, "all_reduce", 64 * MIB)
    assert exchange.lower_bound == pytest.approx(64 * MIB / 1.25e9)
    assert exchange.seconds < 1.05 * exchange.lower_bound
    assert exchange.bottleneck == "leaf0 → leaf1"
    assert collective(TWO_RACKS, "all_reduce", 8).lower_bound == pytest.approx(8e-6)


def test_the_bound_in_one_host_is_the_textbook_one():
    assert collective(ONE_HOST, "all_reduce", 64 * MIB).lower_bound == pytest.approx(
        2 * 7 / 8 * 64 * MIB / 10e9
    )
    assert collective(ONE_HOST, "gather", 64 * MIB).bottleneck == "localhost → rank 0"


@pytest.mark.parametrize("algorithm", [None, *ALGORITHMS])
def test_nothing_to_send(algorithm):
    exchange = choose(ONE_HOST, CommSpec((Piece(0, (0,), (1,)), Piece(4, (2,), ())), 4), algorithm)
    assert (list(exchange.rounds), exchange.seconds, exchange.nbytes) == ([], 0, 0)
    assert (exchange.lower_bound, exchange.bottleneck) == (0, None)


def test_a_thousand_ranks():
    network = whole(Cluster.fat_tree(1024, down=[32], up=[4], **FIGURES))
    exchange = collective(network, "all_reduce", 256 * MIB, "ring")
    assert (len(exchange.rounds), exchange.nbytes) == (2046, 2046 * 256 * MIB)
    assert exchange.seconds == pytest.approx(2046 * (4e-6 + 256 * 1024 / 1e9), rel=0.01)
    assert collective(network, "all_reduce", 256 * MIB).seconds <= exchange.seconds


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("all_reduce", 8, "rnig"), 'Did you mean "ring"'),
        (("allreduce", 8), 'Did you mean "all_reduce"'),
        (("gather", -1), "cannot carry -1 bytes"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(Error, match=message):
        collective(ONE_HOST, *arguments)
