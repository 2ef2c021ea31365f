"""The topology changes the program."""

import numpy as np
import pytest

import meshdsl as md
from tests.harness import arguments, check_plan, transfers
from tests.plans.programs import ROW_SUM, mlp, sized

ORDERS = ["aaaabbbb", "abababab", "baabbbaa"]


def two_racks(order, uplink="10 Gb/s"):
    nodes = [
        {"name": f"{rack}{at}", "compute": "60 GFLOP/s", "memory": "32 GiB"} for at, rack in enumerate(order)
    ]
    links = [
        {"between": [node["name"], node["name"][0]], "bandwidth": "100 Gb/s", "latency": "1.5 us"}
        for node in nodes
    ]
    links.append({"between": ["a", "b"], "bandwidth": uplink, "latency": "5 us"})
    return md.Topology.parse(str({"nodes": nodes, "switches": ["a", "b"], "links": links}))


def all_reduce(order, nbytes):
    mesh = two_racks(order).mesh(x=8)
    return md.plan(sized(ROW_SUM, (8, nbytes // 4)), mesh, mesh.shard("rows", "x", None))


@pytest.mark.parametrize("order", ORDERS)
def test_a_large_all_reduce_crosses_the_uplink_once_each_way(order):
    plan = all_reduce(order, 64 * 2**20)
    for direction in ("ab", "ba"):
        crossing = [
            each.nbytes for each in transfers(plan) if order[each.source] + order[each.target] == direction
        ]
        assert sum(crossing) == 64 * 2**20
    assert {"ring", "recursive_doubling"} <= {each.algorithm for each in plan.communication[0].alternatives}


@pytest.mark.parametrize("order", ORDERS)
def test_a_small_all_reduce_takes_few_rounds(order):
    (step,) = all_reduce(order, 8).communication
    assert step.kind == "all_reduce"
    assert len(step.rounds) <= 4


@pytest.mark.slow
@pytest.mark.parametrize("nbytes", [8, 2**22])
def test_both_run_on_interleaved_racks(nbytes):
    plan = all_reduce(ORDERS[1], nbytes)
    check_plan(plan, lambda rows: np.sum(rows, axis=0), arguments(plan.program))


@pytest.mark.parametrize("order", ORDERS)
def test_the_last_axis_lies_within_a_rack(order):
    mesh = two_racks(order).mesh(data=2, model=4)
    assert [len({order[rank] for rank in row}) for row in mesh.ranks] == [1, 1]


def test_ranks_can_be_placed_by_hand():
    mesh = md.Mesh(two_racks(ORDERS[0]), {"x": 2, "y": 2}, ranks=[7, 0, 2, 5])
    assert mesh.ranks.tolist() == [[3, 0], [1, 2]]
    plan = md.plan(mlp(), mesh, mesh.shard("x", "x", None))
    assert [box[0] for box in plan.sharding("x").boxes] == [range(4), range(4, 7), range(4, 7), range(4)]


def test_a_plan_can_be_priced_on_another_topology():
    plan = all_reduce(ORDERS[0], 2**24)
    slower = plan.on(two_racks(ORDERS[0], uplink="1 Gb/s"))
    assert slower.communication[0].algorithm == plan.communication[0].algorithm
    assert slower.cost.communication_seconds == pytest.approx(2**24 / 125e6, rel=0.05)
    assert slower.cost.compute_seconds == plan.cost.compute_seconds
