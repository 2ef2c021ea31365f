"""`program.transform`: users' own transform scripts, applied before planning."""

import pickle

import numpy as np
import pytest
from mlir import ir
from mlir.dialects import transform
from mlir.dialects.transform import structured

import meshdsl as md
from meshdsl.frontends.transform import interpreter
from tests.frontends.transform_scripts import FUSE, TILE, match, script, step
from tests.harness import ROOT, arguments, busiest_share, check_plan, fast_links, sizes
from tests.sequential import run_sequential
from tests.test_docs import blocks

LAYER = """!y = tensor<24x16xf32>
func.func @layer(%x: tensor<24x20xf32>, %w: tensor<20x16xf32>) -> !y {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : !y
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !y) -> !y
  %h = linalg.matmul ins(%x, %w : tensor<24x20xf32>, tensor<20x16xf32>) outs(%zeros : !y) -> !y
  %y = linalg.abs ins(%h : !y) outs(%empty : !y) -> !y
  return %y : !y
}"""
PADDING = "{padding_values = [0.0 : f32, 0.0 : f32, 0.0 : f32], padding_dimensions = [0, 1, 2]}"
GENERALIZE = "%generic = transform.structured.generalize %h : (!op) -> !op"
TWO, THREE = fast_links(2).mesh(x=2), fast_links(3).mesh(x=3)

# The steps after the matches of %h and %y, the kernel that has the product, and its loops.
CASES = {
    "tile": ([TILE], "h", "d0 d1 d0.within d1.within d2"),
    "uneven": (
        [step("tile_using_for %h tile_sizes [5, 7, 6]", 4)],
        "h",
        "d0 d1 d2 d0.within d1.within d2.within",
    ),
    "reduction": ([step("tile_using_for %h tile_sizes [0, 0, 5]", 2)], "h", "d2 d0 d1 d2.within"),
    "forall": ([step("tile_using_forall %h tile_sizes [5, 8]", 2)], "h", "d0 d1 d0.within d1.within d2"),
    "partial sums": (
        [step("tile_reduction_using_forall %h by num_threads = [0, 0, 4] tile_sizes = []", 4)],
        "h",
        "d2 d0 d1 d2.within",
    ),
    "fuse": ([FUSE], "y", "d0 d1"),
    "fuse, then tile the reduction": (
        [step("fuse %h tile_sizes [4]", 2), step("tile_using_for %a#0 tile_sizes [0, 0, 5]", 2, "b")],
        "h",
        "d0 d2 d0.within d1 d2.within",
    ),
    "fuse into": (
        [
            step("tile_using_forall %y tile_sizes [5]", 2),
            "%b:2 = transform.structured.fuse_into_containing_op %h into %a#1 : (!op, !op) -> (!op, !op)",
        ],
        "y",
        "d0",
    ),
    "interchange": (
        [GENERALIZE, step("interchange %generic iterator_interchange = [2, 0, 1]", 1)],
        "h",
        "d2 d0 d1",
    ),
    "split": (["%a = transform.structured.split %h after 10 {dimension = 0} : !op"], "h", "d0 d1 d2"),
    "pad": ([step(f"pad %h pad_to_multiple_of [7, 7, 7] {PADDING}", 3)], "h", "d0 d1 d2"),
    "pad tiles": (
        [step("tile_using_for %h tile_sizes [5]", 2), step(f"pad %a#0 {PADDING}", 3, "b")],
        "h",
        "d0",
    ),
    "unroll": (
        [step("tile_using_for %h tile_sizes [4, 0, 4]", 3), "transform.loop.unroll %a#2 {factor = 2} : !op"],
        "h",
        "d0 d0.within d1 d2",
    ),
}


def layer(x, w):
    h = x @ w
    y = np.abs(h)
    return y


def transformed(*steps, program=None):
    return (program or md.Program.parse(LAYER)).transform(script(match("h"), match("y"), *steps))


def loops(program, kernel):
    return " ".join(each.name for each in program.kernel(kernel).loops)


