"""The lowering script: its directives, and scripts of the user's own."""

import math
import re
import shutil
import subprocess

import numpy as np
import pytest

import meshdsl as md
from meshdsl.cli import main
from meshdsl.lowering.stages import bufferize, lower_to_loops
from meshdsl.mlir.tools import toolchain_file
from tests.harness import ROOT, TIME_LIMIT, arguments, as_tuple, check_plan, mesh_of
from tests.polybench.kernels import KERNELS, source
from tests.sequential import run_sequential

MLP = (ROOT / "schedules/mlp.mlir").read_text()
CHAIN = """func.func @f(%x: tensor<9x12xf32>) -> tensor<9xf32> {
  %zero = arith.constant 0.0 : f32
  %zeros = tensor.splat %zero : tensor<9xf32>
  %e = math.expm1 %x : tensor<9x12xf32>
  %t = math.erf %e : tensor<9x12xf32>
  %p = arith.mulf %t, %x : tensor<9x12xf32>
  %y = linalg.reduce {arith.addf} ins(%p : tensor<9x12xf32>) outs(%zeros : tensor<9xf32>) dimensions = [1]
  return %y : tensor<9xf32>
}"""
TOTAL = """func.func @f(%x: tensor<4x6xf32>, %start: tensor<f32>) -> tensor<f32> {
  %y = linalg.reduce {arith.addf} ins(%x : tensor<4x6xf32>) outs(%start : tensor<f32>) dimensions = [0, 1]
  return %y : tensor<f32>
}"""
ONE, TWO = mesh_of(x=1), mesh_of(x=2)


def perceptron():
    return md.Program.parse(MLP).specialize(*(md.spec(x, "float32") for x in [(21, 30), (30, 19), (19, 7)]))


def buffers(plan):
    return bufferize(plan.spmd_ir, plan.job.entry, script=plan.lowering_ir)


def loops(plan):
    return lower_to_loops(buffers(plan), script=plan.lowering_ir).text


def tile_steps(plan):
    return [int(step) for step in re.findall(r"scf\.for .* step %c(\d+)", buffers(plan)) if step != "1"]


def is_right(plan, text, args=None):
    return check_plan(plan, lambda *given: run_sequential(text, *given), args or arguments(plan.program))


def with_first(plan, ops):
    """The plan again, with these ops at the start of its script."""
    script = plan.lowering_ir.replace("    // Fusion\n", ops + "\n")
    return md.plan(plan.program, plan.mesh, *plan.directives, plan.mesh.lower_with(script))


def test_ragged_tiles_of_uneven_shards():
    rows = TWO.shard("x", "x", None)
    plan = md.plan(perceptron(), TWO, rows, TWO.tile("h", 4, None, 7), TWO.tile("active", None, 5))
    assert tile_steps(plan) == [4, 7, 5]
    is_right(plan, MLP)


def test_a_tiled_kernel_takes_in_its_producers_but_is_not_fused_away():
    plan = md.plan(md.Program.parse(CHAIN), ONE, ONE.tile("t", 2, 5))
    assert tile_steps(plan) == [2, 5]
    assert re.findall(r'meshdsl\.kernel = "([etpy])"', buffers(plan)) == ["t", "y"]
    is_right(plan, CHAIN)


def test_tiles_of_a_stencil_in_a_time_loop():
    text, args = source("jacobi-2d"), KERNELS["jacobi-2d"](17, np.random.default_rng(0))
    program = md.Program.parse(text).specialize(*args)
    plan = md.plan(program, TWO, TWO.shard("A", "x", None), TWO.tile("B", 3, 6))
    assert {3, 6} <= set(tile_steps(plan))
    is_right(plan, text, args)


def _nest():
    return md.Program.parse(source("seidel-2d")).specialize(
        *KERNELS["seidel-2d"](9, np.random.default_rng(0))
    )


def _usual():
    return ONE.lower_with(md.plan(perceptron(), ONE).lowering_ir)


