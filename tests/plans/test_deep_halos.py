"""Several steps of a time loop for each exchange of halos, and for each pass over memory."""

import random

import numpy as np
import pytest

import meshdsl as md
from meshdsl.lowering.stages import bufferize
from tests.harness import ROOT, check, check_plan, mesh_of
from tests.lowering.stencils import programs as tensor_stencils
from tests.programs.texts import function, on_arrays, shaped, sweep
from tests.programs.traffic import split_on
from tests.sequential import run_sequential

STAR = [(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)]


def time_loop(shape, offsets, steps, periodic=False):
    sweeps = sweep("A", "B", shape, offsets, periodic) + sweep("B", "A", shape, offsets, periodic)
    return on_arrays("AB", shape, f"affine.for %t = 0 to {steps} {{\n{sweeps}}}")


def cluster(latency, memory="memory: 8 GiB"):
    links = f'links: [{{between: ["n[0-3]", hub], bandwidth: 10 GB/s, latency: {latency}}}]'
    nodes = f'nodes: [{{name: "n[0-3]", compute: 50 GFLOP/s, {memory}}}]'
    return md.Topology.parse(f"{nodes}\nswitches: [hub]\n{links}").mesh(x=4)


def in_strips(mesh, n, steps, *directives):
    program = md.Program.parse(time_loop((n, n), STAR, steps))
    return md.plan(program, mesh, *split_on(mesh, "AB", "x", None), *directives)


def runs(plan, tensor="A"):
    return sum(step.count for step in plan.communication if tensor in step.tensor)


def test_a_pass_exchanges_once_for_all_its_steps():
    mesh = mesh_of(x=3)
    plan = check(time_loop((30, 9), STAR, 7), mesh, *split_on(mesh, "AB", "x", None), mesh.deepen("t", 3))
    assert [step.count for step in plan.communication if "A" in step.tensor] == [2, 1]
    assert "3 steps a pass" in plan.explain()
    assert md.plan(plan.program, mesh, *plan.directives).cost == plan.cost


def test_a_boundary_that_never_changes_is_sent_before_the_loop():
    mesh = mesh_of(x=3)
    assert runs(in_strips(mesh, 30, 8, mesh.deepen("t", 2)), "B") == 1


@pytest.mark.slow
@pytest.mark.parametrize("dims", [("x", None), ("x", "y")])
def test_periodic_boundaries_are_recomputed_too(dims):
    mesh, text = mesh_of(x=2, y=2), time_loop((23, 17), STAR, 6, periodic=True)
    plan = check(text, mesh, *split_on(mesh, "AB", *dims), mesh.deepen("t", 3))
    assert [step.count for step in plan.communication] == [2]


def test_a_loop_that_would_still_exchange_every_step_is_left_alone():
    kind = "memref<256x256xf64>"
    scan = f"""affine.for %i = 1 to 255 {{ affine.for %j = 1 to 256 {{
      %left = affine.load %A[%i, %j - 1] : {kind}
      %here = affine.load %B[%i, %j] : {kind}
      %sum = arith.addf %left, %here : f64
      affine.store %sum, %A[%i, %j] : {kind}
    }} }}"""
    text = on_arrays(
        "AB", (256, 256), f"affine.for %t = 0 to 48 {{ {sweep('A', 'B', (256, 256), STAR)} {scan} }}"
    )
    mesh = cluster("50 us")
    assert (
        "steps a pass"
        not in md.plan(md.Program.parse(text), mesh, *split_on(mesh, "AB", "x", None)).explain()
    )


def test_the_depth_grows_with_the_latency():
    near, far = (in_strips(cluster(latency), 256, 48) for latency in ("0.1 us", "50 us"))
    assert runs(near) == 48
    assert runs(far) <= 8
    assert far.cost.seconds < 0.5 * in_strips(far.mesh, 256, 48, far.mesh.deepen("t", 1)).cost.seconds


