"""A randomised SVD in plain NumPy. The rows stay on their ranks, and only triangles and sketches travel."""

from pathlib import Path

import numpy as np

import meshdsl as md

RANK = 10


def randomised_svd(a, probes, steps):
    basis = np.linalg.qr(a @ probes).Q
    for _ in range(steps):
        across = np.linalg.qr(a.T @ basis).Q
        basis = np.linalg.qr(a @ across).Q
    u, values, vh = np.linalg.svd(basis.T @ a, full_matrices=False)
    return basis @ u[:, :RANK], values[:RANK], vh[:RANK]


spectrum = 0.8 ** np.arange(64)
a = (md.random.normal(0, (20_001, 64)) * spectrum) @ md.random.normal(1, (64, 200))
inputs = [a, md.random.normal(2, (200, RANK + 6)), 2]
mesh = md.Topology.load(Path(__file__).parent.parent / "topologies/laptop.yaml").mesh(data=4)

plan = md.plan(md.trace(randomised_svd, *inputs), mesh, mesh.shard("a", "data", None))
reference = randomised_svd
