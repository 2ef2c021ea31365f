"""Profiles count what the native code really sends."""

import numpy as np
import pytest

import meshdsl as md
from meshdsl.lowering.stages import bufferize, lower_to_loops
from tests.harness import ROOT, TIME_LIMIT, arguments, check_plan, mesh_of
from tests.lowering.stencils import programs

MESH = mesh_of(x=2, y=2)


def perceptron(*directives):
    shapes = [md.spec(shape, "float32") for shape in [(13, 10), (10, 17), (17, 7)]]
    program = md.Program.load(ROOT / "schedules/mlp.mlir").specialize(*shapes)
    shards = {"x": ("x", None), "w1": (None, "y"), "w2": ("y", None), "y": (None, None)}
    return md.plan(program, MESH, *(MESH.shard(name, *dims) for name, dims in shards.items()), *directives)


def jacobi():
    grid = md.spec((11, 11), "float64")
    program = md.Program.load(ROOT / "schedules/polybench/jacobi-2d.mlir").specialize(3, 11, grid, grid)
    return md.plan(program, MESH, MESH.shard("A", "x", "y"), MESH.shard("B", "x", "y"))


def scattered_add():
    program = md.Program.load(ROOT / "schedules/add.mlir")
    return md.plan(program, MESH, *(MESH.pin(each, 0) for each in "ABC"), MESH.split("i", ("x", "y")))


@pytest.mark.slow
@pytest.mark.parametrize(
    "make_plan", [perceptron, jacobi, scattered_add, lambda: perceptron(MESH.force("ring"))]
)
def test_predicted_bytes_are_the_bytes_sent(make_plan):
    plan = make_plan()
    args = [3, 11, *arguments(plan.program)[2:]] if make_plan is jacobi else arguments(plan.program)
    before = [np.copy(each) for each in args]
    profile = plan.profile(*args, repeats=2, timeout=TIME_LIMIT)
    measured = [(step.measured_runs, step.measured_bytes) for step in profile.steps]
    assert measured == [(step.count, step.count * step.nbytes) for step in plan.communication]
    assert sum(step.measured_bytes for step in profile.steps) == plan.cost.bytes_sent > 0
    assert all(step.measured_seconds > 0 and step.waiting_seconds > 0 for step in profile.steps)
    assert all(step.algorithm in str(profile) for step in profile.steps)
    assert all(map(np.array_equal, args, before))


@pytest.mark.parametrize("steps", [0, 7])
def test_runs_that_were_only_estimated_are_counted(steps):
    program = md.Program.parse(programs(12)["while, one array"])
    rows = [MESH.shard(each, ("x", "y"), None) for each in (program.args[1], program.results[0])]
    profile = md.plan(program, MESH, *rows).profile(steps, np.ones((12, 12)), timeout=TIME_LIMIT)
    (halo,) = profile.steps
    assert (halo.estimated, halo.measured_runs, halo.measured_bytes) == (True, steps, steps * 6 * 10 * 8)
    assert "about" in str(profile)


@pytest.mark.slow
def test_the_librarys_all_reduce_is_right_and_sends_nothing_of_ours():
    plan = perceptron(MESH.force("library", kind="all_reduce"))
    check_plan(plan, lambda x, w1, w2: np.maximum(x @ w1, 0) @ w2, arguments(plan.program))
    steps = plan.profile(*arguments(plan.program), timeout=TIME_LIMIT).steps
    assert [(each.measured_runs, each.measured_bytes) for each in steps if each.algorithm == "library"] == [
        (1, 0)
    ]


def test_ordinary_code_has_no_probes():
    job = perceptron().job
    loops = lower_to_loops(bufferize(job.spmd_ir, job.entry)).text
    assert "MPI_Isend" in loops
    assert not any(name in loops for name in ("MPI_Barrier", "MPI_Wtime", "meshdsl_count_bytes"))


@pytest.mark.parametrize("repeats", [0, 1.5])
def test_a_profile_needs_a_call(repeats):
    plan = scattered_add()
    with pytest.raises(md.Error, match="at least 1"):
        plan.profile(*arguments(plan.program), repeats=repeats)
