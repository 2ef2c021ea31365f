"""The same in NumPy, under `md.jit`."""

import sys
import time

import numpy as np

import meshdsl as md

md.start_ranks(2)
mesh = md.Topology.uniform(2).mesh(x=2)


def mean(u):
    return 0.2 * (u[1:-1, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] + u[2:, 1:-1] + u[:-2, 1:-1])


@md.jit(mesh, mesh.shard("a", "x", None), mesh.shard("b", "x", None))
def jacobi(a, b, steps):
    for _ in range(steps):
        b[1:-1, 1:-1] = mean(a)
        a[1:-1, 1:-1] = mean(b)


grid = np.load(sys.argv[1])
jacobi(grid, grid.copy(), int(sys.argv[2]))
np.savez(sys.argv[3], finished=time.time(), grid=grid)
