"""Lloyd's k-means in plain NumPy. The points stay on their ranks, and only the clusters' sums travel."""

from pathlib import Path

import numpy as np

import meshdsl as md


def kmeans(points, centres, steps):
    def nearest(centres):
        distances = ((points[:, None] - centres) ** 2).sum(axis=2)
        return distances.argmin(axis=1)

    for _ in range(steps):
        labels = nearest(centres)
        counts = np.bincount(labels, minlength=len(centres))[:, None]
        sums = np.zeros(centres.shape)
        np.add.at(sums, labels, points)
        centres = np.where(counts > 0, sums / np.maximum(counts, 1), centres)
    return centres, nearest(centres)


points = md.random.normal(0, (20_001, 8)) + 3 * md.random.integers(1, 0, 2, (20_001, 8))
inputs = [points, points[:16].copy(), 10]
mesh = md.Topology.load(Path(__file__).parent.parent / "topologies/laptop.yaml").mesh(data=4)

plan = md.plan(md.trace(kmeans, *inputs), mesh, mesh.shard("points", "data", None))
reference = kmeans
