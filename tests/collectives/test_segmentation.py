"""The rounds that are priced are the rounds that run, also where they are chunked and segmented."""

from collections import defaultdict

import pytest

import meshdsl as md
from meshdsl.collectives.selection import choose
from meshdsl.collectives.simulation.pricing import price
from meshdsl.collectives.spec import CommSpec, Piece
from meshdsl.collectives.standard import collective_spec
from meshdsl.emit.communication.tables import tabulate
from meshdsl.topology.cluster import Cluster
from tests.collectives.checker import check
from tests.collectives.clusters import FIGURES, network, racks, whole
from tests.collectives.test_tables import PROGRAM, check_tables, exchanging_moves

MIB, US = 2**20, 1e-6
SLOW_LINK = md.Topology.parse(
    f"nodes: [{{name: 'n[0-1]', ranks: 2, overhead: 1 us, {FIGURES}}}]\n"
    "links: [{between: [n0, n1], bandwidth: 1 GB/s, latency: 5 us}]"
)


def host(ranks, overhead=0):
    local = "local: {bandwidth: 1 GB/s, latency: 10 us}"
    return network("host", "", f"ranks: {ranks}, overhead: {overhead} us, {local}")


def copy(nbytes):
    return CommSpec((Piece(nbytes, (0,), (1,)),), 1)


def sizes(exchange):
    return [each.nbytes.tolist() for each in exchange.rounds]


@pytest.mark.parametrize(
    ("topology", "algorithm", "count", "messages"),
    [
        (md.Topology.uniform(2), "recursive_doubling", 1_001, 2 * 3),
        (md.Topology.uniform(2), "recursive_doubling", 5_001, 2 * 2 * 6),
        (md.Topology.uniform(3), "recursive_doubling", 300_001, 3 + 3 * 4 + 1),
        (md.Topology.uniform(3), "ring", 400_003, 2 * 3 * 2 + 2 * 3),
        (SLOW_LINK, "hierarchical", 280_001, 4 * 2 + 2 * 4 * 10 + 4),
    ],
)
def test_the_tables_send_the_priced_transfers(topology, algorithm, count, messages):
    mesh = topology.mesh(x=topology.size)
    program = md.Program.parse(
        PROGRAM.format(rows=f"tensor<{mesh.size}x{count}xi64>", row=f"tensor<{count}xi64>")
    )
    placing = [mesh.shard("x", "x", None), mesh.shard("start", None), mesh.shard(program.results[0], None)]
    plan = md.plan(program, mesh, *placing, mesh.distribute("sum", "x", None), mesh.force(algorithm))
    [step], [move] = plan.communication, exchanging_moves(plan)
    priced = defaultdict(list)
    for transfers in step.rounds:
        for rank in set(transfers.sources.tolist()):
            priced[rank].append([(each.target, each.nbytes) for each in transfers if each.source == rank])
    assert sum(map(len, step.rounds)) == messages

    tables = tabulate([move], move.exchange)
    for rank in range(mesh.size):
        stages = range(*tables.first_stages[rank : rank + 2])
        posted = (tables.messages[slice(*tables.stages[at : at + 2, 1])].tolist() for at in stages)
        sent = [[(peer, 8 * n) for sends, peer, _, _, n, _ in rows if sends] for rows in posted]
        assert list(filter(None, sent)) == priced[rank]
    check_tables(move, tables)


@pytest.mark.parametrize("algorithm", ["recursive_doubling", "direct", "ring", "tree", "hierarchical"])
@pytest.mark.parametrize(
    "ranks", [host(2, 1), host(3), host(4, 1), SLOW_LINK.mesh(x=4).machine.network, racks([0, 1, 0])]
)
@pytest.mark.parametrize("itemsize", [2**8, 2**17])
def test_the_price_is_that_of_the_rounds_one_by_one(algorithm, ranks, itemsize):
    # Wide elements make large messages that the checker can follow.
    everyone = tuple(range(ranks.size))
    spec = CommSpec((Piece(240, everyone, everyone),), itemsize, reduces=True)
    exchange = choose(ranks, spec, algorithm)
    rounds = list(exchange.rounds)
    check(spec, rounds, ranks.size)
    assert exchange.nbytes == sum(each.nbytes.sum() for each in rounds)
    assert exchange.seconds == pytest.approx(price(ranks, rounds), rel=1e-3)
    assert list(exchange.rounds[-1]) == list(rounds[len(exchange.rounds) - 1])


def test_segments_share_one_latency_and_hide_their_overhead_behind_the_data():
    exchange = choose(host(2, overhead=1), copy(20_000))
    assert sizes(exchange) == [[3968] * 5 + [160]]
    assert exchange.seconds == pytest.approx((1 + 10 + 20 + 1) * US)
    assert choose(host(2, overhead=100), copy(20_000)).seconds == pytest.approx(6 * 100 * US)


def test_each_chunk_pays_a_latency():
    exchange = choose(host(2), collective_spec("reduce", [range(2)], 3 * MIB))
    assert sizes(exchange) == [[MIB]] * 3
    assert exchange.seconds == pytest.approx(3 * (10 * US + MIB / 1e9))


def test_only_a_small_exchange_is_segmented_on_a_slow_link():
    slow, fast = racks([0, 1]), racks([0, 1], uplink=10)
    assert sizes(choose(slow, copy(130_000))) == [[60_000, 60_000, 10_000]]
    assert sizes(choose(fast, copy(130_000))) == [[130_000]]
    assert sizes(choose(slow, copy(2**30 + 5))) == [[2**30, 5]]


def test_payloads_that_partly_overlap_are_not_chunked():
    spec = CommSpec((Piece(9, (0, 1, 2), (0,)), Piece(9, (0, 1), (0,))), MIB // 2, reduces=True)
    assert len(choose(host(3), spec, "direct").rounds) == 1


def test_two_ranks_of_a_host_swap_a_large_sum_chunk_by_chunk():
    best = choose(whole(Cluster.uniform(2)), collective_spec("all_reduce", [range(2)], 3 * MIB))
    assert (best.algorithm, sizes(best)) == ("recursive_doubling", [[MIB // 2] * 2] * 6)
    assert best.seconds < best.alternatives[0].seconds
