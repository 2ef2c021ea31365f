"""Reductions with several results, and those that can't be reordered."""

import numpy as np
import pytest

import meshdsl as md
from tests.harness import busiest_share, check, kinds, mesh_of
from tests.programs.texts import function, generic
from tests.programs.traffic import sent

NAN = np.nan
ROWS = np.float32(
    [
        [1, 7, 2, 0, 7, 3, 7, 1, 0],
        [0, 1, 2, 3, 4, 5, 6, 8, 8],
        [1, 2, 0, 3, NAN, 9, 9, 9, 9],
        [NAN, 1, 2, 3, 4, 5, 6, 7, 8],
        [5, 1, 2, 6, 4, 5, NAN, 7, 8],
        [-np.inf] * 9,
    ]
)
CHOICES = {
    "first": "%wins = arith.cmpf ogt, %in0, %out0 : f32  %value = arith.select %wins, %in0, %out0 : f32",
    "last": "%wins = arith.cmpf oge, %in0, %out0 : f32  %value = arith.select %wins, %in0, %out0 : f32",
    "pytorch": "%wins = arith.cmpf ogt, %in0, %out0 : f32  %value = arith.maximumf %in0, %out0 : f32",
    "jax": """%larger = arith.cmpf ogt, %out0, %in0 : f32
    %nan = arith.cmpf une, %out0, %out0 : f32
    %stays = arith.ori %larger, %nan : i1
    %value = arith.select %stays, %out0, %in0 : f32
    %tie = arith.cmpf oeq, %out0, %in0 : f32
    %earlier = arith.cmpi slt, %out1, %j : index
    %keeps_tie = arith.andi %tie, %earlier : i1
    %keeps = arith.ori %stays, %keeps_tie : i1
    %true = arith.constant true
    %wins = arith.xori %keeps, %true : i1""",
}


def argmax(choice, rows=6, columns=9):
    data, values, places = f"tensor<{rows}x{columns}xf32>", f"tensor<{rows}xf32>", f"tensor<{rows}xindex>"
    body = f"""%j = linalg.index 1 : index
    {CHOICES[choice]}
    %place = arith.select %wins, %j, %out1 : index
    linalg.yield %value, %place : f32, index"""
    op = generic("ij", [("%a", data, "i, j")], [("%least", values, "i"), ("%zero", places, "i")], body, "j")
    starts = (
        f"%least = arith.constant dense<0xFF800000> : {values}\n%zero = arith.constant dense<0> : {places}"
    )
    return function(f"%a: {data}", f"{starts}\n%best:2 = {op}", f"%best#0, %best#1 : {values}, {places}")


@pytest.mark.slow
@pytest.mark.parametrize("choice", ["first", "pytorch", "jax"])
def test_argmax_treats_ties_and_nan_as_the_sequential_program_does(choice):
    mesh = mesh_of(x=3)
    plan = check(argmax(choice), mesh, mesh.shard("a", None, "x"), args=[ROWS])
    assert not sent(plan, "a")


def test_an_argmax_whose_start_can_win_a_tie_is_not_split():
    mesh = mesh_of(x=3)
    plan = check(argmax("last"), mesh, mesh.shard("a", None, "x"), args=[ROWS])
    assert "not known to be associative" in plan.explain()


def test_argmax_with_an_empty_first_shard():
    mesh = mesh_of(x=3)
    check(argmax("pytorch"), mesh, mesh.shard("a", None, "x", sizes={1: [0, 5, 4]}), args=[ROWS])


def test_argmax_written_as_a_loop_with_a_branch():
    body = """affine.for %i = 0 to 6 {
      affine.for %j = 0 to 9 {
        %x = affine.load %a[%i, %j] : memref<6x9xf32>
        %largest = affine.load %values[%i] : memref<6xf32>
        %wins = arith.cmpf ogt, %x, %largest : f32
        scf.if %wins {
          affine.store %x, %values[%i] : memref<6xf32>
          affine.store %j, %places[%i] : memref<6xindex>
        }
      }
    }"""
    mesh, text = (
        mesh_of(x=3),
        function("%a: memref<6x9xf32>, %values: memref<6xf32>, %places: memref<6xindex>", body),
    )
    plan = check(
        text, mesh, mesh.shard("a", None, "x"), args=[ROWS, np.full(6, 2, np.float32), np.full(6, -1)]
    )
    assert not sent(plan, "a")


