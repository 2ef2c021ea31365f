"""PageRank in plain SciPy. A few pages have most of the links, so the ranks get unequal numbers of rows."""

from pathlib import Path

import numpy as np
import scipy.sparse as sp

import meshdsl as md


def pagerank(links, damping, tolerance):
    """`links[i, j]` is the weight of the link from page `j` to page `i`."""
    pages = links.shape[0]
    outgoing = links.sum(axis=0)
    is_dangling = outgoing == 0
    share = np.where(is_dangling, 0, 1 / np.where(is_dangling, 1, outgoing))
    rank, change = np.full(pages, 1 / pages), np.inf
    while change > tolerance:
        lost = rank[is_dangling].sum()
        new = damping * (links @ (share * rank) + lost / pages) + (1 - damping) / pages
        rank, change = new, np.abs(new - rank).sum()
    return rank


pages, count, generator = 50_001, 400_000, np.random.default_rng(0)
targets, sources = (pages * generator.random(count) ** 4).astype(int), generator.integers(0, pages, count)
inputs = [sp.csr_array((np.ones(count), (targets, sources)), shape=(pages, pages)), 0.85, 1e-12]
mesh = md.Topology.load(Path(__file__).parent.parent / "topologies/laptop.yaml").mesh(rows=4)

plan = md.plan(md.trace(pagerank, *inputs), mesh, mesh.shard("links", "rows", None))
reference = pagerank
