"""Users' algorithms on one collective: what they are told, and how they are checked, priced and cut."""

import itertools
import pickle
import random
import sys

import networkx as nx
import numpy as np
import pytest

import meshdsl as md
from meshdsl.collectives.algorithms.mpi_allreduce import LIBRARY
from meshdsl.collectives.algorithms.sparse import REQUESTED_ROWS
from meshdsl.collectives.custom import recording
from meshdsl.collectives.selection import choose
from meshdsl.collectives.spec import CommSpec, Piece
from meshdsl.collectives.standard import KINDS
from meshdsl.emit.communication.tables import tabulate
from tests.collectives.checker import check
from tests.collectives.clusters import racks, random_spec
from tests.collectives.own_algorithms import Given, Hub, TourRing, Wandering
from tests.collectives.test_tables import check_tables, exchanging_moves, planned

NODE = {"compute": "1 TFLOP/s", "memory": "16 GiB"}
RING = md.Topology.ring(6, node=NODE, bandwidth="10 Gb/s", latency="2 us")
THREE = md.Topology.uniform(3).mesh(x=3)
ALL = range(4)
GATHERED = [(1, 0, ALL, True), (2, 0, ALL, True)]
SPREAD = [(0, 1, ALL), (0, 2, ALL)]


def told(price):
    seen = []

    class Spy(Hub):
        def applies(self, exchange):
            seen.append(exchange)
            return True

    price(Spy())
    return seen


def test_a_ring_along_a_tour_costs_what_ours_does():
    mesh = md.Mesh(RING, {"x": 6}, ranks=[0, 3, 1, 4, 2, 5])
    own = mesh.collective("all_reduce", "x", 6 * 2**20, TourRing())
    [ours] = [each for each in own.alternatives if each.algorithm == "ring"]
    assert (own.algorithm, own.nbytes, len(own.rounds)) == ("TourRing", ours.nbytes, len(ours.rounds))
    assert own.seconds == pytest.approx(ours.seconds)
    assert own.lower_bound <= own.seconds and "→" in own.bottleneck
    assert ours.fixed_rounds is None


def test_each_group_is_described():
    mesh = RING.mesh(x=3, y=2)
    first, second = told(lambda spy: mesh.collective("reduce_scatter", "x", 40, spy))
    assert {first.ranks, second.ranks} == {*first.groups} == {*map(tuple, np.sort(mesh.groups(("x",))))}
    assert (first.kind, first.reduces, first.itemsize, first.nbytes) == ("reduce_scatter", True, 4, 40)
    assert [each.elements for each in second.pieces] == [range(10, 14), range(14, 17), range(17, 20)]
    assert sorted(each.receivers for each in second.pieces) == [(rank,) for rank in second.ranks]
    assert first.nodes == mesh.hosts and nx.utils.graphs_equal(first.graph, RING.graph)
    for one, other, figures in first.rank_graph.edges(data=True):
        hops = nx.shortest_path_length(first.graph, first.nodes[one], first.nodes[other])
        assert (figures["latency"], figures["bandwidth"]) == pytest.approx((hops * 2e-6, 1.25e9))


def test_each_group_sees_its_own_replica():
    spec = CommSpec((Piece(4, (0, 1), (2, 3)), Piece(0, (0,), (1,)), Piece(2, (2, 3), (0, 1))), 4)

    class Direct(md.Algorithm):
        def rounds(self, exchange):
            assert exchange.ranks in [(0, 2), (1, 3)]
            yield [(*each.holders, *each.receivers, each.elements) for each in exchange.pieces]

    assert choose(racks([0, 1, 0, 1]), spec, Direct()).nbytes == 48


def test_the_topology_cannot_be_changed():
    [exchange] = told(lambda spy: RING.mesh(x=6).collective("broadcast", "x", 4, spy))
    with pytest.raises(nx.NetworkXError, match="Frozen"):
        exchange.graph.remove_node("node0")
    exchange.graph.edges["node0", "node1"]["bandwidth"] = 1
    assert RING.graph.edges["node0", "node1"]["bandwidth"] == 1.25e9


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("nbytes", [0, 4, 164, 3 * 2**20 + 4])
def test_the_rounds_that_run_still_solve_the_spec(kind, nbytes):
    for mesh in (RING.mesh(x=3, y=2), md.Topology.uniform(2).mesh(x=2), THREE, RING.mesh(x=1)):
        for algorithm in [Hub(), *[TourRing()] * (kind == "all_reduce")]:
            exchange = mesh.collective(kind, "x", nbytes, algorithm)
            check(exchange.spec, exchange.rounds, mesh.size)
            assert exchange.nbytes == 4 * np.diff(exchange.fixed_rounds.table[:, 3:5]).sum()


