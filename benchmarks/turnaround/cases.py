"""One measurement, in a new process. It prints the time at which it has its result, which it then checks."""

import sys
import time

import numpy as np

import meshdsl as md
from benchmarks.turnaround.multigrid import solve


def first_result(function, mesh, directive, *args):
    ours, theirs = [each.copy() for each in args], [each.copy() for each in args]
    result = md.plan(md.trace(function, *args), mesh, directive).run(*ours)
    print(time.time())
    np.testing.assert_allclose(result, function(*theirs), atol=1e-6)


def multigrid(side):
    mesh, rhs = md.Topology.uniform(4).mesh(x=2, y=2), np.random.default_rng(0).random((side, side))
    first_result(solve, mesh, mesh.shard("rhs", "x", "y"), rhs)


def multigrid_plan(side):
    node = {"compute": "1 TFLOP/s", "memory": "256 GiB", "memory_bandwidth": "200 GB/s", "ranks": 32}
    cluster = md.Topology.fat_tree(16, node=node, down=[8], up=[4], bandwidth="100 Gb/s", latency="1 us")
    mesh = cluster.mesh(x=16, y=32)
    md.plan(md.trace(solve, md.spec((side, side), "float64")), mesh, mesh.shard("rhs", "x", "y"))
    print(time.time())


def stencil_steps(count):
    """The steps are written out in the source, so that there is no loop to keep."""
    step = "    {0}[1:-1, 1:-1] = ({1}[:-2, 1:-1] + {1}[2:, 1:-1] + {1}[1:-1, :-2] + {1}[1:-1, 2:]) / 4\n"
    steps = (step.format("b", "a") + step.format("a", "b")) * (count // 2)
    exec(f"def steps(a, b):\n{steps}    return a.sum()", names := {})
    mesh, grids = md.Topology.uniform(2).mesh(x=2), np.random.default_rng(0).random((2, 500, 500))
    first_result(names["steps"], mesh, mesh.shard("a", "x", None), *grids)


if __name__ == "__main__":
    globals()[sys.argv[1]](int(sys.argv[2]))
