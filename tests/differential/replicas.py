"""What four launched ranks run: random programs on numbers that round. The arguments bound the seeds."""

import random
import sys

import numpy as np

import meshdsl as md
from meshdsl.collectives.algorithms.registry import ALGORITHMS
from meshdsl.runtime.mpi.world import world
from meshdsl.support.element_types import DTYPES
from tests.differential.cases import Case
from tests.harness import mesh_of
from tests.programs.refusals import Refusals

SUMS = """func.func @f(%x: tensor<4x{n}xf32>, %start: tensor<{n}xf32>) -> tensor<{n}xf32> {{
  %y = linalg.reduce {{arith.addf}} ins(%x : tensor<4x{n}xf32>) outs(%start : tensor<{n}xf32>)
      dimensions = [0]
  return %y : tensor<{n}xf32>
}}"""


def replicas_compared(plan, seed):
    generator = np.random.default_rng(seed)
    args = [generator.standard_normal(each.shape).astype(DTYPES[each.element]) for each in plan.program.args]
    with plan.compile() as exe:
        runs = []
        for _ in range(2):
            placed = exe.place(*args)
            written = [*exe.results(placed), *(each for each in placed if each.buffer.role == "mutable")]
            runs.append(
                [(each.box, each.local.tobytes()) for each in written if each.local.size and each.shape]
            )
    assert runs[0] == runs[1], f"two runs differ for seed {seed}"
    compared = 0
    for at, array in enumerate(written):
        held = world().allgather((array.box, array.local.tobytes()) if array.local.size else None)
        held = list(filter(None, held))
        assert len(set(held)) == len(dict(held)), f"the replicas of result {at} differ for seed {seed}"
        compared += len(held) - len(dict(held))
    return compared


def main(first, end):
    mesh, compared, refusals = mesh_of(x=4), 0, Refusals()
    for algorithm in random.Random(end).sample(list(ALGORITHMS), 4):
        directives = mesh.shard("x", "x", None), mesh.distribute("y", "x", None), mesh.shard("y", None)
        plan = md.plan(md.Program.parse(SUMS.format(n=20_011)), mesh, *directives, mesh.force(algorithm))
        assert replicas_compared(plan, 0) == 3
    for seed in range(first, end):
        rng = random.Random(seed)
        choices = (
            ["tensors", "tensors", "nests", "products"],
            ["f32", "f64"],
            [(4,), (2, 2)],
            ["host", "racks"],
        )
        case = Case(*map(rng.choice, choices), rng.choice([None, *ALGORITHMS]), False, seed)
        compared += replicas_compared(case.plan(refusals), seed)
    assert compared
    refusals.check()
    print("agreed", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
