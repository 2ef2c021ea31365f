"""What real plans become: time loops that stay in place, few buffers, and calls of BLAS."""

import re

import numpy as np
import pytest
from mlir import ir

import meshdsl as md
from meshdsl.lowering.rtlib.linking import entry_function
from meshdsl.lowering.scalars.floats import DEFAULT, FAST
from meshdsl.lowering.script_text import write_script
from meshdsl.lowering.stages import bufferize, lower_to_loops
from meshdsl.mlir.traversal import nested
from tests.harness import ROOT, TIME_LIMIT, check_plan, fast_links, mesh_of
from tests.lowering.stencils import programs
from tests.polybench.kernels import KERNELS, source
from tests.sequential import run_sequential

STENCILS = programs(13)


def buffers(plan):
    """The exchanges keep their scratch to themselves here, so that only arrays show in the entry function."""
    return bufferize(
        plan.spmd_ir, plan.job.entry, script=write_script({}, DEFAULT, without=["meshdsl.lend_scratch"])
    )


def traffic(plan):
    """The entry function's allocations and copies of more than one element: in every step, and outside."""
    stepped, outside = [], []
    with ir.Context():
        module = ir.Module.parse(buffers(plan))
        for op in nested(entry_function(module.operation), "memref.alloc", "memref.copy", "linalg.copy"):
            shape = (op.results or op.operands)[0].type.shape
            is_rim = op.name != "memref.alloc" and (1 in shape or op.parent.name == "scf.if")
            if set(shape) != {1} and not is_rim:
                (outside if op.parent.name == "func.func" else stepped).append(op.name.split(".")[1])
    return stepped, outside


def by_rows(text, ranks):
    program, mesh = md.Program.parse(text), mesh_of(x=ranks)
    arrays = [each for each in (*program.args, *program.results) if each.shape]
    return md.plan(
        program, mesh, *(mesh.shard(each, "x", *[None] * (len(each.shape) - 1)) for each in arrays)
    )


def polybench(name, n=16):
    args = KERNELS[name](n, np.random.default_rng(0))
    return md.plan(md.Program.parse(source(name)).specialize(*args), fast_links(2).mesh(x=2)), args


@pytest.mark.slow
@pytest.mark.parametrize("form", STENCILS)
def test_tensor_stencils_are_right_after_any_number_of_steps(form):
    plan, random = by_rows(STENCILS[form], 3), np.random.default_rng(0)
    arrays = [random.uniform(-9, 9, each.shape) for each in plan.program.args[1:]]
    for steps in np.int64([0, 1, 2, 5]):
        check_plan(plan, lambda *args: run_sequential(STENCILS[form], *args), [steps, *arrays], 1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("form", STENCILS)
def test_tensor_stencils_neither_allocate_nor_copy_in_a_step(form, ranks):
    plan = by_rows(STENCILS[form], ranks)
    stepped, outside = traffic(plan)
    assert stepped == []
    # One array is the result's own. A single array needs a twin.
    assert outside.count("alloc") == max(len(plan.program.args) - 2, 1)


@pytest.mark.parametrize("name", ["jacobi-1d", "jacobi-2d", "heat-3d", "gemm", "2mm"])
def test_nests_work_in_their_arguments(name):
    assert traffic(polybench(name)[0]) == ([], [])


def test_the_perceptron_allocates_only_its_hidden_layer():
    shapes = [(32, 16), (16, 64), (64, 8)]
    program = md.Program.load(ROOT / "schedules/mlp.mlir").specialize(
        *(md.spec(s, "float32") for s in shapes)
    )
    mesh = mesh_of(x=2)
    plan = md.plan(program, mesh, mesh.shard("x", "x", None), mesh.shard("y", "x", None))
    assert re.findall(r"memref.alloc.*: (.*)", buffers(plan)) == ["memref<16x64xf32>"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "routines"),
    [
        ("gemm", ["product"]),
        ("2mm", ["product"] * 2),
        ("3mm", ["product"] * 3),
        ("doitgen", ["product"]),
        ("gemver", []),
        ("atax", ["dgemv"] * 2),
    ],
)
def test_nests_that_are_products_are_lowered_as_such(name, routines):
    loops = lower_to_loops(buffers(polybench(name)[0])).text
    assert re.findall(r"callee = @(?:scipy_cblas|meshdsl)_(product|dgem.)", loops) == routines


def test_blas_takes_a_factor_only_under_fast_floats():
    plan, _ = polybench("gemver")
    fast = bufferize(plan.spmd_ir, plan.job.entry, script=write_script({}, DEFAULT + FAST, without=()))
    assert lower_to_loops(fast).text.count("callee = @scipy_cblas_dgemv") == 2


@pytest.mark.parametrize("alpha", [0.0, np.inf, -2.0])
def test_a_scaled_product_keeps_its_nans(alpha):
    plan, args = polybench("gemm")
    args[3], args[-2][2, 3] = np.float64(alpha), np.nan
    ours, theirs = ([np.copy(each) for each in args] for _ in range(2))
    plan.run(*ours, timeout=TIME_LIMIT)
    run_sequential(source("gemm"), *theirs)
    assert np.isnan(ours[5][2]).all()
    np.testing.assert_allclose(ours[5], theirs[5], rtol=1e-9)
