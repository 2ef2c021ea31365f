"""Named linalg ops, and the element types."""

import numpy as np
import pytest

from tests.harness import busiest_share, check, kinds, mesh_of
from tests.programs.texts import function, shaped

TRANSPOSED = ", ".join(f"affine_map<(i, j, k) -> ({at})>" for at in ("k, i", "j, k", "i, j"))
OPS = {
    "batch_matmul {}": ([3, 4, 5], [3, 5, 2], [3, 4, 2]),
    "batch_reduce_matmul {}": ([3, 4, 5], [3, 5, 2], [4, 2]),
    f"matmul indexing_maps = [{TRANSPOSED}] {{}}": (
        [6, 4],
        [5, 6],
        [4, 5],
    ),
    "matvec {}": ([6, 5], [5], [6]),
    "dot {}": ([9], [9], []),
    "mmt4d {}": ([3, 2, 2, 3], [2, 2, 4, 3], [3, 2, 2, 4]),
    "vecmat {}": ([9], [9, 4], [4]),
    "elementwise kind=#linalg.elementwise_kind<sub> {}": ([6, 5], [6, 5], [6, 5]),
    "map {{ arith.maximumf }} {}": ([6], [6], [6]),
    "transpose {} permutation = [2, 0, 1]": ([6, 2, 3], [3, 6, 2]),
    "broadcast {} dimensions = [0]": ([6], [4, 6]),
}
WITHOUT_ARROW = ("map", "transpose", "broadcast")


@pytest.mark.slow
@pytest.mark.parametrize("op", OPS, ids=lambda op: op.split()[0])
def test_a_named_op_follows_its_first_operand(op):
    *inputs, output = types = [shaped("tensor", shape, "f32") for shape in OPS[op]]
    names = ", ".join(f"%a{at}" for at in range(len(inputs)))
    operands = f"ins({names} : {', '.join(inputs)}) outs(%a{len(inputs)} : {output})"
    body = f"%r = linalg.{op.format(operands)}" + ("" if op.startswith(WITHOUT_ARROW) else f" -> {output}")
    text = function(", ".join(f"%a{at}: {type}" for at, type in enumerate(types)), body, f"%r : {output}")
    mesh = mesh_of(x=3)
    plan = check(text, mesh, mesh.shard("a0", "x", *[None] * (len(OPS[op][0]) - 1)))
    assert busiest_share(plan) == pytest.approx(1 / 3)


def test_pack_and_unpack_with_a_partial_tile():
    body = """%zero = arith.constant 0.0 : f32
    %room = tensor.empty() : tensor<3x5x4xf32>
    %tiles = linalg.pack %a padding_value(%zero : f32) inner_dims_pos = [0] inner_tiles = [4]
             into %room : tensor<10x5xf32> -> tensor<3x5x4xf32>
    %b = linalg.unpack %tiles inner_dims_pos = [0] inner_tiles = [4]
         into %a : tensor<3x5x4xf32> -> tensor<10x5xf32>"""

    def reference(a):
        return np.pad(a, [(0, 2), (0, 0)]).reshape(3, 4, 5).transpose(0, 2, 1), a

    mesh, text = (
        mesh_of(x=3),
        function("%a: tensor<10x5xf32>", body, "%tiles, %b : tensor<3x5x4xf32>, tensor<10x5xf32>"),
    )
    assert not check(
        text, mesh, mesh.shard("a", "x", None, sizes={0: [4, 4, 2]}), reference=reference
    ).communication


@pytest.mark.slow
@pytest.mark.parametrize(
    ("element", "combiner"),
    [
        ("i1", "arith.xori"),
        ("i8", "arith.maxui"),
        ("i16", "arith.muli"),
        ("index", "arith.minsi"),
        ("f16", "arith.addf"),
        ("bf16", "arith.maximumf"),
        ("complex<f32>", "complex.add"),
    ],
)
def test_each_element_type_is_reduced_and_moved(element, combiner):
    matrix, vector = f"tensor<5x4x{element}>", f"tensor<4x{element}>"
    text = function(
        f"%a: {matrix}, %start: {vector}",
        f"%r = linalg.reduce {{ {combiner} }} ins(%a : {matrix}) outs(%start : {vector}) dimensions = [0]",
        f"%r : {vector}",
    )
    mesh = mesh_of(x=3)
    plan = check(text, mesh, mesh.split("d0", "x"), mesh.shard("a", "x", None), mesh.shard("r", None))
    assert kinds(plan)[-1] == "all_reduce"


def test_constants_of_complex_numbers():
    text = """
    memref.global "private" constant @table : memref<3xcomplex<f32>> = dense<(0.5, -1.0)>
    func.func @f() -> (tensor<3xcomplex<f32>>, tensor<3xcomplex<f32>>) {
      %c = arith.constant dense<[(1.0, 2.0), (0.0, -1.5), (3.0, 0.0)]> : tensor<3xcomplex<f32>>
      %m = memref.get_global @table : memref<3xcomplex<f32>>
      %t = bufferization.to_tensor %m : memref<3xcomplex<f32>> to tensor<3xcomplex<f32>>
      return %c, %t : tensor<3xcomplex<f32>>, tensor<3xcomplex<f32>>
    }"""
    check(text, mesh_of(x=2), reference=lambda: ([1 + 2j, -1.5j, 3], [0.5 - 1j] * 3))
