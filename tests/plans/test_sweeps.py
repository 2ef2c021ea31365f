import pandas as pd
import pytest

import meshdsl as md
from tests.harness import ROOT
from tests.plans.programs import mlp
from tests.plans.test_optimality import racks

RACKS = md.Topology.load(ROOT / "topologies/two_racks.yaml")
MESH = RACKS.mesh(x=8)
PROGRAM = mlp(512, 256, 1024, 256)
BY_COLUMNS = MESH.shard("w1", None, "x")


def lines_of(figure):
    figure.canvas.draw()
    return {line.get_label(): line.get_xydata().tolist() for line in figure.axes[0].lines}


@pytest.fixture(scope="module")
def sizes():
    def plan_for(batch, limit):
        return md.plan(mlp(batch, 64, 64, 64), RACKS.with_nodes(memory=limit).mesh(x=2))

    return md.sweep(plan_for, batch=[64, 8192], limit=["1 MiB", "1 GiB"]), plan_for


def test_values_may_be_named_and_hide_no_figure():
    def plan_for(topology, shape, memory):
        return md.plan(PROGRAM, topology.with_nodes(memory=memory).mesh(**shape))

    topologies = {"today": RACKS, "faster": RACKS.with_nodes(speed=2)}
    table = md.sweep(plan_for, topology=topologies, shape=[{"x": 2}], memory="1 GiB")
    assert (table["topology"], table["given_memory"]) == (["today", "faster"], [2**30] * 2)
    assert table["memory"] == [max(plan.cost.memory) for plan in table.results]
    assert table[0]["seconds"] == pytest.approx(2 * table[1]["seconds"])
    assert table.plot("shape").axes[0].get_xticklabels()[0].get_text() == "{'x': 2}"


def test_a_point_that_does_not_fit_keeps_its_row(sizes):
    table, plan_for = sizes
    frame = pd.DataFrame(table)
    assert frame[["batch", "limit"]].to_numpy().tolist() == [
        [b, m] for b in (64, 8192) for m in (2**20, 2**30)
    ]
    assert frame.seconds.dtype == float
    assert frame.seconds.isna().tolist() == frame.reason.notna().tolist() == [False, False, True, False]
    assert "no plan fits in memory" in table[2]["reason"]
    assert table.results[2] is None
    assert table[3]["seconds"] == table.results[3].cost.seconds == plan_for(8192, "1 GiB").cost.seconds
    assert table.where(limit="1 GiB")["batch"] == [64, 8192]
    assert "8192   1 MiB" in str(table)
    assert table.fastest["batch"] == 64


def test_a_sweep_is_plotted_with_a_line_for_each_other_value(sizes):
    table, _ = sizes
    lines = lines_of(table.plot())
    assert lines["limit=1 GiB"] == [[row["batch"], row["seconds"]] for row in table.where(limit=2**30)]
    assert [x for x, _ in lines["doesn't fit"]] == [8192]
    assert lines_of(table.plot_memory())["Pareto front"] == [[table[0]["memory"], table[0]["seconds"]]]
    with pytest.raises(md.Error, match='Did you mean "batch"'):
        table.plot("bacth")


def test_a_fault_of_every_point_is_raised():
    with pytest.raises(md.Error, match='"leaf9" is not'):
        md.sweep(lambda speed: RACKS.with_links("leaf9", speed=speed), speed=[1, 2])


def test_names_stay_text():
    table = md.sweep(lambda name: {"seconds": 1.0}, name=["<b>$x^$</b>", "$\\frac$"])
    assert "<b>" not in table._repr_html_()
    assert "&lt;b&gt;" in table._repr_html_()
    (figure := table.plot()).canvas.draw()
    assert [each.get_text() for each in figure.axes[0].get_xticklabels()] == table["name"]


def test_messages_are_priced_by_each_algorithm():
    table = md.sweep_messages(MESH, "all_reduce", sizes=["16 MiB", 8, "64 KiB"])
    for row in table:
        assert row["seconds"] == MESH.collective("all_reduce", "x", row["nbytes"], row["algorithm"]).seconds
    runs = table.crossovers
    assert (runs[0]["smallest"], runs[-1]["largest"]) == (8, 2**24)
    assert (
        runs[-1]["algorithm"] == MESH.collective("all_reduce", "x", 2**24).algorithm != runs[0]["algorithm"]
    )
    assert lines_of(table.plot())["ring"] == [
        [x["nbytes"], x["seconds"]] for x in table.where(algorithm="ring")
    ]
    named = md.sweep_messages(MESH, "broadcast", "x", [8], algorithms=["ring", "tree"])
    assert named["algorithm"] == ["ring", "tree"]


def test_the_librarys_all_reduce_competes_where_it_was_timed():
    timed = md.Topology.parse(RACKS.to_yaml() + "library_all_reduce: [{size: 1 KiB, time: 1 s}]")
    table = md.sweep_messages(timed.mesh(x=8), "all_reduce", sizes=[8, 4096])
    assert [(row["nbytes"], row["seconds"]) for row in table.where(algorithm="library")] == [(8, 1.0)]


