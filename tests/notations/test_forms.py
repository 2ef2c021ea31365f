"""Bytecode, the old mesh dialect, and what is left of Shardy's."""

import numpy as np
import pytest

import meshdsl as md
from meshdsl.cli import main
from meshdsl.mlir.tools import run_binary_tool
from tests.harness import arguments, check_plan, kinds, mesh_of, sizes

A, B, C = "tensor<6x8xf32>", "tensor<8x4xf32>", "tensor<6x4xf32>"
PRODUCT = f"""%zero = arith.constant dense<0.0> : {C}
  %p = linalg.matmul ins(%l, %r : {A}, {B}) outs(%zero : {C}) -> {C}"""

LLVM_19 = f"""// mesh.all_gather in a comment
#inner = #mesh.shard<@mesh, [[0], [1]]>
mesh.mesh @mesh(shape = 2x2)
func.func @f(%a: {A}, %b: {B}) -> {C} {{
  %l = mesh.shard %a to #inner : {A}
  %r = mesh.shard %b to <@mesh,
     [[1]]> annotate_for_users : {B}
  {PRODUCT}
  %mesh.sum = mesh.shard %p to <@mesh, [[0]], partial = sum[1]> : {C}
  %c = mesh.shard %mesh.sum to <@mesh, []> annotate_for_users : {C}
  return %c : {C}
}}"""

LLVM_21 = f"""mesh.mesh @mesh(shape = 2x2)
func.func @f(%a: {A}, %b: {B}) -> {C} {{
  %rows = mesh.sharding @mesh split_axes = [[0]] sharded_dims_offsets = [0, 3, 6] : !mesh.sharding
  %whole = mesh.sharding @mesh split_axes = [[]] : !mesh.sharding
  %terms = mesh.sharding @mesh split_axes = [[0]] partial = sum [1] : !mesh.sharding
  %l = mesh.shard %a to %rows : {A}
  %r = mesh.shard %b to %whole annotate_for_users : {B}
  {PRODUCT}
  %mesh.sum = mesh.shard %p to %terms : {C}
  %c = mesh.shard %mesh.sum to %whole annotate_for_users : {C}
  return %c : {C}
}}"""

SHARDY = f"""module {{
  sdy.mesh @mesh = <["data"=2, "model"=2]> {{stablehlo.mesh = {{axes = [{{name = "data"}}]}}}} loc("f.py":1:1)
  "sdy.mesh"() <{{mesh = #sdy.mesh<["all"=4]>, sym_name = "flat"}}> : () -> ()
  func.func @f(%a: {A} {{sdy.sharding = #sdy.sharding<@flat, [{{"all"}}, {{}}]>}}, %b: {B})
      -> ({C} {{jax.result_info = "sdy.mesh @x", sdy.sharding = #sdy.sharding<@mesh,
          [{{}}, {{"model", ?}}p1]>}}) {{
  %l = sdy.sharding_constraint %a <@mesh, [{{"data"}}, {{?}}]> : {A}
  %r = "sdy.sharding_constraint"(%b) <{{sharding = #sdy.sharding<@flat, [{{}}, {{"all":(2)2}}]>}}> :({B})->{B}
  {PRODUCT}
  %n = arith.negf %p {{sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{{"model"}}, {{}}]>]>}} : {C}
  %c = arith.negf %n : {C}
  return %c : {C}
}} }}"""


@pytest.mark.parametrize("text", [LLVM_19, LLVM_21], ids=["19", "21"])
def test_the_old_mesh_dialect(text):
    program = md.Program.parse(text)
    assert program.kernel("p").location.line == 9
    plan = md.plan(program, mesh_of(x=2, y=2))
    assert [str(plan.sharding(each)) for each in ("mesh.sum", "c")] == ["[6@x, 4]", "[6, 4]"]
    assert 'mesh.distribute("p", "x", None, "y")' in str(plan.directives)
    assert kinds(md.plan(program, plan.mesh, *plan.directives)) == kinds(plan)
    check_plan(plan, np.matmul, arguments(program))
    with pytest.raises(md.Error, match=r"<program>:[56]: .*2x2 grid"):
        md.plan(program, mesh_of(x=3))
    md.plan(program.without_shardings(), mesh_of(x=3))


def test_a_partitioned_program_is_refused():
    text = LLVM_21.replace("mesh.shard %b to %whole annotate_for_users", "mesh.all_reduce %b on @mesh")
    with pytest.raises(md.Error, match=r"<program>:7: mesh.all_reduce .* already partitioned"):
        md.Program.parse(text)


def test_shardy_ops_among_linalg():
    program = md.Program.parse(SHARDY)
    assert program.kernel("p").location.line == 10
    plan = md.plan(program, mesh_of(x=2, y=2))
    assert sizes(plan, "a") == [2, 2, 2, 0]
    assert [str(plan.sharding(each)) for each in "rnc"] == ["[8, 4@y]", "[6@y, 4]", "[6, 4@y]"]
    assert plan.sharding("l").cuts[0].axes == ("x",)
    check_plan(plan, np.matmul, arguments(program))
    with pytest.raises(md.Error, match=r"<program>:7: there is no sdy.mesh @other"):
        md.Program.parse(SHARDY.replace("%a <@mesh", "%a <@other"))


def bytecode(text, *flags):
    return run_binary_tool("mlir-opt", ["--emit-bytecode", *flags], text.encode())


LOCATED = f"""module @m attributes {{some.flag}} {{ func.func @f(%l: {A}, %r: {B}) -> {C} {{
  {PRODUCT} loc("model.py":12:3)
  return %p : {C}
}} }}"""
TOSA = f"""func.func @f(%a: {A}) -> {A} {{
  %b = tosa.add %a, %a : ({A}, {A}) -> {A}
  return %b : {A}
}}"""


def test_bytecode(tmp_path):
    (path := tmp_path / "f.mlirbc").write_bytes(bytecode(LOCATED))
    program = md.Program.load(path)
    assert str(program.kernel("0").location) == "model.py:12"
    md.plan(program, mesh_of(x=2)).save(tmp_path / "plan.json")
    check_plan(md.Plan.load(tmp_path / "plan.json"), np.matmul, arguments(program))

    path.write_bytes(bytecode(TOSA))
    assert str(md.Program.load(path).kernel("0").location) == f"{path}:3"


@pytest.mark.parametrize("length", [4, 20, 100, -3])
def test_broken_bytecode(tmp_path, length):
    (path := tmp_path / "f.mlirbc").write_bytes(bytecode(LOCATED)[:length])
    with pytest.raises(md.Error, match=r"f.mlirbc: this bytecode can't be read"):
        md.Program.load(path)


def test_the_command_takes_every_form(tmp_path, capsys):
    for data in bytecode(TOSA), TOSA.encode(), LLVM_19.encode(), SHARDY.encode():
        (path := tmp_path / "program").write_bytes(data)
        assert not main(["explain", str(path), "--mesh", "x=2,y=2"])
        assert "f32[6" in capsys.readouterr().out
    assert main(["explain", str(path), "-n", "3"]) == 1
    assert not main(["run", str(path), "-n", "3", "--without-shardings", "--check"])
