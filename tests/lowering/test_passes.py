"""Lowering passes one at a time, and the IR that is printed and verified after them."""

import re
from itertools import accumulate

import pytest
from mlir import ir

import meshdsl as md
from meshdsl.lowering import compiler
from meshdsl.lowering.passes import PASSES
from meshdsl.lowering.scalars.powers import expand_powers
from meshdsl.mlir.context import mlir_context
from meshdsl.mlir.stage import run_pass
from meshdsl.mlir.traversal import nested
from meshdsl.support.passes import PRINT_IR, InvalidIR
from tests.harness import mesh_of

ROW = "tensor<8xf32>"
PROGRAMS = {
    "fuse_elementwise": f"""func.func @f(%x: {ROW}, %y: {ROW}, %start: tensor<f32>) -> tensor<f32> {{
      %empty = tensor.empty() : {ROW}
      %products = linalg.mul ins(%x, %y : {ROW}, {ROW}) outs(%empty : {ROW}) -> {ROW}
      %sum = linalg.reduce {{arith.addf}} ins(%products : {ROW}) outs(%start : tensor<f32>) dimensions = [0]
      return %sum : tensor<f32>
    }}""",
    "drop_unread_results": f"""func.func @f(%x: {ROW}, %a: tensor<f32>, %b: tensor<f32>) -> tensor<f32> {{
      %both:2 = linalg.reduce ins(%x, %x : {ROW}, {ROW}) outs(%a, %b : tensor<f32>, tensor<f32>)
          dimensions = [0] (%first: f32, %second: f32, %least: f32, %most: f32) {{
        %min = arith.minimumf %first, %least : f32
        %max = arith.maximumf %second, %most : f32
        linalg.yield %min, %max : f32, f32
      }}
      return %both#1 : tensor<f32>
    }}""",
    "hoist_temporaries": """func.func @f(%x: memref<8xf32>, %first: index, %end: index, %step: index) {
      scf.for %t = %first to %end step %step {
        %a = memref.alloc() : memref<8xf32>
        memref.copy %x, %a : memref<8xf32> to memref<8xf32>
        memref.dealloc %a : memref<8xf32>
        %b = memref.alloc() : memref<8xf32>
        memref.copy %x, %b : memref<8xf32> to memref<8xf32>
        memref.dealloc %b : memref<8xf32>
      }
      return
    }""",
    "expand_powers": """module attributes {meshdsl.may_approximate} {
      func.func @f(%x: f32, %y: f32) -> (f32, f32) {
        %three = arith.constant 3.0 : f32
        %cube = math.powf %x, %three : f32
        %any = math.powf %x, %y : f32
        return %cube, %any : f32, f32
      }
    }""",
}
SQUARE = f"""func.func @square(%x: {ROW}) -> {ROW} {{
  %y = arith.mulf %x, %x : {ROW}
  return %y : {ROW}
}}"""


@pytest.mark.parametrize("name", PROGRAMS)
def test_golden(name, golden):
    with mlir_context():
        module = ir.Module.parse(PROGRAMS[name])
        run_pass(name, {**PASSES, "expand_powers": expand_powers}[name], module.operation)
        golden(f"{name}.mlir", str(module))


def test_a_pass_that_breaks_the_ir_is_named():
    with mlir_context():
        module = ir.Module.parse(SQUARE)
        with pytest.raises(InvalidIR, match="lowering IR is invalid after careless"):
            run_pass("careless", lambda op: nested(op, "func.return")[0].erase(), module.operation)


def compile_square(script=None):
    job = md.plan(md.Program.parse(SQUARE), mesh_of(x=1)).job
    return compiler.compile_spmd(job.spmd_ir, job.entry, script=script)


def dumps(capsys):
    _, *parts = re.split(r"// ----- lowering IR after (\S+) \([\d.]+ ms\) -----\n", capsys.readouterr().err)
    texts = accumulate(parts[1::2], lambda before, text: before if text == "// unchanged\n" else text)
    return dict(zip(parts[::2], texts, strict=True))


def test_the_ir_reaches_stderr_despite_the_caches_and_a_warm_child(monkeypatch, capsys):
    code = compile_square()
    assert not dumps(capsys)

    monkeypatch.setenv(PRINT_IR, "lowering")
    assert compile_square() == code
    printed = dumps(capsys)
    expected = {
        "emit-payload": "transform.named_sequence",
        "apply-schedule": "func.func @square",
        "fuse-elementwise": "tensor<8xf32>",
        "bufferize": "memref<8xf32>",
        "vectorise": "scf.for",
        "convert-to-llvm": "llvm.fmul",
        "optimise-llvm": "define void @meshdsl_main",
    }
    assert [name for name in printed if name in expected] == list(expected)
    assert all(text in printed[name] for name, text in expected.items())

    monkeypatch.setenv(PRINT_IR, "vectorise")
    compile_square()
    assert list(dumps(capsys)) == ["vectorise"]


def test_the_ir_before_a_failure_is_printed(monkeypatch, capsys):
    monkeypatch.setenv(PRINT_IR, "prepare")
    with pytest.raises(md.Error, match="works on buffers"):
        compile_square(compiler.default_script().replace("fuse_elementwise", "vectorise"))
    assert list(dumps(capsys)) == ["prepare"]
