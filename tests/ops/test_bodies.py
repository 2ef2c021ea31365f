"""`md.op` with bodies in MLIR."""

import numpy as np
import pytest

import meshdsl as md
from tests.harness import TIME_LIMIT, fast_links

MESH = fast_links(3).mesh(x=3)
COUNT_ABOVE = """
func.func private @is_above(%a: f64, %b: f64) -> i32 {
  %above = arith.cmpf ogt, %a, %b : f64
  %count = arith.extui %above : i1 to i32
  return %count : i32
}
func.func @count(%x: memref<?x?xf64>, %limit: memref<f64>, %counts: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rows = memref.dim %x, %c0 : memref<?x?xf64>
  %columns = memref.dim %x, %c1 : memref<?x?xf64>
  %bound = memref.load %limit[] : memref<f64>
  affine.for %i = 0 to %rows {
    affine.for %j = 0 to %columns {
      %value = affine.load %x[%i, %j] : memref<?x?xf64>
      %one = func.call @is_above(%value, %bound) : (f64, f64) -> i32
      %old = affine.load %counts[%i] : memref<?xi32>
      %new = arith.addi %old, %one : i32
      affine.store %new, %counts[%i] : memref<?xi32>
    }
  }
  return
}"""
PICK = """
func.func @pick(%table: memref<4xi1>, %at: memref<?xi64>, %picked: memref<?xi1>, %negated: memref<?xi1>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %true = arith.constant true
  %n = memref.dim %at, %c0 : memref<?xi64>
  %scratch = memref.alloc(%n) : memref<?xi1>
  scf.for %i = %c0 to %n step %c1 {
    %number = memref.load %at[%i] : memref<?xi64>
    %index = arith.index_cast %number : i64 to index
    %value = memref.load %table[%index] : memref<4xi1>
    %other = arith.xori %value, %true : i1
    memref.store %value, %scratch[%i] : memref<?xi1>
    memref.store %other, %negated[%i] : memref<?xi1>
  }
  memref.copy %scratch, %picked : memref<?xi1> to memref<?xi1>
  memref.dealloc %scratch : memref<?xi1>
  return
}"""
TABLE = np.array([True, False, False, True])


def test_bodies_are_split_saved_and_checked(tmp_path):
    (tmp_path / "pick.mlir").write_text(PICK)
    count = md.op("count", "...n,->...", body=COUNT_ABOVE)
    pick = md.op("pick", "n,i->i,i", whole="n", body=tmp_path / "pick.mlir")

    def function(x, at):
        return (
            count(x, 1),
            count(x.T, 2.5),
            count(x[0, 0], x[0, 0, 0]),
            pick(TABLE, at)[1],
            pick(~TABLE, at)[0],
        )

    x, at = np.arange(30.0).reshape(2, 3, 5) % 4, np.array([3, 1])
    x[1, 1, 1] = np.nan
    plan = md.plan(md.trace(function, x, at), MESH, MESH.shard("x", None, None, "x"), MESH.shard("at", "x"))
    plan.save(tmp_path / "plan.json")
    (tmp_path / "pick.mlir").unlink()
    plan = md.Plan.load(tmp_path / "plan.json")
    expected = (x > 1).sum(-1), (x.T > 2.5).sum(-1), 3, ~TABLE[at], ~TABLE[at]
    for actual, wanted in zip(plan.run(x, at, timeout=TIME_LIMIT), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)
    with pytest.raises(md.Error, match=r'pick.mlir:11: .*"table"'):
        plan.run(x, at + 1, timeout=TIME_LIMIT)


@pytest.mark.slow
def test_a_body_runs_on_plain_arrays():
    count = md.op("count", "...n,->...", dtype=["f8", "f8", "u4"], body=COUNT_ABOVE)
    np.testing.assert_array_equal(count([[1, 2, 3], [0, 0, 2]], 1), np.array([2, 1], "u4"), strict=True)


@pytest.mark.slow
def test_an_unread_output_shares_no_buffer_under_a_script_without_optimisations():
    pick, at = md.op("pick", "n,i->i,i", whole="n", body=PICK), np.arange(4)
    program = md.trace(lambda at: pick(TABLE, at)[1] ^ (at > 1), at)
    lines = md.plan(program, MESH).lowering_ir.splitlines()
    script = "\n".join(each for each in lines if "separate_fresh_tensors" not in each)
    plan = md.plan(program, MESH, MESH.lower_with(script))
    np.testing.assert_array_equal(plan.run(at, timeout=TIME_LIMIT), ~TABLE ^ (at > 1))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("func.func @f(%x: memref<?xf64>) {\n oops }", r"<body of f>:2: .*Mend the MLIR"),
        ("func.func @f(%x: memref<?xf64>) { return }", "must take 2 memrefs"),
        ("func.func @f(%x: tensor<?xf64>, %y: memref<?xf64>) { return }", r"argument 1 .* memref<\?xf64>"),
        ("func.func @f(%x: memref<?xf64>, %y: memref<?x?xf64>) { return }", "argument 2 is"),
        ("func.func @f(%x: memref<?xf64, strided<[2]>>, %y: memref<?xf64>) { return }", "no layout"),
        ("func.func @f(%x: memref<?xi7>, %y: memref<?xf64>) { return }", "argument 1 is"),
        ("func.func @f(%x: memref<6xf64>, %y: memref<?xf64>) { return }", r"is given a memref<\?xf64>"),
        (
            "func.func @f(%x: memref<?xf64>, %y: memref<?xf64>) {\n"
            "linalg.copy ins(%y : memref<?xf64>) outs(%x : memref<?xf64>) return }",
            r':2: this writes to the input "x"',
        ),
        (
            "func.func private @g()\n"
            "func.func @f(%x: memref<?xf64>, %y: memref<?xf64>) { call @g() : () -> () return }",
            "external function",
        ),
        ("module {}", "no function here"),
        ("absent.mlir", "can't read this file"),
        (3, "int is no path"),
    ],
)
def test_a_bad_body_is_refused(body, message):
    with pytest.raises(md.Error, match=message):
        f = md.op("f", "i->i", body=body)
        assert md.plan(md.trace(lambda x: f(x), np.ones(6)), MESH).payload_ir
