"""Dependence analysis of loops over memrefs."""

import numpy as np
import pytest

import meshdsl as md
from meshdsl.lowering.stages import bufferize, lower_to_loops
from tests.harness import busiest_share, check, fast_links, kinds, mesh_of
from tests.programs.texts import function, on_arrays, sweep
from tests.programs.traffic import split_on

M = "memref<12x12xf64>"


def share_without_directives(text):
    return busiest_share(check(text, fast_links(3).mesh(x=3)))


def test_a_carried_dependence_is_named_and_its_split_refused():
    mesh, text = mesh_of(x=3), on_arrays("A", [12], sweep("A", "A", [12], [(-2,)]))
    reason = 'it carries a dependence on "A": line 4 reads what line 6 wrote'
    assert f'<program>:2: "i": {reason}' in check(text, mesh, mesh.shard("A", "x")).explain()
    with pytest.raises(md.Error, match=reason):
        md.plan(md.Program.parse(text), mesh, mesh.split("i", "x"))


def test_reading_ahead_in_place_is_no_obstacle():
    mesh = mesh_of(x=3)
    plan = check(on_arrays("A", [12], sweep("A", "A", [12], [(0,), (2,)])), mesh, mesh.shard("A", "x"))
    assert plan.cost.bytes_sent == 2 * 2 * 8


def test_an_inner_loop_is_split_under_a_sequential_one_without_messages():
    mesh, text = mesh_of(x=3), on_arrays("A", [12, 12], sweep("A", "A", [12, 12], [(-1, 0), (0, 0)]))
    plan = check(text, mesh, mesh.split("j", "x"))
    assert not plan.communication
    assert busiest_share(plan) == pytest.approx(1 / 3)


def test_fission_frees_a_statement_from_a_recurrence_beside_it():
    body = f"""affine.for %i = 1 to 12 {{
      %before = affine.load %A[%i - 1, 0] : {M}
      %next = arith.addf %before, %before : f64
      affine.store %next, %A[%i, 0] : {M}
      affine.for %j = 0 to 12 {{
        %b = affine.load %B[%i, %j] : {M}
        %scaled = arith.mulf %b, %next : f64
        affine.store %scaled, %B[%i, %j] : {M}
      }}
    }}"""
    assert share_without_directives(on_arrays("AB", [12, 12], body)) <= 0.5


def test_a_scalar_and_a_scratch_row_are_privatised_and_keep_their_last_values():
    body = f"""affine.for %i = 0 to 12 {{
      %first = affine.load %A[%i, 0] : {M}
      affine.store %first, %s[] : memref<f64>
      affine.for %j = 0 to 12 {{
        %a = affine.load %A[%i, 11 - %j] : {M}
        affine.store %a, %row[%j] : memref<12xf64>
      }}
      affine.for %j = 0 to 12 {{
        %r = affine.load %row[%j] : memref<12xf64>
        %by = affine.load %s[] : memref<f64>
        %x = arith.mulf %r, %by : f64
        affine.store %x, %A[%i, %j] : {M}
      }}
    }}"""
    text = function(f"%A: {M}, %row: memref<12xf64>, %s: memref<f64>", body)
    assert share_without_directives(text) < 0.4


def test_a_sum_through_memory_is_a_reduction():
    body = """affine.for %i = 0 to 12 {
      %a = affine.load %A[%i] : memref<12xf64>
      %sum = affine.load %B[3] : memref<12xf64>
      %more = arith.addf %sum, %a : f64
      affine.store %more, %B[3] : memref<12xf64>
    }"""
    mesh = mesh_of(x=3)
    plan = check(on_arrays("AB", [12], body), mesh, mesh.shard("A", "x"), mesh.shard("B", None))
    assert kinds(plan) == ["all_reduce"]


def test_a_triangle_is_balanced_by_work():
    body = """affine.for %i = 0 to 90 {
      affine.for %j = 0 to affine_map<(i) -> (i + 1)>(%i) {
        %a = affine.load %A[%i, %j] : memref<90x90xf64>
        %b = arith.mulf %a, %a : f64
        affine.store %b, %A[%i, %j] : memref<90x90xf64>
      }
    }"""
    mesh = mesh_of(x=3)
    plan = check(on_arrays("A", [90, 90], body), mesh, mesh.split("i", "x"))
    elements = [sum(row + 1 for row in rows) for rows, _ in plan.sharding("A").boxes]
    assert max(elements) < 0.35 * sum(elements)


