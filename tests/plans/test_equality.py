"""A plan is plain data."""

import gc
import pickle
from types import FunctionType, ModuleType

import numpy as np
import pytest

import meshdsl as md
from tests.harness import fast_links, mesh_of
from tests.plans.generated import layers
from tests.plans.programs import jacobi, mlp, product
from tests.plans.test_capacities import FAST, SLOW, cluster
from tests.plans.test_deep_halos import time_loop


def traced(scale=1.0):
    weights = scale * np.arange(4000.0).reshape(8, 500)
    return md.trace(lambda x: x @ weights, np.ones((4, 8)))


def with_directives():
    program, mesh = jacobi(24, 4), fast_links(2).mesh(x=2)
    return md.plan(program, mesh, mesh.deepen(program.loops("t")[0], 2), mesh.overlap(), mesh.threads(2))


PLANS = {
    "text": lambda: md.plan(mlp(), fast_links(4).mesh(x=2, y=2)),
    "weights": lambda: md.plan(traced(), fast_links(2).mesh(x=2)),
    "directives": with_directives,
    "short of memory": lambda: md.plan(
        md.Program.parse(layers(64, [128] * 3)), cluster(*[{"memory": "150 kB"}] * 3).mesh(x=3)
    ),
    "unequal": lambda: md.plan(
        md.Program.parse(product(90, 30, 30)), cluster(FAST | {"memory": "16 kB"}, SLOW).mesh(x=2)
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PLANS)
def test_a_plan_equals_one_made_separately_or_copied(name, tmp_path):
    plan = PLANS[name]()
    plan.save(tmp_path / "plan.json")
    for other in (PLANS[name](), pickle.loads(pickle.dumps(plan)), md.Plan.load(tmp_path / "plan.json")):
        assert (other.program, other.mesh) == (plan.program, plan.mesh)
        assert other == plan
        assert hash(other) == hash(plan)


def test_a_blocked_loop_replays_without_resharding_between_its_steps():
    program, mesh = md.Program.parse(time_loop((24,), [(-1,), (1,)], 4)), fast_links(2).mesh(x=2)
    schedule = [mesh.split("i", "x"), mesh.deepen("t", 2)]
    plan = md.plan(program, mesh, mesh.shard("A/1", None), *schedule)
    assert [step.kind for step in plan.communication if step.tensor == "A"].count("all_gather") == 1
    assert md.plan(program, mesh, *plan.directives) == plan


def test_each_decision_tells_plans_apart():
    program, mesh = mlp(), mesh_of(x=3)
    split = mesh.shard("w1", None, "x")
    schedules = [
        [],
        [split],
        [mesh.shard("w1", None, "x", sizes={1: [1, 2, 8]})],
        [mesh.shard("w1", None, "x", reverse=[1])],
        [mesh.pin("x", 0)],
        [mesh.pin("x", 1)],
        [split, mesh.force("ring")],
        [split, mesh.threads(2)],
        [split, mesh.exact_floats()],
        [split, mesh.tile("h", 2, None, None)],
    ]
    assert len({md.plan(program, mesh, *each) for each in schedules}) == len(schedules)


def test_a_directive_that_changes_no_decision_leaves_the_plan_equal():
    mesh = mesh_of(x=3)
    assert md.plan(mlp(), mesh, mesh.overlap(False)) == md.plan(mlp(), mesh)


def test_programs_and_meshes_tell_plans_apart():
    mesh = mesh_of(x=2)
    assert md.plan(mlp(), mesh) != md.plan(mlp(batch=8), mesh)
    assert md.plan(traced(), mesh) != md.plan(traced(scale=2.0), mesh)
    meshes = [
        mesh,
        mesh_of(y=2),
        mesh.topology.with_nodes(speed=2).mesh(x=2),
        md.Mesh(mesh.topology, {"x": 2}, ranks=[1, 0]),
    ]
    assert len({md.plan(mlp(), each) for each in meshes}) == len(meshes)
    assert md.plan(mlp(), mesh) != "a plan"


def test_a_moved_plan_keeps_its_algorithms_through_pickle():
    program, mesh = md.trace(lambda x: x.sum(axis=0), np.ones((16, 4000))), fast_links(4).mesh(x=4)
    plan = md.plan(program, mesh, mesh.shard("x", "x", None))
    moved = plan.on(
        md.Topology.ring(4, node=FAST | {"memory": "1 GiB"}, bandwidth="1000 GB/s", latency="1 ms")
    )
    assert md.plan(program, moved.mesh, *moved.directives) != moved
    assert pickle.loads(pickle.dumps(moved)) == moved != plan
    assert plan.on(fast_links(4)) == plan


def reachable(root):
    """Every object that `root` keeps alive, but not through classes, modules or their globals."""
    found, pending = {}, [root]
    while pending:
        if id(each := pending.pop()) not in found and not isinstance(each, type | ModuleType):
            found[id(each)] = each
            pending += each.__closure__ or () if isinstance(each, FunctionType) else gc.get_referents(each)
    return found.values()


def test_a_plan_holds_nothing_of_the_search():
    plan = PLANS["short of memory"]()
    assert "memory limit" in "".join(plan.explain(each) for each in plan.program.args[:2])
    kinds = {type(each) for each in reachable(plan)}
    layers_of_search = ("meshdsl.planner", "meshdsl.solver", "meshdsl.spmd.passes")
    held = {kind.__name__ for kind in kinds if kind.__module__.startswith(layers_of_search)}
    assert held - {"ShardingConstraint"} == {"PlanData", "Constraints"}


def test_planning_does_not_write_out_the_topology(monkeypatch):
    """That takes seconds for a large cluster, and a search makes many meshes."""
    monkeypatch.setattr(md.Topology, "to_yaml", lambda _: pytest.fail("the topology was written out"))
    topology = cluster(FAST, SLOW)
    plan = md.plan(mlp(), topology.mesh(x=2))
    assert plan.mesh == topology.mesh(x=2)
    assert md.sweep_links(plan, speed=[1, 2], progress=False)["reason"] == [None] * 4
