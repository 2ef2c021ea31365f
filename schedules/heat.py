"""The heat equation in plain NumPy. The plate is updated in place, several steps for each halo exchange."""

from pathlib import Path

import numpy as np

import meshdsl as md


def heat(u, diffusion, steps):
    for _ in range(steps):
        laplacian = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
        u[1:-1, 1:-1] += diffusion * laplacian


plate = np.zeros((1025, 1023))
plate[0] = 1  # One edge is hot.
inputs = [plate, 0.2, 40]
mesh = md.Topology.load(Path(__file__).parent.parent / "topologies/laptop.yaml").mesh(x=2)

plan = md.plan(md.trace(heat, *inputs), mesh, mesh.shard("u", "x", None))
reference = heat