@pytest.mark.parametrize(
    "case", [pytest.param(x, marks=() if x in ("tile", "fuse") else pytest.mark.slow) for x in CASES]
)
def test_a_transformed_product_has_the_scripts_loops_and_is_distributed(case):
    steps, kernel, expected = CASES[case]
    program = transformed(*steps)
    assert loops(program, kernel) == expected
    assert program.kernel(kernel).location.line == {"h": 6, "y": 7}[kernel]
    assert busiest_share(md.plan(program, THREE)) < 0.45


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_transformed_product_is_right_and_keeps_its_name(case):
    program, mesh = transformed(*CASES[case][0]), [TWO, THREE][list(CASES).index(case) % 2]
    plan = check_plan(md.plan(program, mesh, mesh.shard("h", None, "x")), layer, arguments(program))
    assert sum(sizes(plan, "h", dim=1)) == 16


def test_a_fused_tensor_is_stored_one_tile_at_a_time():
    fused = md.plan(transformed(FUSE), TWO)
    assert [each.name for each in fused.program.kernels] == ["y"]
    assert "4x8xf32" in fused.payload_ir


def test_ranks_get_whole_tiles():
    program = transformed(step("tile_using_for %h tile_sizes [5]", 2))
    plan = md.plan(program, THREE, THREE.split(program.kernel("h").loops[0], "x"))
    assert all(rows and rows.start % 5 == 0 for rows, _ in plan.sharding("h").boxes)


@pytest.mark.slow
def test_a_transformed_program_can_be_transformed_again():
    again = transformed(step("tile_using_for %h tile_sizes [2]", 2), program=transformed(TILE))
    assert loops(again, "h") == "d0 d1 d0.within d0.within.within d1.within d2"
    assert sizes(md.plan(again, TWO, TWO.shard("h", "x", None)), "h") == [12, 12]


@pytest.mark.slow
def test_a_tensor_keeps_its_name_when_a_later_script_removes_its_loop():
    once = transformed(step("tile_using_for %h tile_sizes [24, 8]", 3))
    again = once.transform(
        script("transform.apply_patterns to %root { transform.apply_patterns.canonicalization } : !op")
    )
    assert sizes(md.plan(again, TWO, TWO.shard("h", "x", None)), "h") == [12, 12]


@pytest.mark.slow
def test_its_plans_are_saved_and_pickled(tmp_path):
    program = transformed(FUSE)
    assert program == transformed(FUSE) != transformed(TILE)
    plan = md.plan(program, TWO, TWO.shard("h", "x", None))
    plan.save(tmp_path / "plan.json")
    assert md.Plan.load(tmp_path / "plan.json") == plan == pickle.loads(pickle.dumps(plan))


@pytest.mark.slow
def test_a_script_is_text_a_file_or_built_ir(tmp_path):
    program, tile = md.Program.parse(LAYER), "tile_using_for %h tile_sizes [4]"
    body = f"{match('h')}\n{step(tile, 2)}\ntransform.yield"
    alias, main = (
        "!op = !transform.any_op\n",
        f"transform.named_sequence @__transform_main(%root: !op) {{{body}}}",
    )
    (tmp_path / "tile.mlir").write_text(
        f"{alias}module attributes {{transform.with_named_sequence}} {{{main}}}"
    )
    with ir.Context(), ir.Location.unknown():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            sequence = transform.NamedSequenceOp("tile", [transform.AnyOpType.get()], [])
        with ir.InsertionPoint(sequence.body):
            product = structured.MatchOp.match_op_names(sequence.bodyTarget, ["linalg.matmul"])
            structured.TileUsingForOp(product.result, sizes=[4])
            transform.YieldOp()
    unnamed = f"{alias}transform.sequence failures(propagate) {{ ^bb0(%root: !op): {body} }}"
    (only,) = {program.transform(each) for each in (tmp_path / "tile.mlir", unnamed, module, sequence)}
    assert loops(only, "h") == "d0 d0.within d1 d2"


def test_what_a_script_prints_is_shown(capsys):
    program = transformed("transform.print %h : !op", 'transform.debug.emit_remark_at %y, "here" : !op', TILE)
    printed = capsys.readouterr()
    assert "linalg.matmul" in printed.out
    assert printed.err == "<program>:7: remark: here\n"
    assert program == transformed(TILE)


