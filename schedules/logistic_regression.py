"""Logistic regression in plain NumPy, by gradient descent until the gradient is small."""

from pathlib import Path

import numpy as np

import meshdsl as md

RATE, DECAY = 1.0, 0.01


def train(x, labels, tolerance):
    weights = np.zeros(x.shape[1])
    while True:
        chances = 1 / (1 + np.exp(-(x @ weights)))
        gradient = x.T @ (chances - labels) / len(x) + DECAY * weights
        weights -= RATE * gradient
        if np.linalg.norm(gradient) <= tolerance:
            break
    return weights, np.mean((x @ weights > 0) == labels)


x = md.random.normal(0, (20_001, 32))
inputs = [x, x @ md.random.normal(1, 32) + md.random.normal(2, len(x)) > 0, 1e-3]
mesh = md.Topology.load(Path(__file__).parent.parent / "topologies/laptop.yaml").mesh(data=4)

plan = md.plan(md.trace(train, *inputs), mesh, mesh.shard("x", "data", None))
reference = train
