"""Seeded random nests with carried dependences give the sequential program's bits, however they are cut.

MESHDSL_SEEDS=100:900 tries other seeds.
"""

import os
import random

import numpy as np
import pytest

import meshdsl as md
from tests.harness import check_plan, fast_links
from tests.sequential import run_sequential

SEEDS = range(*map(int, os.environ.get("MESHDSL_SEEDS", "0:2").split(":")))
N, MARGIN, NESTS = 26, 2, 8
MATRIX, SCALAR = f"memref<{N}x{N}xf64>", "memref<f64>"


class Nest:
    """Most of its reads suit a wavefront, and some don't. It writes `%A`, and maybe `%B` and `%S`."""

    def __init__(self, number, rng):
        self.rng, self.lines, self.count = rng, [], 0
        self.a, self.b, self.c, self.s = (f"%{letter}{number}" for letter in "ABCS")
        self.written = [self.a, self.b][: rng.choice([1, 1, 2])]
        self.flips, self.is_transposed = [rng.random() < 0.25 for _ in "ij"], rng.random() < 0.2
        self.lines.append(f"affine.for %i = {MARGIN} to {N - MARGIN} {{")
        if rng.random() < 0.25:
            self.update("%i", str(MARGIN - 1))
        first, row, end = str(MARGIN), "affine_map<(i) -> (i)>(%i)", str(N - MARGIN)
        shapes = [[(first, end)]] * 3 + [[(first, row)], [(row, end)], [(first, row), (row, end)]]
        for lower, upper in (shape := rng.choice(shapes)):
            self.lines.append(f"affine.for %j = {lower} to {upper} {{")
            self.cell()
            self.lines.append("}")
        if shape == [(first, row)] and rng.random() < 0.7:
            self.update("%i", "%i")
        self.lines.append("}")

    def cell(self):
        rng = self.rng
        if has_sum := rng.random() < 0.4:
            upper = rng.choice(
                ["affine_map<(i, j) -> (i)>", "affine_map<(i, j) -> (j)>", "min affine_map<(i, j) -> (i, j)>"]
            )
            self.lines.append(f"affine.for %k = 0 to {upper}(%i, %j) {{")
            left = self.load(rng.choice([self.a, self.c]), "%i", "%k")
            right = self.load(
                rng.choice([self.a, self.a, self.c]), *rng.choice([("%k", "%j"), ("%k", "%j"), ("%j", "%k")])
            )
            total = self.op("subf", self.load(self.a, "%i", "%j"), self.op("mulf", left, right))
            self.lines += [f"affine.store {total}, {self.element(self.a, '%i', '%j')}", "}"]
        value = self.update("%i", "%j", reads=rng.randint(0, 1) if has_sum else rng.randint(2, 4))
        if rng.random() < 0.2:
            largest = self.op("maximumf", self.new(f"affine.load {self.s}[] : {SCALAR}"), value)
            self.lines.append(f"affine.store {largest}, {self.s}[] : {SCALAR}")

    def update(self, row, column, reads=2):
        rng, reach = self.rng, 1 if column.isdigit() else MARGIN
        for array in self.written:
            value = self.op(
                "addf",
                self.load(array, row, column),
                self.load(self.c, f"{row} + {rng.randint(0, 1)}", column),
            )
            for _ in range(reads):
                at = (f"{each} + {rng.choice([-reach, -1, -1, 0, 0, 1, reach])}" for each in (row, column))
                value = self.op(
                    "addf", self.op("mulf", value, "%half"), self.load(rng.choice(self.written), *at)
                )
            value = self.op("mulf", value, "%half")
            self.lines.append(f"affine.store {value}, {self.element(array, row, column)}")
        return value

    def element(self, array, *indices):
        flipped = [
            f"{N - 1} - ({each})" if flip else each for each, flip in zip(indices, self.flips, strict=True)
        ]
        return f"{array}[{', '.join(flipped[:: -1 if self.is_transposed else 1])}] : {MATRIX}"

    def load(self, array, *indices):
        return self.new(f"affine.load {self.element(array, *indices)}")

    def op(self, name, *operands):
        return self.new(f"arith.{name} {', '.join(operands)} : f64")

    def new(self, text):
        self.count += 1
        self.lines.append(f"%v{self.count} = {text}")
        return f"%v{self.count}"


def random_program(rng):
    nests = [Nest(number, rng) for number in range(NESTS)]
    formals = (f"{x.a}: {MATRIX}, {x.b}: {MATRIX}, {x.c}: {MATRIX}, {x.s}: {SCALAR}" for x in nests)
    body = "\n".join(line for nest in nests for line in nest.lines)
    return f"func.func @f({', '.join(formals)}) {{\n%half = arith.constant 0.5 : f64\n{body}\nreturn\n}}"


def random_cut(kernel, label, mesh, rng):
    """Other kernels run whole, since a split sum would change their bits."""
    if not any(each.kind == "coupled" for each in kernel.loops):
        return mesh.distribute(label, *[None] * len(kernel.loops))
    loops = [{"coupled": "x", "parallel": rng.choice(["y", None])}.get(each.kind) for each in kernel.loops]
    row, tile = loops.index("x"), rng.choice([1, 2, 5, 9, 40])
    if "y" not in loops and rng.random() < 0.5:
        return mesh.distribute(label, *loops, cyclic={row: rng.choice([1, 2, 3, 7])}, tile=tile)
    points = sorted(rng.randint(0, N) for _ in range(mesh.axes["x"] - 1))
    return mesh.distribute(label, *loops, points={row: points}, reverse=[row] * rng.randint(0, 1), tile=tile)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_random_nests(seed):
    rng = random.Random(seed)
    program = md.Program.parse(text := random_program(rng))
    x, y = rng.choice([(2, 1), (3, 1), (5, 1), (2, 2), (3, 2)])
    mesh = fast_links(x * y).mesh(x=x, y=y)
    cuts = [
        random_cut(kernel, f"{name}/{number}", mesh, rng)
        for name in dict.fromkeys(each.name for each in program.kernels)
        for number, kernel in enumerate(each for each in program.kernels if each.name == name)
    ]
    plan = md.plan(program, mesh, mesh.exact_floats(), *cuts)
    args = [
        np.random.default_rng([seed, at]).uniform(-0.2, 0.2, each.shape)
        for at, each in enumerate(program.args)
    ]
    check_plan(plan, lambda *given: run_sequential(text, *given), args, tolerance=0)
    assert any(each.tile for each in cuts)