def test_a_product_with_a_scalar_accumulator_reaches_the_microkernel():
    type = "memref<64x64xf64>"
    body = f"""%zero = arith.constant 0.0 : f64
    affine.for %i = 0 to 64 {{
      affine.for %j = 0 to 64 {{
        %dot = affine.for %k = 0 to 64 iter_args(%sum = %zero) -> f64 {{
          %a = affine.load %A[%i, %k] : {type}
          %b = affine.load %B[%k, %j] : {type}
          %product = arith.mulf %a, %b : f64
          %more = arith.addf %sum, %product : f64
          affine.yield %more : f64
        }}
        affine.store %dot, %C[%i, %j] : {type}
      }}
    }}"""
    mesh = mesh_of(x=2)
    plan = check(on_arrays("ABC", [64, 64], body), mesh, *split_on(mesh, "AC", "x", None))
    assert not plan.communication
    assert "meshdsl_multiply" in lower_to_loops(bufferize(plan.spmd_ir, plan.job.entry))[0]


def test_the_idioms_of_polygeist():
    body = """
    %undefined = llvm.mlir.undef : f64
    %cell = memref.alloca() : memref<f64>
    affine.store %undefined, %cell[] : memref<f64>
    %size = arith.index_cast %n : i32 to index
    affine.for %i = 0 to %size {
      %a = affine.load %A[-%i + symbol(%size) - 1] : memref<?xf64>
      affine.store %a, %cell[] : memref<f64>
      %word = arith.index_cast %i : index to i32
      %real = arith.sitofp %word : i32 to f64
      %held = affine.load %cell[] : memref<f64>
      %b = arith.addf %held, %real : f64
      affine.store %b, %B[-%i + symbol(%size) - 1] : memref<?xf64>
    }"""
    mesh, text = mesh_of(x=3), function("%n: i32, %A: memref<?xf64>, %B: memref<?xf64>", body)
    plan = check(
        text, mesh, *split_on(mesh, "AB", "x"), args=[np.int32(12), np.arange(12.0) ** 2, np.zeros(12)]
    )
    assert not plan.communication
    assert busiest_share(plan) == pytest.approx(1 / 3)


def test_a_nest_that_was_tiled_by_hand():
    body = """affine.for %tile = 0 to 22 step 4 {
      affine.for %i = affine_map<(t) -> (t)>(%tile) to min affine_map<(t) -> (t + 4, 22)>(%tile) {
        %a = affine.load %A[%i] : memref<22xf64>
        %b = arith.mulf %a, %a : f64
        affine.store %b, %A[%i] : memref<22xf64>
      }
    }"""
    assert share_without_directives(on_arrays("A", [22], body)) < 0.4


def test_a_subscript_outside_its_array_is_refused():
    body = sweep("A", "B", [12], [(0,)]).replace("%i + 0", "%i + 1")
    with pytest.raises(md.Error, match=r"<program>:4: A\[12\] is outside the shape"):
        md.Program.parse(on_arrays("AB", [12], body))


def test_a_red_black_sweep_in_place():
    colour = "affine.if affine_set<(i, j, t) : ((i + j + t) mod 2 == 0)>(%i, %j, %t) {\n%sum0"
    half = sweep("A", "A", [12, 12], [(-1, 0), (1, 0), (0, -1), (0, 1)]).replace("%sum0", colour, 1)
    mesh, text = mesh_of(x=2), on_arrays("A", [12, 12], f"affine.for %t = 0 to 4 {{ {half} }} }}")
    plan = check(text, mesh, mesh.shard("A", "x", None))
    assert [(step.kind, step.count) for step in plan.communication] == [("halo", 4)]


def test_an_element_that_a_split_reduction_updates_once_counts_once():
    body = """affine.for %i = 0 to 3 {
      affine.for %k = 0 to 3 {
        %old = affine.load %A[%i * 3 - %k + 2] : memref<9xf64>
        %term = affine.load %B[%k] : memref<9xf64>
        %new = arith.addf %old, %term : f64
        affine.store %new, %A[%i * 3 - %k + 2] : memref<9xf64>
      }
    }"""
    mesh = mesh_of(x=3)
    check(on_arrays("AB", [9], body), mesh, mesh.split("k", "x"), args=[np.arange(1.0, 10), np.ones(9)])
