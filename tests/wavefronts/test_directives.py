"""How a wavefront is asked for, priced, stated and refused."""

import re

import pytest

import meshdsl as md
from tests.harness import fast_links, mesh_of
from tests.script.plans import edited, read_back
from tests.wavefronts import programs

MESH = fast_links(3).mesh(x=3)


def relaxation(rows=20, columns=26):
    return md.trace(programs.gauss_seidel, *[md.spec((rows, columns), float)] * 2)


def rounds(plan):
    (exchange,) = (each for each in plan.communication if each.kind == "wavefront")
    return exchange.rounds


def test_a_tile_is_stated_explained_and_saved(tmp_path):
    plan = md.plan(relaxation(), MESH, MESH.pipeline("i", "x", tile=6))
    assert [each.nbytes for round in rounds(plan) for each in round] == [6 * 8] * 8
    assert '"i" runs as a pipeline of 5 rounds, in tiles of 6 columns' in plan.explain()
    assert read_back(plan, plan.transform_ir) == plan
    wider = read_back(plan, edited(plan.transform_ir, "constant 6 ->", "constant 12 ->"))
    assert wider == md.plan(plan.program, MESH, MESH.pipeline("i", "x", tile=12)) != plan
    plan.save(tmp_path / "plan.json")
    assert md.Plan.load(tmp_path / "plan.json") == plan


def test_two_sizes_deal_the_rows():
    plan = md.plan(relaxation(), MESH, MESH.pipeline("i", "x", tile=(2, 6)))
    assert plan.sharding("u").cyclic == plan.sharding("f").cyclic == {0: 2}
    assert md.plan(plan.program, MESH, *plan.directives) == plan


def test_a_longer_latency_gives_wider_tiles():
    def count(latency):
        node = {"name": "host", "ranks": 4, "compute": "40 GFLOP/s", "memory": "64 GiB"}
        mesh = md.Topology.describe(
            nodes=[node | {"local": {"bandwidth": "10 GB/s", "latency": latency}}]
        ).mesh(x=4)
        return len(rounds(md.plan(relaxation(2000, 2000), mesh, mesh.pipeline("i", "x"))))

    assert count("1 us") > 3 * count("100 us") > 3


def test_a_nest_too_small_to_gain_runs_whole_and_says_why():
    plan = md.plan(relaxation(), mesh_of(x=3))
    assert not plan.communication
    assert '"i": it carries a dependence on "u' in plan.explain()


def all_of_each_row(a):
    for i in range(1, 20):
        for j in range(1, 20):
            a[i, j] = a[i, j - 1] + a[i - 1, 19 - j]


REFUSED = {
    'Name "i", which goes through the rows': lambda: [MESH.pipeline("j", "x")],
    "Give it only tile=": lambda: [MESH.pipeline("i", "x", microbatches=4)],
    "a tile has two sides": lambda: [MESH.pipeline("i", "x", tile=(1, 2, 3))],
    "is given another tile": lambda: [
        MESH.pipeline("i", "x", tile=2),
        MESH.distribute("u", "x", None, tile=3),
    ],
    "are not cut": lambda: [MESH.distribute("u", None, None, tile=3)],
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_directive_that_cannot_be_met_is_refused(message):
    with pytest.raises(md.Error, match=re.escape(message)):
        md.plan(relaxation(), MESH, *REFUSED[message]())


def test_a_nest_whose_dependences_lead_both_ways_is_refused():
    with pytest.raises(md.Error, match="is not the row loop of a nest that can run in tiles"):
        md.plan(md.trace(all_of_each_row, md.spec((20, 20), float)), MESH, MESH.pipeline("i", "x", tile=4))


def test_too_many_rounds_are_refused_with_a_tile_that_will_do():
    program = relaxation(8, 10_000)
    with pytest.raises(md.Error, match="Give its tiles 5 columns or more"):
        md.plan(program, MESH, MESH.pipeline("i", "x", tile=1))
    assert md.plan(program, MESH, MESH.pipeline("i", "x", tile=500))
