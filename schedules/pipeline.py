"""A training step of a residual network in two stages, through which its batch flows in four microbatches."""

from pathlib import Path

import numpy as np

import meshdsl as md

RATE = 0.01


def step(x, target, up, down):
    """The weights are stacked, and are updated in place."""
    blocks = len(up)
    inputs, hidden = np.zeros((blocks, *x.shape), x.dtype), np.zeros((blocks, len(x), up.shape[2]), x.dtype)
    for i in range(blocks):
        active = np.maximum(x @ up[i], 0)
        inputs[i], hidden[i] = x, active
        x = x + active @ down[i]
    error = x - target
    back = error / len(x)
    for i in reversed(range(blocks)):
        inner = (back @ down[i].T) * (hidden[i] > 0)
        up_gradient, down_gradient = inputs[i].T @ inner, hidden[i].T @ back
        back = back + inner @ up[i].T
        up[i] -= RATE * up_gradient
        down[i] -= RATE * down_gradient
    return np.sum(error * error) / (2 * len(x))


def arguments(batch, width, hidden, blocks):
    random = np.random.default_rng(0)
    x, target = random.standard_normal((2, batch, width), np.float32)
    up, down = (random.standard_normal((blocks, *x), np.float32) for x in [(width, hidden), (hidden, width)])
    return [x, target, up / width**0.5, down / (blocks * hidden) ** 0.5]


inputs = arguments(batch=62, width=16, hidden=48, blocks=2)
mesh = md.Topology.load(Path(__file__).parent.parent / "topologies/laptop.yaml").mesh(pp=2)

plan = md.plan(md.trace(step, *inputs), mesh, mesh.pipeline("pp", microbatches=4))
reference = step