def test_softmax_over_a_split_dimension():
    type = "tensor<4x30xf32>"
    text = function(
        f"%a: {type}",
        f"%b = linalg.softmax dimension(1) ins(%a : {type}) outs(%a : {type}) -> {type}",
        f"%b : {type}",
    )
    mesh = mesh_of(x=3)
    plan = check(text, mesh, mesh.shard("a", None, "x"))
    assert kinds(plan) == ["all_reduce"] * 2
    assert busiest_share(plan) < 0.4


def test_normalisation_with_two_sums_in_one_kernel():
    data, row = "tensor<4x30xf64>", "tensor<4xf64>"
    sums = """%square = arith.mulf %in0, %in0 : f64
    %s = arith.addf %out0, %in0 : f64
    %q = arith.addf %out1, %square : f64
    linalg.yield %s, %q : f64, f64"""
    scaling = """%centred = arith.subf %out0, %in0 : f64
    %scale = math.rsqrt %in1 : f64
    %y = arith.mulf %centred, %scale : f64
    linalg.yield %y : f64"""
    body = f"""%one = arith.constant dense<1.0> : {row}
    %sums:2 = {generic("ij", [("%a", data, "i, j")], [("%one", row, "i")] * 2, sums, "j")}
    %b = {generic("ij", [("%sums#0", row, "i"), ("%sums#1", row, "i")], [("%a", data, "i, j")], scaling)}"""
    mesh = mesh_of(x=3)
    plan = check(function(f"%a: {data}", body, f"%b : {data}"), mesh, mesh.shard("a", None, "x"))
    assert [(step.tensor, step.kind) for step in plan.communication] == [("sums#0, sums#1", "all_reduce")]


@pytest.mark.parametrize(
    "step",
    [
        "%y = arith.subi %in0, %out0 : i32",
        "%p = arith.muli %out0, %in0 : i32  %y = arith.addi %p, %in0 : i32",
    ],
)
def test_a_reduction_not_known_to_be_associative_is_not_split(step):
    op = generic(
        "i",
        [("%a", "tensor<9xi32>", "i")],
        [("%start", "tensor<i32>", "")],
        f"{step} linalg.yield %y : i32",
        "i",
    )
    mesh, text = (
        mesh_of(x=3),
        function("%a: tensor<9xi32>, %start: tensor<i32>", f"%r = {op}", "%r : tensor<i32>"),
    )
    plan = check(text, mesh, mesh.shard("a", "x"))
    assert "not known to be associative" in plan.explain()
    with pytest.raises(md.Error, match="not known to be associative"):
        md.plan(plan.program, mesh, mesh.split(plan.program.kernel("r").loops[0], "x"))


def test_a_total_that_is_carried_through_two_loops_is_one_reduction():
    text = """func.func @f(%a: memref<8x6xf64>) -> f64 {
      %zero = arith.constant 0.0 : f64
      %total = affine.for %i = 0 to 8 iter_args(%outer = %zero) -> f64 {
        %row = affine.for %j = 0 to 6 iter_args(%inner = %outer) -> f64 {
          %term = affine.load %a[%i, %j] : memref<8x6xf64>
          %sum = arith.addf %inner, %term : f64
          affine.yield %sum : f64
        }
        affine.yield %row : f64
      }
      return %total : f64
    }"""
    mesh = mesh_of(x=2)
    plan = check(text, mesh, mesh.shard("a", None, "x"))
    assert [loop.kind for name in "ij" for loop in plan.program.loops(name)] == ["reduction"] * 2
