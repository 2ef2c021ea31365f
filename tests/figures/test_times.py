import numpy as np
import pytest

import meshdsl as md
from meshdsl.report.timeline import Span, Timeline
from tests.figures.drawn import (
    assert_apart,
    assert_headings_fit,
    corners,
    notes,
    rendered,
    schedule,
    tagged,
    words,
)
from tests.harness import ROOT, mesh_of
from tests.spmd.test_clocks import relay


def seconds_by_rank(figure, activity, ranks):
    near, far = corners(figure, activity)
    return [(far - near)[(near[:, 1] < rank) & (rank < far[:, 1]), 0].sum() for rank in range(ranks)]


def measured(starts, stops):
    spans = tuple(Span("compute", f"k{at}", {}) for at in range(len(starts)))
    totals = {"compute": (stops - starts).sum(axis=0)}
    return Timeline("f", True, stops.max(), ("host",) * starts.shape[1], spans, starts, stops, totals)


@pytest.mark.parametrize("ranks", [4, 32])
def test_each_ranks_bars_add_up_to_its_time(ranks):
    mesh = mesh_of(x=ranks)
    plan = md.plan(schedule("mlp").program, mesh, mesh.shard("w1", None, "x"))
    figure = rendered(plan.plot_timeline())
    for activity in ("compute", "communication", "waiting"):
        np.testing.assert_allclose(
            seconds_by_rank(figure, activity, ranks), plan.timeline.totals[activity], atol=1e-12
        )
    assert {"h", "y"} <= set(words(figure, "span"))
    assert figure.axes[0].get_xlim() == pytest.approx((0, plan.cost.seconds))


def test_the_critical_path_is_drawn_where_ranks_wait_much():
    plan = relay()
    (line,) = rendered(plan.plot_timeline()).findobj(lambda each: each.get_gid() == "critical path")
    times, ranks = line.get_data()
    assert (times[0], round(ranks[0]), times[-1], round(ranks[-1])) == (0, 0, plan.cost.seconds, 1)


@pytest.mark.slow
def test_a_long_loop_is_squeezed_alike_in_the_timeline_and_the_memory():
    wave = schedule("wave")
    program = md.Program.load(ROOT / "schedules/wave.mlir")
    program = program.specialize(*[md.spec((65, 64, 48), "float32")] * 3, np.int64(10_000))
    plan = md.plan(program, wave.mesh, wave.mesh.shard("u", "x", "y", None))
    figure = rendered(plan.plot())
    above, below = figure.axes[:2]
    detail = plan.timeline.detailed_seconds
    assert detail < plan.cost.seconds / 1000
    (x, _), (same, _) = (ax.transData.transform((detail, 0)) for ax in (above, below))
    assert x == pytest.approx(same) == pytest.approx(above.bbox.x0 + 0.8 * above.bbox.width)
    assert any(each.startswith("9997 more") for each in words(figure))
    assert_apart(above.get_xticklabels())
    assert_headings_fit(figure)


def test_an_overlapped_exchange_lies_beside_the_kernels():
    mesh = md.Topology.load(ROOT / "topologies/two_racks.yaml").mesh(x=8)
    plan = md.plan(schedule("mlp_training").program, mesh, mesh.shard("x", "x", None), mesh.overlap())
    figure = plan.plot_timeline()
    (near, far), (low, high) = corners(figure, "overlapped"), corners(figure, "compute")
    meet = np.minimum(far[:, None], high) > np.maximum(near[:, None], low)
    assert meet[..., 0].any() and not meet[..., 1].any()


def test_ranks_that_agree_share_a_bar_and_too_many_bars_are_sampled():
    starts = np.arange(200.0)[:, None] + np.zeros(1024)
    assert len(corners(measured(starts, starts + 1).plot(), "compute")[0]) == 200
    figure = measured(starts, starts + np.random.default_rng(0).uniform(0.5, 1, starts.shape)).plot()
    assert len(corners(figure, "compute")[0]) == 200 * 128
    assert "One rank in 8 is shown." in notes(figure)


def test_memory_peaks_as_the_cost_says():
    plan = schedule("transformer")
    figure = rendered(plan.plot_memory())
    assert tagged(figure, "fullest")[0].get_ydata().max() == max(plan.cost.memory)
    assert tagged(figure, "least")[0].get_ydata().max() == min(plan.cost.memory)
    assert tagged(figure, "peak")[0].get_ydata() == [max(plan.cost.memory)]
    assert not tagged(figure, "capacity")
    assert_headings_fit(figure)


def test_the_fullest_rank_is_drawn_under_its_capacity():
    nodes = [
        {"name": name, "compute": "1 GFLOP/s", "memory": memory}
        for name, memory in [("a", "1 GiB"), ("b", "6 MiB")]
    ]
    links = [{"between": ["a", "b"], "bandwidth": "1 GB/s", "latency": "1 us"}]
    mesh = md.Topology.describe(nodes=nodes, links=links).mesh(x=2)
    figure = md.plan(schedule("mlp").program, mesh, mesh.shard("x", "x", None)).plot_memory()
    assert "rank 1, fullest" in words(figure)
    assert tagged(figure, "capacity")[0].get_ydata()[0] == 6 * 2**20


def test_a_program_shows_its_data_flow_and_its_work():
    figure = schedule("mlp").program.plot()
    names = words(figure, "name")
    arcs = {
        (names[round(arc.center[1] - arc.height / 2)], names[round(arc.center[1] + arc.height / 2)])
        for arc in tagged(figure, "flow")
    }
    assert arcs == {("x", "h"), ("w1", "h"), ("h", "active"), ("active", "y"), ("w2", "y")}
    h, _, y = (bars[0].get_width() for bars in figure.axes[0].containers)
    assert h / y == pytest.approx(512 / 256)
