"""Random programs against NumPy: fusion and the reuse of buffers must never change a number."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pytest

from meshdsl.mlir.tools import run_tool
from meshdsl.runtime.run import run
from tests.runtime.jobs import TIME_LIMIT, generic, local_job

SQUARE, WINDOW = "8x8xi64", "6x6xi64"
TENSOR = f"tensor<{SQUARE}>"


class Writer:
    """Each method takes the names in scope, and gives IR, the names it defines and a NumPy equivalent."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = (f"%t{number}" for number in itertools.count())

    def pick(self, scope, count):
        """Recent values are likelier, so that chains form."""
        return self.random.choices(scope, [1.6**age for age in range(len(scope))], k=count)

    def block(self, scope, length, depth):
        kinds = [self.elementwise] * 4 + [self.stencil, self.product] + [self.loop, self.branch] * (depth > 0)
        code, steps, scope = "", [], list(scope)
        for _ in range(length):
            text, defined, step = self.random.choice(kinds)(scope, depth)
            code, scope = code + text, scope + defined
            steps.append((defined, step))

        def evaluate(values):
            for defined, step in steps:
                values = values | dict(zip(defined, step(values), strict=True))
            return values

        return code, scope, evaluate

    def elementwise(self, scope, depth):
        (a, b, out), name = self.pick(scope, 3), next(self.names)
        out = self.random.choice([out, "%empty"])
        flip, reads = self.random.random() < 0.3, out != "%empty" and self.random.random() < 0.5
        body = f"""%p = arith.muli %a, %three : i64
          %q = arith.subi %p, %b : i64
          %r = arith.addi %q, {"%o" if reads else "%three"} : i64"""
        maps = "ji,ij->ij" if flip else None
        code = generic(name, [f"{a} : {SQUARE}", f"{b} : {SQUARE}"], f"{out} : {SQUARE}", body, maps=maps)
        return code, [name], lambda v: [3 * (v[a].T if flip else v[a]) - v[b] + (v[out] if reads else 3)]

    def stencil(self, scope, depth):
        tensors, (name, *windows, total) = self.pick(scope, 3), itertools.islice(self.names, 5)
        corners = [[self.random.randrange(3) for _ in "ij"] for _ in tensors]
        code = "".join(
            f"{window} = tensor.extract_slice {tensor}{corner} [6, 6] [1, 1] : {TENSOR} to tensor<{WINDOW}>\n"
            for window, tensor, corner in zip(windows, tensors, corners, strict=True)
        )
        *inputs, out = (
            f"{each} : {WINDOW}" for each in [*windows[:2], self.random.choice([windows[2], "%small"])]
        )
        code += generic(total, inputs, out, "%r = arith.subi %a, %b : i64")
        code += f"{name} = tensor.insert_slice {total} into {tensors[2]}{corners[2]} [6, 6] [1, 1]"

        def step(values):
            result = values[tensors[2]].copy()
            arrays = [values[tensors[0]], values[tensors[1]], result]
            a, b, target = (each[i : i + 6, j : j + 6] for each, (i, j) in zip(arrays, corners, strict=True))
            target[...] = a - b
            return [result]

        return f"{code} : tensor<{WINDOW}> into {TENSOR}\n", [name], step

    def product(self, scope, depth):
        (a, b, out), name = self.pick(scope, 3), next(self.names)
        out = self.random.choice([out, "%threes"])
        code = (
            f"{name} = linalg.matmul ins({a}, {b} : {TENSOR}, {TENSOR}) outs({out} : {TENSOR}) -> {TENSOR}\n"
        )
        return code, [name], lambda v: [v[a] @ v[b] + v[out]]

    def loop(self, scope, depth):
        count, trips = self.random.randint(1, 3), self.random.randint(0, 5)
        initial = self.pick(scope, count)
        bound, counter, *names = itertools.islice(self.names, 2 + 2 * count)
        results, carried = names[:count], names[count:]
        body, inner, evaluate = self.block(scope + carried, self.random.randint(1, 3), depth - 1)
        yielded, types = self.pick(inner, count), ", ".join([TENSOR] * count)
        results_list, yields = ", ".join(results), ", ".join(yielded)
        starts = ", ".join(map(" = ".join, zip(carried, initial, strict=True)))
        typed = ", ".join(f"{name}: {TENSOR}" for name in carried)
        as_for = f"""{results_list} = scf.for {counter} = %c0 to {bound} step %c1
              iter_args({starts}) -> ({types}) {{
            {body} scf.yield {yields} : {types}
          }}"""
        as_while = f"""{counter}_end, {results_list} = scf.while ({counter} = %c0, {starts})
              : (index, {types}) -> (index, {types}) {{
            {counter}_more = arith.cmpi slt, {counter}, {bound} : index
            scf.condition({counter}_more) {counter}, {", ".join(carried)} : index, {types}
          }} do {{
          ^bb0({counter}: index, {typed}):
            {counter}_next = arith.addi {counter}, %c1 : index
            {body} scf.yield {counter}_next, {yields} : index, {types}
          }}"""
        code = f"{bound} = arith.constant {trips} : index\n{self.random.choice([as_for, as_for, as_while])}\n"

        def step(values):
            state = [values[name] for name in initial]
            for _ in range(trips):
                after = evaluate(values | dict(zip(carried, state, strict=True)))
                state = [after[name] for name in yielded]
            return state

        return code, results, step

    def branch(self, scope, depth):
        [probe], (name, element, small) = self.pick(scope, 1), itertools.islice(self.names, 3)
        arms = [self.block(scope, self.random.randint(0, 2), depth - 1) for _ in range(2)]
        yielded = [self.pick(inner, 1)[0] for _, inner, _ in arms]
        bodies = [f"{arm[0]} scf.yield {each} : {TENSOR}" for arm, each in zip(arms, yielded, strict=True)]
        code = f"""{element} = tensor.extract {probe}[%c1, %c2] : {TENSOR}
          {small} = arith.cmpi slt, {element}, %three : i64
          {name} = scf.if {small} -> {TENSOR} {{ {bodies[0]} }} else {{ {bodies[1]} }}\n"""

        def step(values):
            taken = int(values[probe][1, 2] >= 3)
            return [arms[taken][2](values)[yielded[taken]]]

        return code, [name], step


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_random_program(seed):
    writer = Writer(seed)
    body, scope, evaluate = writer.block(["%x", "%u", "%v"], 8, depth=2)
    ends = dict(zip("uvy", writer.pick(scope, 3), strict=True))
    code = f"""
      %three = arith.constant 3 : i64
      %empty = tensor.empty() : {TENSOR}
      %small = tensor.empty() : tensor<{WINDOW}>
      %threes = linalg.fill ins(%three : i64) outs(%empty : {TENSOR}) -> {TENSOR}
      {body}
    """ + "".join(f"%{name}_end = tensor.cast {end} : {TENSOR} to {TENSOR}\n" for name, end in ends.items())
    job = local_job(code, inputs={"x": SQUARE}, mutable={"u": SQUARE, "v": SQUARE}, results={"y": SQUARE})
    job = replace(job, spmd=run_tool("mlir-opt", ["--canonicalize", "--cse"], job.spmd_ir))

    x, u, v = np.random.default_rng(seed).integers(-9, 10, (3, 8, 8))
    expected = evaluate({"%x": x, "%u": u.copy(), "%v": v.copy(), "%threes": 3})
    y = run(job, [x, u, v], timeout=TIME_LIMIT)
    np.testing.assert_array_equal([u, v, y], [expected[end] for end in ends.values()])