REFUSED = {
    "are no tile sizes": lambda: ONE.tile("h", 0, 4),
    "at least one": lambda: ONE.tile("h", None, None),
    "has 3 loops": lambda: md.plan(perceptron(), ONE, ONE.tile("h", 4)),
    'Did you mean "active"': lambda: md.plan(perceptron(), ONE, ONE.tile("activ", 4, 4)),
    "tiled twice": lambda: md.plan(perceptron(), ONE, ONE.tile("active", 4, 4), ONE.tile("active", 2, 4)),
    "is no linalg op": lambda: md.plan(_nest(), ONE, ONE.tile("A", 4)),
    "change the order": lambda: md.plan(
        md.Program.parse(TOTAL), ONE, ONE.tile("y", 2, 2), ONE.exact_floats()
    ),
    "nothing to change": lambda: md.plan(perceptron(), ONE, _usual(), ONE.exact_floats()),
    "second lowering script": lambda: md.plan(
        perceptron(), ONE, _usual(), ONE.lower_with(_usual().text + " ")
    ),
    "can't read this file": lambda: ONE.lower_with("missing.mlir"),
    "script:1: this is no valid MLIR": lambda: ONE.lower_with("transform.named_sequence {"),
    "no @__transform_main": lambda: ONE.lower_with(_usual().text.replace("__transform_main", "main")),
    'mean "meshdsl.vectorise"': lambda: ONE.lower_with(_usual().text.replace("vectorise", "vectorize")),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_met_is_refused(message):
    with pytest.raises(md.Error, match=message):
        REFUSED[message]()


def matching(name):
    wanted = f'{{meshdsl.kernel = "{name}"}}'
    return f"%k = transform.structured.match attributes {wanted} in %tensors : (!op) -> !op\n"


STEP = 'transform.annotate %tensors "meshdsl.fuse_elementwise" : !op\n'
FAULTS = {
    r'script:\d+: there is no kernel "e" here': STEP + matching("e"),
    "Match them again": matching("y") + STEP + 'transform.annotate %k "note" : !op',
    "Move it after @bufferize": 'transform.annotate %tensors "meshdsl.rotate_names" : !op',
    "takes the whole program": matching("y") + 'transform.annotate %k "meshdsl.vectorise" : !op',
    r"script:\d+: lowering failed: .*expected to contain 2": matching("y")
    + "%a, %b = transform.split_handle %k : (!op) -> (!op, !op)",
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_in_a_script_is_named(message):
    program = md.Program.parse(CHAIN)
    with pytest.raises(md.Error, match=message):
        with_first(md.plan(program, ONE), FAULTS[message]).run(*arguments(program), timeout=TIME_LIMIT)


def test_a_script_may_fuse_and_vectorise_with_upstream_ops():
    ops = """
      %tiled, %loop = transform.structured.fuse %k tile_sizes [2, 0] : (!op) -> (!op, !op)
      %parts = transform.structured.match ops {["linalg.generic", "linalg.reduce"]} in %loop : (!op) -> !op
      transform.structured.vectorize %parts vector_sizes [2, 12] : !op"""
    plan = with_first(md.plan(md.Program.parse(CHAIN), TWO, TWO.shard("x", "x", None)), matching("y") + ops)
    assert "vector.multi_reduction" in buffers(plan)
    x = np.random.default_rng(0).random((9, 12), np.float32) * np.float32(1e-9)
    expected = (np.vectorize(math.erf)(np.expm1(x)) * x).sum(axis=1)
    np.testing.assert_allclose(plan.run(x, timeout=TIME_LIMIT), expected, rtol=1e-5)


def test_a_script_without_any_step_of_ours_gives_plain_loops():
    usual = md.plan(perceptron(), TWO, TWO.shard("w1", None, "x"))
    script = re.sub(r".*transform\.annotate.*\n", "", usual.lowering_ir)
    plain = md.plan(usual.program, TWO, *usual.directives, TWO.lower_with(script))
    assert ["meshdsl_kernel" in loops(each) for each in (usual, plain)] == [True, False]
    is_right(plain, MLP)


def test_a_script_must_bufferize():
    script = """module attributes {transform.with_named_sequence} {
      transform.named_sequence @__transform_main(%program: !transform.any_op) { transform.yield }
    }"""
    with pytest.raises(md.Error, match="left on tensors"):
        loops(md.plan(perceptron(), ONE, ONE.lower_with(script)))


@pytest.mark.parametrize(
    "tool", [toolchain_file("bin/mlir-opt"), *filter(None, [shutil.which("mlir-opt-22")])]
)
@pytest.mark.parametrize("algorithm", [None, "ring", "library"])
def test_mlir_opt_runs_the_upstream_part(tool, algorithm, tmp_path):
    mesh = mesh_of(x=3) if algorithm else ONE
    exchanging = [mesh.shard("w1", None, "x"), mesh.force(algorithm, kind="all_reduce")] if algorithm else []
    md.plan(perceptron(), mesh, mesh.tile("h", 4, None, None), *exchanging).emit(tmp_path)
    library = "--transform-preload-library=transform-library-paths=lowering.mlir"
    command = [tool, "spmd.mlir", library, "--transform-interpreter"]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=TIME_LIMIT)
    assert "step %c4" in printed
    assert "tensor<" not in printed
    assert printed.count("memref.alloc(") == printed.count("memref.dealloc") > 0
    assert ("mpi." in printed) == bool(algorithm)


def _exact_cases():
    random = np.random.default_rng(0)
    sizes = [(40, 70), (70, 50), (50, 30)]
    yield MLP, [random.standard_normal(size, np.float32) for size in sizes]
    yield (
        CHAIN.replace("x12x", "x500x").replace("expm1", "exp"),
        [random.standard_normal((9, 500), np.float32)],
    )
    for name in ("gemm", "heat-3d", "correlation", "gramschmidt"):
        yield source(name), KERNELS[name](21, random)


@pytest.mark.slow
@pytest.mark.parametrize(("text", "args"), list(_exact_cases()), ids=range(6))
def test_exact_floats_give_the_sequential_programs_bits(text, args):
    plan = md.plan(md.Program.parse(text).specialize(*args), ONE, ONE.exact_floats())
    ours, theirs = ([np.copy(each) for each in args] for _ in range(2))
    ours += as_tuple(plan.run(*ours, timeout=TIME_LIMIT))
    theirs += as_tuple(run_sequential(text, *theirs))
    assert [each.tobytes() for each in ours] == [each.tobytes() for each in theirs]


def test_the_directives_are_saved_and_printed(tmp_path):
    program = perceptron()
    tiled = md.plan(program, TWO, TWO.tile(program.kernel("h"), 4, None, 7), TWO.exact_floats())
    (tmp_path / "own.mlir").write_text(tiled.lowering_ir + '// "é"\n')
    for plan in (tiled, md.plan(program, TWO, TWO.lower_with(tmp_path / "own.mlir"))):
        plan.save(tmp_path / "plan.json")
        exec(str(plan.directives), variables := {"md": md, "program": program, "mesh": TWO})
        for again in (md.Plan.load(tmp_path / "plan.json"), variables["plan"]):
            assert again.lowering_ir == plan.lowering_ir != md.plan(program, TWO).lowering_ir


def test_the_command_line_has_the_directives(tmp_path):
    emit = ["emit", str(ROOT / "schedules/add.mlir"), "-o"]
    assert main([*emit, str(tmp_path / "a"), "--tile", "C=16", "--exact-floats"]) == 0
    assert main([*emit, str(tmp_path / "b"), "--lower-with", str(tmp_path / "a/lowering.mlir")]) == 0
    script = (tmp_path / "b/lowering.mlir").read_text()
    assert "tile_sizes [16]" in script
    assert "may_contract" not in script
