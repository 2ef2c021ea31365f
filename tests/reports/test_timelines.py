"""Timelines, memory and link loads agree with a plan's cost and with its transfers."""

from collections import Counter

import numpy as np
import pytest

import meshdsl as md
from meshdsl.report.links import LinkLoads
from tests.harness import ROOT, transfers
from tests.reports.plans import MAKERS, assert_consistent, example


@pytest.mark.parametrize("name", MAKERS)
def test_a_timeline_and_memory_agree_with_the_cost(name):
    plan = example(name)
    assert_consistent(plan.timeline)
    assert plan.timeline.seconds == plan.memory.seconds == pytest.approx(plan.cost.seconds, rel=1e-9)
    assert tuple(plan.memory.nbytes.max(axis=0)) == plan.cost.memory
    assert (np.diff([0, *plan.memory.times, plan.memory.seconds]) >= 0).all()
    assert sum(nbytes for _, nbytes in plan.memory.at_peak(0)) == plan.cost.memory[0]


def test_a_rank_with_less_work_waits():
    plan = example("perceptron")
    totals, most = plan.timeline.totals, np.argmax(plan.cost.flops)
    assert totals["compute"][most] == pytest.approx(plan.cost.compute_seconds)
    assert totals["waiting"][np.argmin(plan.cost.flops)] > totals["waiting"][most]


def test_a_long_loop_shows_three_iterations():
    timeline = example("loop").timeline
    assert timeline.spans[-1][:2] == ("summary", "997 more iterations of t")
    assert timeline.detailed_seconds == pytest.approx(0.003 * timeline.seconds)
    assert Counter(timeline.activities)["compute"] == 3 * 2
    assert "about" in example("while").timeline.spans[-1].name


def test_an_overlapped_exchange_lies_beside_compute():
    plan = example("overlap")
    timeline, first = plan.timeline, list(plan.timeline.activities).index("overlapped")
    assert timeline.activities[first + 1] == "compute"
    assert (timeline.starts[first + 1] < timeline.stops[first]).all()
    assert timeline.totals["overlapped"].max() == pytest.approx(plan.cost.communication_seconds)
    exposed = plan.cost.communication_seconds - plan.cost.overlap_seconds
    assert timeline.totals["communication"].max() == pytest.approx(exposed)


def test_links_carry_a_plans_transfers():
    plan = example("overlap")
    sent = sum(each.nbytes for each in transfers(plan) if each.source == 0) * 10
    busy = {plan.links.ends(channel): plan.links.seconds[channel] for channel in plan.links.busiest()}
    assert busy["n1", "hub"] == pytest.approx(sent / 100e6)
    assert plan.links.nbytes.sum() == 2 * plan.cost.bytes_sent
    assert example("library").links.nbytes.any()
    assert example("one rank").links.bottleneck is None


@pytest.mark.parametrize("algorithm", ["ring", "recursive_doubling"])
def test_a_collectives_bottleneck_is_its_busiest_link(algorithm):
    mesh = md.Topology.load(ROOT / "topologies/two_racks.yaml").mesh(x=8)
    exchange = mesh.collective("all_reduce", "x", 2**20, algorithm)
    loads = LinkLoads.of([(exchange, 1)])
    assert loads.name(loads.bottleneck) == exchange.bottleneck
    assert 0 < loads.seconds.max() <= exchange.seconds


def test_an_exchange_in_a_branch_takes_as_long_on_the_timeline_as_in_the_cost():
    text = """func.func @f(%c: i1, %x: tensor<8x8xf32>, %y: tensor<8x8xf32>) -> tensor<8x8xf32> {
      %r = scf.if %c -> tensor<8x8xf32> {
        %p = linalg.matmul ins(%x, %x : tensor<8x8xf32>, tensor<8x8xf32>) outs(%y : tensor<8x8xf32>)
          -> tensor<8x8xf32>
        %q = linalg.transpose ins(%p : tensor<8x8xf32>) outs(%y : tensor<8x8xf32>) permutation = [1, 0]
        scf.yield %q : tensor<8x8xf32>
      } else {
        scf.yield %y : tensor<8x8xf32>
      }
      return %r : tensor<8x8xf32>
    }"""
    mesh = md.Topology.uniform(2).mesh(x=2)
    plan = md.plan(md.Program.parse(text), mesh, mesh.shard("p", "x", None), mesh.shard("q", "x", None))
    assert any(step.estimated for step in plan.communication)
    assert plan.timeline.seconds == pytest.approx(plan.cost.seconds, rel=1e-9)
