"""Slices, padding, joins, reshapes, reversal and single elements."""

import numpy as np
import pytest

from tests.harness import busiest_share, check, mesh_of, sizes
from tests.programs.texts import function, generic, on_arrays, shaped
from tests.programs.traffic import received, sent, split_on

MATRIX = "tensor<12x6xf32>"
SEVENS = "{ ^bb0(%i: index, %j: index): %v = arith.constant 7.0 : f32 tensor.yield %v : f32 }"


def of_matrix(op, shape, more=""):
    result = shaped("tensor", shape, "f32")
    return function(f"%a: {MATRIX}{more}", f"%b = {op} {result}", f"%b : {result}")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "shape", "rows"),
    [
        (f"tensor.extract_slice %a[1, 0] [4, 3] [3, 2] : {MATRIX} to", [4, 3], [1, 2, 1]),
        (f"tensor.extract_slice %a[0, 4] [12, 1] [1, 1] : {MATRIX} to", [12], [4, 4, 4]),
        (f"tensor.collapse_shape %a [[0, 1]] : {MATRIX} into", [72], [24, 24, 24]),
        (
            f"tensor.expand_shape %a [[0, 1], [2]] output_shape [3, 4, 6] : {MATRIX} into",
            [3, 4, 6],
            [1, 1, 1],
        ),
        (
            f"tensor.expand_shape %a [[0], [1, 2]] output_shape [12, 2, 3] : {MATRIX} into",
            [12, 2, 3],
            [4, 4, 4],
        ),
        (f"tensor.concat dim(1) %a, %a : ({MATRIX}, {MATRIX}) ->", [12, 12], [4, 4, 4]),
        (
            f"tensor.pad %a low[2, 1] high[1, 0] {SEVENS} : {MATRIX} to",
            [15, 7],
            [6, 4, 5],
        ),
    ],
    ids=["strided", "rank-reducing", "collapse", "expand rows", "expand columns", "concat", "pad"],
)
def test_what_keeps_the_split_sends_nothing(op, shape, rows):
    mesh = mesh_of(x=3)
    plan = check(of_matrix(op, shape), mesh, mesh.shard("a", "x", None))
    assert not plan.communication
    assert sizes(plan, "b") == rows


def test_a_join_along_the_split_moves_only_what_changes_hands():
    mesh, text = (
        mesh_of(x=2),
        of_matrix(f"tensor.concat dim(0) %a, %c : ({MATRIX}, {MATRIX}) ->", [24, 6], f", %c: {MATRIX}"),
    )
    assert sent(check(text, mesh, *split_on(mesh, "abc", "x", None))) == {(0, 1): 6 * 24, (1, 0): 6 * 24}


def test_a_slice_at_a_run_time_offset_does_not_gather():
    text = function(
        "%a: tensor<90x6xf32>, %at: index",
        "%b = tensor.extract_slice %a[%at, 0] [3, 6] [2, 1] : tensor<90x6xf32> to tensor<3x6xf32>",
        "%b : tensor<3x6xf32>",
    )
    mesh, a = mesh_of(x=3), np.arange(540, dtype=np.float32).reshape(90, 6)
    plan = check(text, mesh, mesh.shard("a", "x", None), args=[a, np.int64(27)])
    assert max(received(plan)) <= 2 * 3 * 6 * 4


def test_an_insertion_at_a_run_time_offset_leaves_the_target_in_place():
    op = "tensor.insert_slice %part into %a[%at, 1] [3, 1] [2, 1] : tensor<3xf32> into"
    mesh, text = mesh_of(x=3), of_matrix(op, [12, 6], ", %part: tensor<3xf32>, %at: index")
    args = [np.zeros((12, 6), np.float32), np.float32([1, 2, 3]), np.int64(3)]
    assert not check(text, mesh, *split_on(mesh, "ab", "x", None), args=args).communication


def test_one_element_is_read_and_written_where_it_lives():
    body = f"""
    %x = tensor.extract %a[%c1, %c2] : {MATRIX}
    %b = tensor.insert %x into %a[%c9, %c0] : {MATRIX}"""
    mesh = mesh_of(x=3)
    plan = check(function(f"%a: {MATRIX}", body, f"%b : {MATRIX}"), mesh, *split_on(mesh, "ab", "x", None))
    assert 0 < plan.cost.bytes_sent <= 2 * 4


