"""Relaxation, line solves, alignment and factorisations run as pipelines, and give the sequential results."""

from functools import partial

import numpy as np
import pytest

import meshdsl as md
from meshdsl.lowering.stages import bufferize, lower_to_loops
from tests.harness import check_plan, fast_links, kinds, mesh_of, narrow_links
from tests.polybench.kernels import KERNELS, in_python, source
from tests.sequential import run_sequential
from tests.wavefronts import programs

RANDOM = np.random.default_rng(0)


def polybench(name, sizes):
    args = KERNELS[name](sizes, np.random.default_rng(0))
    return md.Program.parse(source(name)).specialize(*args), args


def check(function, args, mesh, *directives):
    return check_plan(md.plan(md.trace(function, *args), mesh, *directives), function, args, 1e-12)


def pipelines(plan):
    return [each.tensor for each in plan.communication if each.kind == "wavefront"]


@pytest.mark.slow
def test_sweeps_in_a_time_loop():
    def sweeps(u, f, v, omega, w, z):
        programs.gauss_seidel(u, f)
        programs.symmetric_sor_3d(v, omega)
        return programs.until_the_sum_is_small(w), programs.until_the_largest_is_small(z)

    u, f, w, z = RANDOM.uniform(-1, 1, (4, 14, 19))
    plan = check(
        sweeps, [u, f, RANDOM.uniform(size=(11, 8, 5)), np.float64(1.3), w, z], fast_links(3).mesh(x=3)
    )
    assert len(pipelines(plan)) == 5
    assert all(plan.sharding(name).axes for name in "uvwz")


@pytest.mark.slow
@pytest.mark.parametrize("solve", [programs.thomas_by_lines, programs.thomas_by_rows])
def test_line_solves_along_the_split_dimension(solve):
    a, b, c, d = RANDOM.uniform(size=(4, 23, 40))
    mesh = narrow_links(x=2, y=2)
    plan = check(solve, [a, b + 2, c, d], mesh, *(mesh.shard(name, "x", "y") for name in "abcd"))
    assert set(kinds(plan)) <= {"wavefront", "halo"}
    assert len(pipelines(plan)) >= 2


@pytest.mark.parametrize("solve", [programs.thomas_by_lines, programs.thomas_by_rows])
def test_lines_that_nothing_splits_are_shared_out_whole(solve):
    assert not md.plan(
        md.trace(solve, *[md.spec((64, 64), float)] * 4), fast_links(4).mesh(x=4)
    ).communication


@pytest.mark.slow
def test_alignment_tables():
    def align(s, t, scores, x, y):
        return (
            programs.needleman_wunsch(s, t, scores),
            programs.smith_waterman(s, t),
            programs.edit_distance(s, t),
            programs.banded_time_warping(x, y),
        )

    s, t, scores = (
        RANDOM.integers(0, 4, 23),
        RANDOM.integers(0, 4, 29),
        RANDOM.integers(-3, 4, (4, 4), np.int32),
    )
    plan = check(
        align, [s, t, scores, RANDOM.normal(size=60), RANDOM.normal(size=57)], fast_links(3).mesh(x=3)
    )
    assert len(pipelines(plan)) == 4


@pytest.mark.slow
@pytest.mark.parametrize(("name", "ranks"), [("ludcmp", 1), ("cholesky", 3), ("lu", 2)])
def test_exact_floats_keep_the_sequential_bits(name, ranks):
    (program, args), mesh = polybench(name, 110), fast_links(ranks).mesh(x=ranks)
    plan = md.plan(program, mesh, mesh.exact_floats())
    check_plan(plan, lambda *given: run_sequential(source(name), *given), args, tolerance=0)
    assert bool(pipelines(plan)) == (ranks > 1)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "ranks"), [("ludcmp", 2), ("cholesky", 1)])
def test_updates_reach_the_micro_kernel(name, ranks):
    program, _ = polybench(name, 200)
    plan = md.plan(program, fast_links(ranks).mesh(x=ranks))
    assert "meshdsl_multiply" in lower_to_loops(bufferize(plan.spmd_ir, plan.job.entry)).text