def test_random_walks_on_random_specs():
    choice, network = random.Random(0), racks([0, 1] * 4)
    for seed in range(30):
        spec = random_spec(choice, network.size, reduces=True)
        check(spec, choose(network, spec, Wandering(seed)).rounds, network.size)


@pytest.mark.parametrize("ranks", [3, 4, 5, 7])
def test_random_walks_compile_to_tables_that_neither_deadlock_nor_err(ranks):
    plan = planned(ranks)
    for move, algorithm in itertools.product(exchanging_moves(plan), [Hub(), *map(Wandering, range(5))]):
        exchange = choose(plan.mesh.machine.network, move.delivery.spec, algorithm)
        check_tables(move, tabulate([move], exchange))


def test_numpy_integers_lists_of_ranges_and_empty_rounds_will_do():
    halves = [range(2, 4), range(3, 3), range(2)]
    loose = Given([], [(np.int32(1), np.int64(0), halves, np.True_), GATHERED[1], (1, 1, [])], iter(SPREAD))
    exchange = THREE.collective("all_reduce", "x", 16, loose)
    assert (len(exchange.rounds), exchange.nbytes) == (2, 64)


def test_a_mixed_round_sends_what_ranks_had_when_it_began():
    spec = CommSpec((Piece(4, (0, 1), (0,)),), 4, reduces=True)
    exchange = choose(racks([0] * 3), spec, Given([(1, 0, ALL, True), (0, 2, ALL)]))
    assert [each.combines for each in exchange.rounds] == [False, True]


@pytest.mark.parametrize(
    ("kind", "rounds", "fault"),
    [
        ("broadcast", [SPREAD[:1]], r"range\(0, 4\) never arrives at rank 2"),
        ("broadcast", [[(0, 1, ALL), (0, 2, range(3))]], r"range\(3, 4\) never arrives at rank 2"),
        ("broadcast", [[(0, 1, ALL), (1, 2, ALL)]], r"in round 0, rank 1 sends .* but doesn't have"),
        ("broadcast", [SPREAD, [(1, 0, range(1))]], r"in round 1, .* has range\(0, 1\) already"),
        ("broadcast", [[*SPREAD, SPREAD[0]]], "in the same round"),
        ("broadcast", [[(0, 1, ALL, True)]], "only copies"),
        ("broadcast", [[(0, 0, ALL)]], "which is itself"),
        ("broadcast", [[(0, 3, ALL)]], "the mesh has 3 ranks"),
        ("broadcast", [[(-1, 1, ALL)]], "the mesh has 3 ranks"),
        ("broadcast", [[(0, 1, range(16))]], r"the elements are range\(4\)"),
        ("broadcast", [[(0, 1.0, ALL)]], "from 0 to 1.0 doesn't join two ranks"),
        ("broadcast", [[(0, "node1", ALL)]], "doesn't join two ranks"),
        ("broadcast", [[(0, 2**70, ALL)]], "doesn't join two ranks"),
        ("broadcast", [[(0, 1, range(0, 4, 2))]], "range with step 1"),
        ("broadcast", [[(0, 1, range(2**70))]], "range with step 1"),
        ("broadcast", [[(0, 1, (0, 4))]], "range with step 1"),
        ("broadcast", [[(0, 1, slice(4))]], "range with step 1"),
        ("broadcast", [[(0, 1, ALL, "no")]], "True or False"),
        ("broadcast", [[(0, 1)]], r"round 0 has \(0, 1\) for a transfer"),
        ("broadcast", [md.Send(0, 1, ALL)], "Make it a list"),
        ("broadcast", [None], "round 0 is None"),
        ("reduce", [GATHERED[:1]], "the term of rank 2 is left out of .* on rank 0"),
        ("reduce", [GATHERED, GATHERED[:1]], "in round 1, .* counts the term of rank 1 twice"),
        ("reduce", [[(1, 0, ALL)], GATHERED[1:]], "in round 0, rank 1 .* overwrites the partial result"),
        ("reduce", [[(1, 0, ALL), GATHERED[1]]], "one would overwrite the other"),
        ("all_reduce", [[(*x, ALL, True) for x in itertools.permutations(range(3), 2)]], "bits could differ"),
        ("reduce", [[(1, 2, ALL, True), (2, 1, ALL)], GATHERED[1:]], "Make two rounds"),
    ],
)
def test_a_fault_is_named(kind, rounds, fault):
    with pytest.raises(md.Error, match=f'"Given" fails on this {kind}: .*{fault}') as raised:
        THREE.collective(kind, "x", 16, Given(*rounds))
    assert raised.value.location.file == __file__