@pytest.mark.parametrize(
    ("subscript", "elements"), [("11 - i", [4, 0, 4]), ("i floordiv 2", [0, 2, 2]), ("i mod 4", [0, 4, 4])]
)
def test_a_bent_subscript_fetches_only_what_it_reads(subscript, elements):
    copy = generic(
        "i", [("%a", "tensor<12xf32>", subscript)], [("%b", "tensor<12xf32>", "i")], "linalg.yield %in0 : f32"
    )
    mesh, text = (
        mesh_of(x=3),
        function("%a: tensor<12xf32>, %b: tensor<12xf32>", f"%r = {copy}", "%r : tensor<12xf32>"),
    )
    plan = check(text, mesh, *split_on(mesh, "abr", "x"))
    assert received(plan) == [4 * each for each in elements]
    assert busiest_share(plan) == pytest.approx(1 / 3)


def test_a_copy_between_subviews():
    source, target = (
        "memref<4x3xf64, strided<[12, 1], offset: 1>>",
        "memref<4x3xf64, strided<[6, 2], offset: 24>>",
    )
    body = f"""
    %from = memref.subview %A[0, 1] [4, 3] [2, 1] : memref<8x6xf64> to {source}
    %to = memref.subview %B[4, 0] [4, 3] [1, 2] : memref<8x6xf64> to {target}
    memref.copy %from, %to : {source} to {target}"""
    mesh = mesh_of(x=2)
    plan = check(on_arrays("AB", [8, 6], body), mesh, *split_on(mesh, "AB", "x", None))
    assert sent(plan) == {(0, 1): 2 * 3 * 8}  # Rows 0 and 2, and not the row between them


def test_a_write_through_a_flattened_memref():
    body = """
    %flat = memref.collapse_shape %A [[0, 1]] : memref<6x4xf64> into memref<24xf64>
    affine.for %i = 0 to 24 {
      %x = affine.load %flat[%i] : memref<24xf64>
      %y = arith.mulf %x, %x : f64
      affine.store %y, %flat[%i] : memref<24xf64>
    }"""
    mesh = mesh_of(x=3)
    plan = check(on_arrays("A", [6, 4], body), mesh, mesh.shard("A", "x", None))
    assert not plan.communication
    assert busiest_share(plan) == pytest.approx(1 / 3)


def test_a_rotating_store_moves_only_what_crosses_a_cut():
    body = """affine.for %i = 0 to 30 {
      %x = affine.load %A[%i] : memref<30xf64>
      affine.store %x, %B[(%i + 2) mod 30] : memref<30xf64>
    }"""
    mesh = mesh_of(x=3)
    plan = check(on_arrays("AB", [30], body), mesh, *split_on(mesh, "AB", "x"))
    assert sent(plan) == {(0, 1): 16, (1, 2): 16, (2, 0): 16}


def test_a_slice_keeps_its_values_when_the_loop_s_tensor_is_updated():
    whole, part = "tensor<12xf64>", "tensor<2xf64>"
    body = f"""%b = scf.for %at = %c0 to %c6 step %c2 iter_args(%x = %a) -> {whole} {{
      %far = arith.addi %at, %c6 : index
      %low = tensor.extract_slice %x[%at] [2] [1] : {whole} to {part}
      %high = tensor.extract_slice %x[%far] [2] [1] : {whole} to {part}
      %negated = arith.negf %high : {part}
      %y = tensor.insert_slice %negated into %x[%at] [2] [1] : {part} into {whole}
      %z = tensor.insert_slice %low into %y[%far] [2] [1] : {part} into {whole}
      scf.yield %z : {whole}
    }}"""
    mesh = mesh_of(x=3)
    check(function(f"%a: {whole}", body, f"%b : {whole}"), mesh, mesh.shard("a", "x"), args=[np.arange(12.0)])


def test_shifts_and_masks_of_an_index_are_read_as_arithmetic():
    body = """
    scf.for %i = %c0 to %c6 step %c1 {
      %even = arith.shli %i, %c1 : index
      %odd = arith.ori %even, %c1 : index
      %value = memref.load %A[%odd] : memref<12xf64>
      memref.store %value, %B[%i] : memref<6xf64>
    }"""
    mesh, text = mesh_of(x=3), function("%A: memref<12xf64>, %B: memref<6xf64>", body)
    assert not check(text, mesh, mesh.shard("A", "x"), mesh.shard("B", "x")).communication
