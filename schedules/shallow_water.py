"""Waves in a periodic basin, in plain NumPy. The time loop exchanges nothing but halos."""

from pathlib import Path

import numpy as np

import meshdsl as md

GRAVITY, SPACING = 9.81, 10.0
mesh = md.Topology.load(Path(__file__).parent.parent / "topologies/laptop.yaml").mesh(x=2, y=2)


def shallow_water(height, dt, steps):
    """On a staggered grid: the velocities lie between the heights, and begin at rest."""
    mesh.shard(height, "x", "y")
    u, v = np.zeros(height.shape), np.zeros(height.shape)

    for _ in range(steps):
        u -= GRAVITY * dt / SPACING * (np.roll(height, -1, 0) - height)
        v -= GRAVITY * dt / SPACING * (np.roll(height, -1, 1) - height)
        south = u * (height + np.roll(height, -1, 0)) / 2
        east = v * (height + np.roll(height, -1, 1)) / 2
        height -= dt / SPACING * (south - np.roll(south, 1, 0) + east - np.roll(east, 1, 1))
    return u, v


x, y = np.ogrid[-1:1:257j, -1:1:255j]
inputs = [10 + np.exp(-50 * (x**2 + y**2)), 0.2, 200]

plan = md.plan(md.trace(shallow_water, *inputs), mesh)
reference = shallow_water