def test_a_relay_has_nothing_to_combine_with():
    spec = CommSpec((Piece(4, (0, 1), (0,)),), 4, reduces=True)
    with pytest.raises(md.Error, match="nothing to combine"):
        choose(racks([0] * 3), spec, Given([(1, 2, ALL, True)], [(2, 0, ALL, True)]))
    assert choose(racks([0] * 3), spec, Given([(1, 2, ALL)], [(2, 0, ALL, True)])).nbytes == 32


def test_an_exception_points_to_the_users_line():
    class Lost(md.Algorithm):
        def rounds(self, exchange):
            yield nx.shortest_path(exchange.graph, 0, 1)

    with pytest.raises(md.Error, match="it raised NodeNotFound") as raised:
        THREE.collective("broadcast", "x", 16, Lost())
    assert raised.value.location.line == Lost.rounds.__code__.co_firstlineno + 1
    assert isinstance(raised.value.__cause__, nx.NodeNotFound)


def test_endless_rounds_are_refused(monkeypatch):
    class Endless(md.Algorithm):
        def rounds(self, exchange):
            return itertools.repeat([])

    monkeypatch.setattr(recording, "MOST_ROWS", 100)
    with pytest.raises(md.Error, match="over 100 rounds"):
        THREE.collective("broadcast", "x", 16, Endless())


def test_rounds_that_would_take_too_long_to_check_are_refused():
    table = [[0, 0, 1, start, 5000, 0] for start in range(5000)]
    with pytest.raises(md.Error, match="too many parts"):
        THREE.collective("broadcast", "x", 20000, md.FixedRounds("nested", table))


def named(name):
    algorithm = Hub()
    algorithm.name = name
    return algorithm


@pytest.mark.parametrize(
    ("algorithm", "fault"),
    [
        (Hub, r"as in Hub\(\)"),
        (md.Algorithm(), "Define rounds"),
        (len, "is no algorithm"),
        (named('a "b"'), "no name"),
        (named(3), "no name"),
        *((named(name), "Give yours another") for name in ("ring", LIBRARY, REQUESTED_ROWS)),
    ],
)
def test_what_is_no_algorithm_is_refused(algorithm, fault):
    for use in (THREE.force, lambda given: THREE.collective("reduce", "x", 4, given)):
        with pytest.raises(md.Error, match=fault):
            use(algorithm)


def test_an_algorithm_may_decline_and_may_hold_what_cannot_be_copied():
    ring = TourRing()
    ring.module = sys
    with pytest.raises(md.Error, match='"TourRing" doesn\'t apply to this gather'):
        THREE.collective("gather", "x", 16, ring)


def test_a_sweep_sets_it_beside_ours():
    table = md.sweep_messages(THREE, "reduce", sizes=[64], algorithms=[Hub(), TourRing(), "direct"])
    assert table["algorithm"] == ["Hub", "TourRing", "direct"]
    assert table["seconds"] == [table["seconds"][2], None, THREE.collective("reduce", "x", 64).seconds]
    with pytest.raises(md.Error, match="`name` of its own"):
        md.sweep_messages(THREE, "reduce", sizes=[64], algorithms=[Hub(0), Hub(1)])
    assert len(md.sweep_messages(THREE, "reduce", sizes=[64], algorithms=[Hub(0), named("other")])) == 2


def test_fixed_rounds_are_a_value():
    exchange = THREE.collective("all_reduce", "x", 100, TourRing())
    fixed = exchange.fixed_rounds
    again = md.FixedRounds("TourRing", fixed.table[::-1].astype(np.uint8))
    assert len({fixed, again, pickle.loads(pickle.dumps(fixed)), eval(repr(fixed))}) == 1
    fixed.table[:] = 0
    assert THREE.collective("all_reduce", "x", 100, fixed).seconds == exchange.seconds
    with pytest.raises(md.Error, match="is left out"):
        THREE.collective("all_reduce", "x", 104, fixed)


@pytest.mark.parametrize(
    "table",
    [None, "x", [0] * 6, [[0] * 5], [[0] * 6, [0]], [[0.5] * 6], [[2**70] * 6], [[-1] + [0] * 5], [[2] * 6]],
)
def test_a_bad_table_is_refused(table):
    with pytest.raises(md.Error, match='the rounds of "mine"'):
        md.FixedRounds("mine", table)