def test_arrays_beyond_the_cache_get_deep_passes_if_those_fit():
    roomy = in_strips(cluster("0.1 us", "memory: 8 GiB, memory_bandwidth: 10 GB/s"), 2048, 24)
    plain = in_strips(roomy.mesh, 2048, 24, roomy.mesh.deepen("t", 1))
    assert roomy.cost.seconds < 0.6 * plain.cost.seconds
    assert sum(roomy.cost.flops) > sum(plain.cost.flops)
    tight = cluster("0.1 us", f"memory: {max(plain.cost.memory)} B, memory_bandwidth: 10 GB/s")
    assert runs(in_strips(tight, 2048, 24)) == 24


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_any_stencil_on_any_cuts(seed):
    generator = random.Random(seed)
    shape = tuple(generator.randrange(7, 40) for _ in range(generator.randint(1, 3)))
    offsets = {tuple(generator.randint(-2, 2) for _ in shape) for _ in range(4)}
    mesh = mesh_of(x=2, y=2) if len(shape) > 1 and seed % 2 else mesh_of(x=3)
    dims = generator.sample([*mesh.axes, *[None] * (len(shape) - len(mesh.axes))], len(shape))
    cut = dims.index("x")
    points = sorted(generator.choices(range(shape[cut] + 1), k=mesh.axes["x"] - 1))
    shard = mesh.shard("A", *dims, sizes={cut: np.diff([0, *points, shape[cut]])})
    text = time_loop(shape, sorted(offsets), generator.randint(2, 5), periodic=seed % 4 == 3)
    check(text, mesh, shard, mesh.deepen("t", generator.randint(2, 3)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "offsets", "dims"),
    [
        ((200_003,), [(-3,), (0,), (1,)], ["x"]),
        ((131, 1501), [(-2, 1), (1, -1), (0, 0)], ["x", None]),
        ((90, 2600), STAR, [None, "x"]),
        ((21, 150, 700), [(-1, 0, 0), (1, 2, 0), (0, -1, 1)], ["x", None, None]),
    ],
)
@pytest.mark.parametrize("threads", [1, 3, 64])
def test_large_arrays_are_swept_in_skewed_tiles(shape, offsets, dims, threads):
    mesh = mesh_of(x=2)
    directives = [mesh.shard("A", *dims), mesh.deepen("t", 2), mesh.threads(threads)]
    plan = check(time_loop(shape, offsets, 4), mesh, *directives)
    assert bufferize(plan.spmd_ir, plan.job.entry).count("scf.if") >= 4


@pytest.mark.slow
@pytest.mark.parametrize("form", ["one array", "padded", "swapped", "rotated"])
def test_tensor_stencils_after_any_number_of_steps(form):
    mesh, text = mesh_of(x=2), tensor_stencils(600)[f"for, {form}"]
    program = md.Program.parse(text)
    plan = md.plan(program, mesh, mesh.shard("a0", "x", None), mesh.deepen("t", 4))
    grids = [np.random.default_rng(at).random((600, 600)) for at in range(len(program.args) - 1)]
    for steps in (0, 3, 9):
        check_plan(plan, lambda *args: run_sequential(text, *args), [np.int64(steps), *grids])
    assert bufferize(plan.spmd_ir, plan.job.entry).count("memref.alloc(") <= 8


def test_a_pass_on_one_rank_stays_in_its_arrays():
    mesh = mesh_of(x=1)
    plan = check(time_loop((300, 700), STAR, 6), mesh, mesh.deepen("t", 3))
    assert "memref.alloc" not in bufferize(plan.spmd_ir, plan.job.entry)


def test_each_step_of_a_pass_has_its_own_counter():
    shape, kind = (20, 6), shaped("memref", (20, 6))
    body = f"""affine.for %t = 2 to 9 {{
      %kick = affine.load %source[%t] : memref<9xf64>
      %count = arith.index_cast %t : index to i64
      %time = arith.sitofp %count : i64 to f64
      %both = arith.mulf %kick, %time : f64
      affine.store %both, %A[10, 3] : {kind}
      {sweep("A", "B", shape, STAR)} {sweep("B", "A", shape, STAR)}
    }}"""
    mesh, text = mesh_of(x=2), function(f"%A: {kind}, %B: {kind}, %source: memref<9xf64>", body)
    check(text, mesh, mesh.shard("A", "x", None), mesh.deepen("t", 3))


def test_a_loop_that_cant_be_blocked_is_refused():
    mesh, grid = mesh_of(x=2), md.spec((9, 9), "float64")
    program = md.Program.load(ROOT / "schedules/polybench/jacobi-2d.mlir").specialize(4, 9, grid, grid)
    with pytest.raises(md.Error, match=r'"i" at .*jacobi-2d.mlir:7 can\'t be temporally blocked'):
        md.plan(program, mesh, mesh.deepen("i", 2))
    with pytest.raises(md.Error, match="two depths"):
        md.plan(program, mesh, mesh.deepen("t", 2), mesh.deepen("t", 3))
    with pytest.raises(md.Error, match="from 1 to 64"):
        mesh.deepen("t", 0)