def banded_lu(a):
    for i in range(20, len(a)):
        for j in range(i - 20, i):
            for k in range(i - 20, j):
                a[i, j] -= a[i, k] * a[k, j]
            a[i, j] /= a[j, j]
        for j in range(i, len(a)):
            for k in range(i - 20, i):
                a[i, j] -= a[i, k] * a[k, j]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "rows"), [("lu", 5), ("cholesky", 16), ("nussinov", 4), ("banded", 12)])
def test_every_replica_ends_complete(name, rows):
    """A replicated result comes from one rank, so each rank returns its own rows of the transpose."""
    if name == "banded":
        function, args = banded_lu, [RANDOM.random((70, 70)) + 70 * np.eye(70)]
    else:
        function, (_, *args) = partial(in_python(name), 41), KERNELS[name](41, RANDOM)

    def transposed(arrays):
        function(*arrays)
        return arrays[-1].T * 1

    program, mesh = md.trace(transposed, args), fast_links(4).mesh(x=4)
    directives = mesh.shard(program.args[-1], None, None), mesh.shard(program.results[0], "x", None)
    plan = md.plan(program, mesh, *directives, mesh.pipeline("i", "x", tile=(rows, 9)))
    assert any("completes its replicas" in each.cause for each in plan.communication)
    check_plan(plan, lambda *given: transposed(given), args, 1e-10)


def test_dealt_rows_of_a_replica_are_read_in_place():
    (program, args), mesh = polybench("trisolv", 150), fast_links(3).mesh(x=3)
    plan = md.plan(program, mesh, mesh.shard("L", None, None), mesh.pipeline("i", "x", tile=(7, 20)))
    check_plan(plan, lambda *given: run_sequential(source("trisolv"), *given), args, 1e-10)
    assert pipelines(plan) and max(plan.cost.memory) < 1.1 * args[1].nbytes


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lu", "ludcmp", "cholesky", "nussinov", "seidel-2d"])
def test_four_ranks_are_predicted_three_times_as_fast(name):
    program, _ = polybench(name, (10, 1200) if name == "seidel-2d" else 1200)
    assert md.plan(program, mesh_of(x=1)).cost.seconds >= 3 * md.plan(program, mesh_of(x=4)).cost.seconds


@pytest.mark.slow
def test_three_sweeps_gain_as_much_if_the_grid_is_given_dealt():
    """They are too few to pay for dealing it and trading it back."""
    (program, _), mesh = polybench("seidel-2d", 1200), mesh_of(x=4)
    plan = md.plan(program, mesh, mesh.shard("A", "x", None, cyclic={0: 50}))
    assert md.plan(program, mesh_of(x=1)).cost.seconds >= 3 * plan.cost.seconds


def test_sweeps_overlap():
    """Only the first sweep waits for the whole pipeline to fill."""
    program, mesh = md.trace(programs.gauss_seidel, *[md.spec((66, 66), float)] * 2), fast_links(8).mesh(x=8)
    plan = md.plan(program, mesh, mesh.pipeline("i", "x", tile=8))
    tile = md.plan(program, fast_links(1).mesh(x=1)).cost.seconds / 3 / 64
    assert plan.cost.seconds == pytest.approx((8 + 7 + 2 * (8 + 1)) * tile, rel=0.15)


@pytest.mark.slow
def test_more_ranks_than_rows_or_tiles():
    mesh = mesh_of(x=7)
    check(
        programs.gauss_seidel, list(RANDOM.uniform(size=(2, 6, 7))), mesh, mesh.pipeline("i", "x", tile=100)
    )


def test_an_element_that_a_loop_of_unknown_length_ends_is_passed_on():
    args = list(RANDOM.uniform(-1, 1, (3, 12, 13)))
    assert pipelines(check(programs.loops_of_unknown_length, args, fast_links(2).mesh(x=2)))


def test_a_temporary_that_the_last_cell_copies_out_keeps_its_value():
    text = programs.LAST_TEMPORARY_IS_KEPT
    plan = md.plan(md.Program.parse(text), fast_links(2).mesh(x=2))
    check_plan(
        plan, lambda *given: run_sequential(text, *given), [RANDOM.uniform(size=(12, 12)), np.zeros(())]
    )
