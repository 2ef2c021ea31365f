"""The compiled form of every algorithm, on 1 to 70 ranks.

By default each count takes its turn with one algorithm. MESHDSL_EVERY_ALGORITHM=1 gives it all of them.
"""

import os

import numpy as np
import pytest

import meshdsl as md
from meshdsl.collectives.algorithms.registry import ALGORITHMS
from meshdsl.collectives.selection import choose
from meshdsl.emit.communication.tables import tabulate
from meshdsl.runtime.array import box_view
from meshdsl.spmd.communication_steps import ExchangeStep
from tests.collectives.checker import check
from tests.collectives.simulator import simulate

PROGRAM = """func.func @f(%x: {rows}, %start: {row}, %a: {rows}) -> ({row}, {rows}) {{
  %sum = linalg.reduce {{arith.addi}} ins(%x : {rows}) outs(%start : {row}) dimensions = [0]
  return %sum, %a : {row}, {rows}
}}"""
PINNED = "pinned"
SUMS = [[None], ["x"], PINNED]
MOVES = [
    (["x", None], [None, None]),
    (["x", None], [None, "x"]),
    (PINNED, [None, None]),
    (PINNED, [None, "x"]),
    ([None, "x"], PINNED),
]


def planned(ranks):
    """One reduction and one resharding. Their kinds go round with the count, and the racks are uneven."""
    links = [
        {"between": one, "bandwidth": f"{rate} GB/s", "latency": "1 us"}
        for one, rate in [
            (["r[0-2]", "top"], 1),
            *(([f"n{at}", f"r{at * at % 7 % 3}"], 10) for at in range(ranks)),
        ]
    ]
    nodes = [{"name": f"n[0-{ranks - 1}]", "compute": "1 GFLOP/s", "memory": "1 GiB"}]
    mesh = md.Topology.describe(nodes=nodes, switches=["top", "r[0-2]"], links=links).mesh(x=ranks)
    columns = ranks + 3 if ranks % 2 else ranks // 2 + 1
    program = md.Program.parse(
        PROGRAM.format(rows=f"tensor<{ranks}x{columns}xi64>", row=f"tensor<{columns}xi64>")
    )
    tensors = ["x", "start", program.results[0], "a", program.results[1]]
    ways = [["x", None], [None], SUMS[ranks % len(SUMS)], *MOVES[ranks % len(MOVES)]]
    placing = [
        mesh.pin(tensor, ranks // 2) if dims == PINNED else mesh.shard(tensor, *dims)
        for tensor, dims in zip(tensors, ways, strict=True)
    ]
    return md.plan(
        program,
        mesh,
        *placing,
        mesh.distribute("sum", "x", None),
        mesh.force("direct") if ranks > 1 else mesh.overlap(False),
    )


def exchanging_moves(plan):
    return [step for step in plan._data.spmd.steps if isinstance(step, ExchangeStep) and step.exchange]


def check_tables(move, tables):
    """Every term is a random number, so a sum shows whether each was counted once."""
    source, result, reduces = move.source, move.result, move.delivery.spec.reduces
    ranks, shape = len(tables.scratch), source.tensor.shape
    terms = np.random.default_rng(0).integers(2**63, size=(ranks if reduces else 1, *shape), dtype=np.uint64)
    held = [box_view(terms[rank * reduces], box).flatten() for rank, box in enumerate(source.storage.boxes)]
    targets = held if move.in_place else [np.zeros(size, np.uint64) for size in result.storage.boxes.volumes]
    simulate(tables, list(zip(held, targets, strict=True)))
    wanted = result.sharding.owned if result.sharding else result.storage.boxes
    for target, stored, owned in zip(targets, result.storage.boxes, wanted, strict=True):
        if all(owned):
            inside = [range(x.start - y.start, x.stop - y.start) for x, y in zip(owned, stored, strict=True)]
            found = box_view(target.reshape([len(span) for span in stored]), inside)
            assert (found == box_view(terms.sum(0), owned)).all(), "an element is wrong"


@pytest.mark.slow
@pytest.mark.parametrize("ranks", range(1, 71))
def test_every_send_has_its_receive_and_every_element_arrives(ranks):
    plan, names = planned(ranks), list(ALGORITHMS)
    moves = exchanging_moves(plan)
    assert len(moves) == 2 * (ranks > 1)
    for algorithm in names if os.environ.get("MESHDSL_EVERY_ALGORITHM") else [names[ranks % len(names)]]:
        for move in moves:
            exchange = choose(plan.mesh.machine.network, move.delivery.spec, algorithm)
            check(move.delivery.spec, exchange.rounds, ranks)
            check_tables(move, tabulate([move], exchange))


@pytest.mark.parametrize(
    ("table", "column", "change", "fault"),
    [
        ("messages", 0, 1, "deadlock|overlaps"),
        ("messages", 4, -1, "differ in size"),
        ("copies", 0, -1, "is wrong"),
    ],
)
def test_the_simulator_finds_faults(table, column, change, fault):
    [move] = [each for each in exchanging_moves(planned(3)) if each.delivery.spec.reduces]
    tables = tabulate([move], move.exchange)
    rows = getattr(tables, table)
    rows[np.argmax(rows[:, 0] == (change < 0)), column] += change
    with pytest.raises(AssertionError, match=fault):
        check_tables(move, tables)
