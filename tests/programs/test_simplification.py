"""Flattened batches and transposed weights, as exporters write them."""

import math
import re

import numpy as np
import pytest

import meshdsl as md
from tests.harness import arguments, check, check_plan, fast_links, kinds, mesh_of

HEADS = """
func.func @f(%q: tensor<2x4x5x3xf32>, %k: tensor<2x4x3x5xf32>) -> tensor<2x4x5x5xf32> {
  %zero = arith.constant 0.0 : f32
  %0 = tensor.collapse_shape %q [[0, 1], [2], [3]] : tensor<2x4x5x3xf32> into tensor<8x5x3xf32>
  %1 = tensor.collapse_shape %k [[0, 1], [2], [3]] : tensor<2x4x3x5xf32> into tensor<8x3x5xf32>
  %2 = tensor.empty() : tensor<8x5x5xf32>
  %3 = linalg.fill ins(%zero : f32) outs(%2 : tensor<8x5x5xf32>) -> tensor<8x5x5xf32>
  %4 = linalg.batch_matmul ins(%0, %1 : tensor<8x5x3xf32>, tensor<8x3x5xf32>)
      outs(%3 : tensor<8x5x5xf32>) -> tensor<8x5x5xf32>
  %scores = tensor.expand_shape %4 [[0, 1], [2], [3]] output_shape [2, 4, 5, 5]
      : tensor<8x5x5xf32> into tensor<2x4x5x5xf32>
  return %scores : tensor<2x4x5x5xf32>
}
"""
LINEAR = """
func.func @f(%x: tensor<4x2xf32>) -> tensor<4x3xf32> {
  %w = arith.constant dense<[[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]> : tensor<3x2xf32>
  %0 = arith.constant dense<0.0> : tensor<4x3xf32>
  %1 = tensor.empty() : tensor<2x3xf32>
  %2 = linalg.transpose ins(%w : tensor<3x2xf32>) outs(%1 : tensor<2x3xf32>) permutation = [1, 0]
  %y = linalg.matmul ins(%x, %2 : tensor<4x2xf32>, tensor<2x3xf32>)
      outs(%0 : tensor<4x3xf32>) -> tensor<4x3xf32>
  return %y : tensor<4x3xf32>
}
"""


def test_batch_and_heads_are_split_through_a_flattened_product_without_any_exchange():
    mesh = mesh_of(x=2, y=2)
    plan = check(HEADS, mesh, *(mesh.shard(name, "x", "y", None, None) for name in ("q", "k", "scores")))
    assert kinds(plan) == []
    assert [loop.name for loop in plan.program.kernel("scores").loops] == ["d0", "d0.1", "d1", "d2", "d3"]


@pytest.mark.parametrize("name", ["4", "flat"])
def test_a_flattened_tensor_keeps_its_shape_if_it_is_annotated_or_has_a_real_name(name):
    mesh = mesh_of(x=3)
    program = md.Program.parse(HEADS.replace("%4", f"%{name}"))
    plan = md.plan(program, mesh, mesh.shard("4", "x", None, None) if name == "4" else mesh.overlap(False))
    assert plan.sharding(name).shape == (8, 5, 5)
    check_plan(plan, np.matmul, arguments(program))


def test_a_transposed_weight_is_read_where_it_lies():
    mesh = mesh_of(x=3)
    plan = check(LINEAR, mesh, mesh.shard("w", "x", None))
    assert "2" not in [kernel.name for kernel in plan.program.kernels]
    assert kinds(plan) == []
    assert md.plan(plan.program, mesh, mesh.shard("2", "x", None)).sharding("2").shape == (2, 3)


class Chain:
    """Random reshapes, with ops between them, as MLIR beside their NumPy values."""

    def __init__(self, generator):
        self.generator, self.lines = generator, []

    def add(self, text):
        self.lines.append(f"%{len(self.lines)} = {text}")
        return f"%{len(self.lines) - 1}"

    def reshaped(self, name, array):
        shape, dim = list(array.shape), int(self.generator.integers(array.ndim))
        divisors = [each for each in range(2, shape[dim]) if shape[dim] % each == 0]
        if divisors and array.ndim < 5 and (dim + 1 == array.ndim or self.generator.random() < 0.7):
            outer = int(self.generator.choice(divisors))
            new = array.reshape(*shape[:dim], outer, -1, *shape[dim + 1 :])
            op, sizes = "expand", f"output_shape {list(new.shape)}"
        elif dim + 1 < array.ndim:
            new, op, sizes = array.reshape(*shape[:dim], -1, *shape[dim + 2 :]), "collapse", ""
        else:
            return name, array
        dims = [[each] for each in range(max(array.ndim, new.ndim))]
        groups = [*dims[:dim], [dim, dim + 1], *dims[dim + 2 :]]
        return self.add(f"tensor.{op}_shape {name} {groups} {sizes} : {typed(array)} into {typed(new)}"), new

    def transposed(self, name, array):
        new = array.transpose(order := self.generator.permutation(array.ndim).tolist())
        out = f"{self.add(f'tensor.empty() : {typed(new)}')} : {typed(new)}"
        return self.add(
            f"linalg.transpose ins({name} : {typed(array)}) outs({out}) permutation = {order}"
        ), new

    def centred(self, name, array):
        if array.ndim == 1:
            return self.add(f"arith.addi {name}, {name} : {typed(array)}"), array * 2
        total = array.sum(dim := int(self.generator.integers(array.ndim)), dtype=array.dtype) + 1
        start = f"{self.add(f'arith.constant dense<1> : {typed(total)}')} : {typed(total)}"
        along = f"dimensions = [{dim}]"
        summed = self.add(
            f"linalg.reduce {{ arith.addi }} ins({name} : {typed(array)}) outs({start}) {along}"
        )
        spread = self.add(
            f"linalg.broadcast ins({summed} : {typed(total)}) outs({name} : {typed(array)}) {along}"
        )
        return self.add(f"arith.subi {name}, {spread} : {typed(array)}"), array - np.expand_dims(total, dim)

    def run(self, name, array):
        steps = [self.reshaped] * 4 + [self.transposed, self.centred]
        for at in self.generator.integers(len(steps), size=10):
            name, array = steps[at](name, array)
        return name, array


def typed(array):
    return f"tensor<{'x'.join(map(str, array.shape))}xi64>"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_random_chains_of_reshapes_match_numpy(seed):
    chain, x = Chain(np.random.default_rng(seed)), np.arange(math.prod(shape := (2, 3, 4, 6))).reshape(shape)
    names, expected = zip(*(chain.run("%x", x) for _ in range(10)), strict=True)
    types = ", ".join(map(typed, expected))
    body = "\n".join([*chain.lines, f"return {', '.join(names)} : {types}"])
    text = f"func.func @f(%x: {typed(x)}) -> ({types}) {{\n{body}\n}}"
    program, plain = md.Program.parse(text), md.Program.parse(re.sub(r"%(\d)", r"%named\1", text))
    assert len(program.kernels) < len(plain.kernels)
    check_plan(md.plan(program, fast_links(4).mesh(x=2, y=2)), lambda _: expected, [x])