def test_links_are_priced_with_the_plan_kept_and_made_again():
    plan = md.plan(PROGRAM, MESH, BY_COLUMNS)
    table = md.sweep_links(plan, "leaf0", "leaf1", bandwidth=["10 Gb/s", "400 Gb/s"])
    faster = RACKS.with_links("leaf0", "leaf1", bandwidth="400 Gb/s")
    assert table["bandwidth"] == [1.25e9, 1.25e9, 50e9, 50e9]
    assert table[0]["speedup"] == 1
    assert table[2]["seconds"] == plan.on(faster).cost.seconds
    assert table[3]["speedup"] >= table[2]["speedup"] > 1
    assert "400 Gb/s" in str(table)


def test_slower_links_can_call_for_another_plan():
    schedule = [BY_COLUMNS, MESH.shard("w2", "x", None), MESH.shard("y", None, None)]
    plan = md.plan(mlp(4, 64, 64, 64), MESH, *schedule)
    kept, again = md.sweep_links(plan, "leaf0", "leaf1", speed=1e-3)
    slower = RACKS.with_links("leaf0", "leaf1", speed=1e-3).mesh(x=8)
    assert kept["seconds"] > again["seconds"] == md.plan(plan.program, slower, *schedule).cost.seconds


def test_strong_scaling_is_from_the_first_count_that_fits():
    table = md.sweep_ranks(
        PROGRAM, racks(2, 4, uplink="10 MB/s", memory="2.5 MiB"), BY_COLUMNS, ranks=[16, 1, 4, 8]
    )
    assert table["ranks"] == [1, 4, 8, 16]
    assert [bool(reason) for reason in table["reason"]] == [True, False, False, True]
    four, eight = table["seconds"][1:3]
    assert table["efficiency"][1:3] == pytest.approx([1, four / eight / 2])
    assert (table.limit(), table.limit(1e-6)) == (4, 8)
    assert lines_of(table.plot())["ideal"] == [[4, four], [8, pytest.approx(four / 2)]]


def test_weak_scaling_grows_the_problem_and_the_cluster():
    table = md.sweep_ranks(
        lambda n: mlp(256 * n, 64, 64, 64), md.Topology.uniform, axes=["x"], ranks=[1, 2, 6]
    )
    assert table["efficiency"] == pytest.approx([1, 1, 1])
    assert table["speedup"] == pytest.approx([1, 2, 6])
    assert table.plot().axes[0].get_title("left") == "Weak scaling"


def test_the_meshes_of_a_scaling_are_even_or_given_or_best():
    def meshes(**options):
        return md.sweep_ranks(PROGRAM, RACKS.with_more("leaf0"), **options)["mesh"]

    assert meshes(ranks=[4, 12]) == ["x=2, y=2", "x=4, y=3"]
    assert meshes(axes={"a": None, "b": 4}) == ["a=1, b=4", "a=2, b=4", "a=3, b=4"]
    best = md.sweep_ranks(PROGRAM, RACKS, BY_COLUMNS, ranks=4, axes=["x", "y"], every_shape=True)
    assert best["mesh"] == ["x=1, y=4"]


def test_a_search_is_a_table_too():
    found = md.search(PROGRAM, racks(1, 4, memory="2.5 MiB"), axes=["x", "y"])
    assert isinstance(found, md.Table)
    assert pd.DataFrame(found).seconds.tolist() == [plan.cost.seconds for plan in found]
    assert found.fastest is found[0] is found[found.rows[0]["plan"]] is found[:1][0]
    assert all("no plan fits" in row["reason"] for row in found.refused)
    assert f"{len(found.refused)} more had no plan" in str(found)
    named = md.compare({"memory": found[0]})
    assert (named["memory"], pd.DataFrame(named).memory[0]) == (found[0], max(found[0].cost.memory))
    assert list(md.compare(found)) == list(found)
    bars = found.plot().axes[0].containers[1]
    assert [bar.get_x() + bar.get_width() for bar in bars] == pytest.approx(found.column("seconds"))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: md.sweep(len), "function and its values"),
        (lambda: md.sweep(lambda n: n, m=[1]), "can't take these"),
        (lambda: md.sweep(lambda n: n, n=[1]), "gave int"),
        (lambda: md.sweep(lambda n: n, n=[]), "is empty"),
        (lambda: md.sweep_messages(RACKS, "all_reduce"), "takes a mesh"),
        (lambda: md.sweep_messages(MESH, "allreduce"), "Did you mean"),
        (lambda: md.sweep_messages(MESH, "all_reduce", sizes=[0]), "no size"),
        (lambda: md.sweep_messages(MESH, "all_reduce", algorithms=["rnig"]), "Did you mean"),
        (lambda: md.sweep_links(MESH), "takes a plan"),
        (lambda: md.sweep_ranks(PROGRAM, md.Topology.uniform), "ranks="),
        (lambda: md.sweep_ranks(PROGRAM, RACKS, ranks=[0]), "from 1 up"),
        (lambda: md.sweep_ranks(PROGRAM, RACKS, axes={"x": 2}), "an axis to grow"),
    ],
)
def test_bad_input_is_refused(call, words):
    with pytest.raises(md.Error, match=words):
        call()