MISTAKES = {
    'no op computes a value "hh". Did you mean "h"': [match("hh")],
    "'transform.bogus' is unknown": ["transform.bogus %h"],
    "failed: transform applied to the wrong op kind": [
        step("interchange %h iterator_interchange = [1, 0, 2]", 1)
    ],
    "use the handle that the step gave": [GENERALIZE, match("h").replace("%h", "%again")],
    'Did you mean "linalg.matmul"': [step('match ops{["linalg.matmull"]} in %root', 1)],
    '"h" is a linalg.matmul on line 6': [match("h", "a").replace("}", ", meshdsl.line = 5}")],
    "a size is negative": [step("tile_using_for %h tile_sizes [-4]", 2)],
    "or 0 to leave that loop whole": [
        "%n = transform.param.constant -4 -> !transform.param<i64>",
        step("tile_using_for %h tile_sizes [%n]", 2).replace("(!op) ->", "(!op, !transform.param<i64>) ->"),
    ],
    "size is negative": [
        "%n = transform.param.constant -4 -> !transform.param<i64>",
        "%m = transform.merge_handles %n : !transform.param<i64>",
        step("tile_using_for %h tile_sizes [%m]", 2).replace("(!op) ->", "(!op, !transform.param<i64>) ->"),
    ],
    "would race": [step("tile_using_forall %h tile_sizes [0, 0, 4]", 2)],
    "MLIR crashes on this step": ["%a = transform.structured.split %h after 0 {dimension = 0} : !op"],
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_an_error_at_its_line(message):
    with pytest.raises(md.Error, match=message) as error:
        transformed(*MISTAKES[message])
    assert str(error.value.location) == f"<script>:{4 + len(MISTAKES[message])}"


@pytest.mark.parametrize("order", ["[0, 1, 2]", "[2, 1, 0]"])
def test_a_fill_is_not_fused_into_a_loop_over_the_reduction(order):
    with pytest.raises(md.Error, match=r'start of "h" .<program>:6. into a loop over its reduction'):
        transformed(step(f"fuse %h tile_sizes [4, 0, 5] interchange {order}", 3))


def test_one_tile_of_the_reduction_can_be_fused():
    assert transformed(step("fuse %h tile_sizes [4, 0, 20]", 3)).kernels[-2].loops[0].name == "d0"


def test_a_step_that_fails_in_silence_is_no_crash():
    text = """!m = memref<8xf32>
    func.func @f(%x: !m, %y: !m) {
      linalg.abs ins(%x : !m) outs(%y : !m)
      return
    }"""
    with pytest.raises(md.Error, match=r"<script>:4: this step failed, .* needs tensors"):
        md.Program.parse(text).transform(script(match("y"), step("fuse %y tile_sizes [4]", 2)))


@pytest.mark.slow
def test_tensors_of_dynamic_sizes_keep_their_names_when_they_are_fused():
    shapes = (13, 6), (6, 10), (10, 4)
    plain = md.Program.load(ROOT / "schedules/mlp.mlir").specialize(*(md.spec(x, "float32") for x in shapes))
    raised = '%all = transform.apply_registered_pass "convert-elementwise-to-linalg" to %root : (!op) -> !op'
    program = plain.transform(script(raised, match("y").replace("%root", "%all"), FUSE))
    plan = md.plan(program, TWO, TWO.shard("h", "x", None), TWO.shard("active", "x", None))
    check_plan(plan, lambda x, w1, w2: np.maximum(x @ w1, 0) @ w2, arguments(program))
    assert sum(sizes(plan, "h")) == sum(sizes(plan, "active")) == 13


def test_the_step_that_leaves_invalid_ir_is_found():
    none = "%none = transform.param.constant [] -> !transform.any_param"
    spoil = 'transform.annotate %generic "iterator_types" = %none : !op, !transform.any_param'
    with pytest.raises(md.Error, match=r"<script>:7: this leaves invalid IR: .*<program>:6"):
        transformed(GENERALIZE, none, spoil, match("zeros"))


def test_a_script_must_keep_the_signature():
    bufferize = "transform.bufferization.one_shot_bufferize %root {bufferize_function_boundaries = true}"
    with pytest.raises(md.Error, match="changes its arguments or results"):
        transformed(f"%a = {bufferize} : (!op) -> !op")


@pytest.mark.slow
def test_a_script_that_never_ends_is_stopped(monkeypatch):
    monkeypatch.setattr(interpreter, "SECONDS", 1)
    with pytest.raises(md.Error, match="<script>:6: this step ran over its limit"):
        transformed(TILE, "transform.loop.unroll %a#2 {factor = 2000000000} : !op")


@pytest.mark.slow
def test_a_tile_that_is_read_again_is_not_updated_in_place():
    text = """!m = tensor<8x8xf32>
    !t = tensor<2x8xf32>
    func.func @f(%a: !m, %b: !m) -> (!m, !m, !m) {
      %r:2 = scf.forall (%i) = (0) to (8) step (2) shared_outs(%p = %a, %q = %b) -> (!m, !m) {
        %old = tensor.extract_slice %p[%i, 0] [2, 8] [1, 1] : !m to !t
        %new = linalg.add ins(%old, %old : !t, !t) outs(%old : !t) -> !t
        scf.forall.in_parallel {
          tensor.parallel_insert_slice %new into %p[%i, 0] [2, 8] [1, 1] : !t into !m
          tensor.parallel_insert_slice %old into %q[%i, 0] [2, 8] [1, 1] : !t into !m
        }
      }
      %k = tensor.extract_slice %b[0, 0] [2, 8] [1, 1] : !m to !t
      %s = affine.for %t = 0 to 2 iter_args(%outer = %a) -> !m {
        %u = affine.for %again = 0 to 2 iter_args(%inner = %b) -> !m {
          %old = tensor.extract_slice %outer[2, 0] [2, 8] [1, 1] : !m to !t
          %new = linalg.matmul ins(%k, %b : !t, !m) outs(%old : !t) -> !t
          %whole = tensor.insert_slice %new into %outer[2, 0] [2, 8] [1, 1] : !t into !m
          %sum = arith.addf %whole, %inner : !m
          affine.yield %sum : !m
        }
        affine.yield %u : !m
      }
      return %r#0, %r#1, %s : !m, !m, !m
    }"""

    def expected(a, b):
        added = np.pad(b[:2] @ b, ((2, 4), (0, 0)))
        return 2 * a, a, b + 2 * (b + 2 * (a + added) + added)

    program = md.Program.parse(text).transform(script())
    check_plan(md.plan(program, TWO), expected, arguments(program))


@pytest.mark.slow
def test_memrefs_and_affine_loops_of_dynamic_sizes():
    text = """!m = memref<?x?xf64>
    func.func @f(%A: !m, %C: !m, %D: !m, %n: index) {
      %zero = arith.constant 0.0 : f64
      linalg.fill ins(%zero : f64) outs(%C : !m)
      linalg.matmul ins(%A, %A : !m, !m) outs(%C : !m)
      affine.for %i = 0 to 10 {
        affine.for %k = 0 to %n {
          %c = affine.load %C[%i, %k] : !m
          affine.store %c, %D[%i, %k] : !m
        }
      }
      return
    }"""
    args = [*np.random.default_rng(0).random((3, 10, 10)), 7]
    steps = script(
        match("C"),
        step("tile_using_for %C tile_sizes [4, 3]", 3),
        step('match attributes {meshdsl.loop = "k"} in %root', 1, "k"),
        "transform.loop.unroll %k {factor = 2} : !op",
    )
    program = md.Program.parse(text).specialize(*args, keep="n").transform(steps)
    assert loops(program, "C") == "d0 d1 d0.within d1.within d2"
    assert program.source.text.count("affine.store") == 3
    plan = md.plan(program, THREE, THREE.shard("C", "x", None), THREE.split("i", "x"))
    check_plan(plan, lambda *given: run_sequential(text, *given), args)


@pytest.mark.slow
def test_a_traced_program_keeps_its_names_lines_constants_and_shardings():
    weights = np.random.default_rng(0).random((20, 16))

    def softmax(x):
        h = THREE.shard(x @ weights, None, "x")
        e = np.exp(h - h.max(axis=1, keepdims=True))
        total = e.sum(axis=1)
        y = e / total[:, None]
        return y

    plain = md.trace(softmax, md.spec((24, 20), "float64"))
    steps = [FUSE, step("tile_using_for %h tile_sizes [5]", 2, "b")]
    sums = script(match("total"), step("tile_using_for %total tile_sizes [8, 3]", 3))
    program = transformed(*steps, program=plain.transform(sums))
    assert (program.args, program.results) == (plain.args, plain.results)
    assert program.kernel("y").location == plain.kernel("y").location
    assert loops(program, "total") == "d0 d1 d0.within d1.within"
    plan = check_plan(md.plan(program, THREE), softmax, arguments(program))
    assert sizes(plan, "h", dim=1) == [6, 5, 5]


@pytest.mark.slow
def test_the_manuals_examples_run(monkeypatch):
    monkeypatch.chdir(ROOT)
    exec("\n".join(blocks("docs/programs.md", "python")), variables := {})
    assert loops(variables["tiled"], "h") == loops(variables["built"], "h") == "d0 d0.within d1 d2"
