"""Threads within a rank."""

import math
import re

import numpy as np
import pytest

import meshdsl as md
from meshdsl.lowering.stages import bufferize, lower_to_loops
from meshdsl.runtime.threads import fair_share
from meshdsl.support.element_types import DTYPES
from tests.harness import ROOT, TIME_LIMIT, arguments, check_plan, fast_links, mesh_of
from tests.polybench.kernels import KERNELS, source
from tests.sequential import run_sequential

ONE = mesh_of(x=1)


def tasks(plan):
    buffers = bufferize(plan.spmd_ir, plan.job.entry, script=plan.lowering_ir)
    return len(set(re.findall(r"meshdsl_task_\d+", lower_to_loops(buffers, script=plan.lowering_ir).text)))


def check(text, mesh, *directives, args=None, tolerance=1e-5):
    program = md.Program.parse(text)
    args = arguments(program) if args is None else args
    plan = md.plan(program.specialize(*args), mesh, mesh.threads(3), *directives)
    return check_plan(plan, lambda *given: run_sequential(text, *given), args, tolerance)


def reduction(combiner, element, shape=(100_003,), dimensions=(0,)):
    kept = [size for dim, size in enumerate(shape) if dim not in dimensions]
    terms, total = (f"tensor<{'x'.join(map(str, [*each, element]))}>" for each in (shape, kept))
    return f"""func.func @f(%x: {terms}, %start: {total}) -> {total} {{
      %y = linalg.reduce {{{combiner}}} ins(%x : {terms}) outs(%start : {total})
          dimensions = {list(dimensions)}
      return %y : {total}
    }}"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        ("arith.addf", "f32"),
        ("arith.maximumf", "f64", (301, 299), (0, 1)),
        ("arith.addi", "i8", (30_011, 3), (0,)),
        ("arith.xori", "i1"),
        ("arith.addf", "f32", (211, 5_001), (0,)),
        ("arith.minsi", "i32", (211, 501), (1,)),
    ],
)
def test_reductions(case):
    assert tasks(check(reduction(*case), ONE)) >= 1


def test_a_sum_has_the_same_bits_on_every_run_and_with_more_threads():
    program = md.Program.parse(reduction("arith.addf", "f32", (1_000_003,)))
    args = np.random.default_rng(0).standard_normal(1_000_003, np.float32), np.float32(0)
    plans = [md.plan(program, ONE, ONE.threads(count)) for count in (2, 2, 2, 3, 7)]
    assert len({plan.run(*args, timeout=TIME_LIMIT).tobytes() for plan in plans}) == 1


@pytest.mark.parametrize(("combiner", "exact"), [("arith.addf", True), ("arith.subf", False)])
def test_terms_that_must_stay_in_order_stay_on_one_thread(combiner, exact):
    program = md.Program.parse(reduction(combiner, "f32"))
    assert tasks(md.plan(program, ONE, ONE.threads(2), *[ONE.exact_floats()] * exact)) == 0


def test_a_small_kernel_stays_on_one_thread():
    assert tasks(md.plan(md.Program.parse(reduction("arith.addf", "f32", (1000,))), ONE, ONE.threads(2))) == 0


STRIDED = """func.func @f(%x: tensor<40003x5xf32>, %scale: f32, %y: tensor<20001x5xf32>)
    -> tensor<20001x5xf32> {
  %window = tensor.empty() : tensor<3xf32>
  %r = linalg.generic {
    indexing_maps = [affine_map<(i, j, k) -> (2 * i + k, j)>, affine_map<(i, j, k) -> (k)>,
                     affine_map<(i, j, k) -> (i, j)>],
    iterator_types = ["parallel", "parallel", "reduction"]
  } ins(%x, %window : tensor<40003x5xf32>, tensor<3xf32>) outs(%y : tensor<20001x5xf32>) {
  ^bb0(%a: f32, %unused: f32, %total: f32):
    %i = linalg.index 0 : index
    %number = arith.index_cast %i : index to i32
    %weight = arith.sitofp %number : i32 to f32
    %0 = arith.mulf %a, %weight : f32
    %1 = arith.mulf %0, %scale : f32
    %2 = arith.addf %total, %1 : f32
    linalg.yield %2 : f32
  } -> tensor<20001x5xf32>
  return %r : tensor<20001x5xf32>
}"""


def test_strided_windows_and_indices_on_uneven_and_empty_shards():
    mesh = mesh_of(x=3)
    assert tasks(check(STRIDED, mesh, mesh.shard("r", "x", None, sizes={0: [19_000, 0, 1_001]}))) >= 1


def test_products():
    random = np.random.default_rng(0)
    args = [random.integers(-2, 3, size).astype(DTYPES["f32"]) for size in [(611, 70), (70, 530), (530, 33)]]
    assert tasks(check((ROOT / "schedules/mlp.mlir").read_text(), ONE, args=args)) >= 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "size"), [("adi", 200), ("deriche", 300), ("doitgen", 40), ("syrk", 300), ("jacobi-2d", 400)]
)
def test_nests(name, size):
    args = KERNELS[name](size, np.random.default_rng(0))
    assert tasks(check(source(name), fast_links(2).mesh(x=2), args=args, tolerance=1e-4)) >= 1


def test_a_loop_with_a_carried_dependence_is_not_shared():
    args = KERNELS["seidel-2d"](400, np.random.default_rng(0))
    assert (
        "meshdsl.parallel"
        not in md.plan(md.Program.parse(source("seidel-2d")).specialize(*args), ONE).spmd_ir
    )


def test_the_default_is_the_topologys_cores():
    nodes = "{name: a, compute: 1 GFLOP/s, memory: 1 GiB, ranks: 2, cores: 5}"
    mesh, program = md.Topology.parse(f"nodes: [{nodes}]").mesh(x=2), md.Program.parse(STRIDED)
    assert md.plan(program, mesh).job.threads == ((2, 2), False)
    assert md.plan(program, mesh, mesh.threads(1)).job.threads == ((1, 1), True)
    assert tasks(md.plan(program, ONE)) == 0


def test_ranks_split_the_cores_that_they_may_all_use():
    six, other = set(range(6)), {6, 7}
    assert fair_share(six, [six] * 3, math.inf) == 2
    assert fair_share(six, [six, other], math.inf) == 6
    assert fair_share(six, [six, other], 5) == 2
    assert fair_share(other, [other] * 3, math.inf) == 1


def test_threads_that_would_have_no_work_are_refused():
    program = md.Program.parse(STRIDED)
    with pytest.raises(md.Error, match="gives these threads no work"):
        md.plan(program, ONE, ONE.threads(2), ONE.lower_with(md.plan(program, ONE).lowering_ir))
    with pytest.raises(md.Error, match="can't run 0 threads"):
        ONE.threads(0)


def test_an_assertion_that_fails_on_any_thread_is_an_error():
    kind = "tensor<400000xi32>"
    text = f"""func.func @f(%x: {kind}) -> {kind} {{
      %y = linalg.map ins(%x : {kind}) outs(%x : {kind}) (%a: i32, %old: i32) {{
        %zero = arith.constant 0 : i32
        %is_zero = arith.cmpi eq, %a, %zero : i32
        cf.assert %is_zero, "not zero"
        %twice = arith.addi %a, %a : i32
        linalg.yield %twice : i32
      }}
      return %y : {kind}
    }}"""
    plan = md.plan(md.Program.parse(text), ONE, ONE.threads(4))
    assert tasks(plan) >= 1
    with pytest.raises(md.Error, match="not zero"):
        plan.run(np.arange(400_000, dtype=np.int32) // 150_000, timeout=TIME_LIMIT)
