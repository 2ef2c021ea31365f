"""Conjugate gradients on a CSR matrix in plain SciPy. Each rank keeps its rows, and fetches a halo of `p`."""

from pathlib import Path

import numpy as np
import scipy.sparse as sp

import meshdsl as md


def stencil_matrix(side):
    """The 27-point operator of HPCG, on a cube."""
    line = sp.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(side, side))
    cube = sp.kron(sp.kron(line, line, format="csr"), line, format="csr")
    return (27 * sp.eye_array(side**3, format="csr") - cube).tocsr()


def conjugate_gradients(A, b, tolerance):
    x, r, p = np.zeros_like(b), b.copy(), b.copy()
    rr = r @ r
    while rr > tolerance**2:
        q = A @ p
        alpha = rr / (p @ q)
        x += alpha * p
        r -= alpha * q
        rr, before = r @ r, rr
        p = r + rr / before * p
    return x


A = stencil_matrix(31)
inputs = [A, md.random.normal(0, A.shape[:1]), 1e-10]
mesh = md.Topology.load(Path(__file__).parent.parent / "topologies/laptop.yaml").mesh(rows=4)

plan = md.plan(md.trace(conjugate_gradients, *inputs), mesh, mesh.shard("A", "rows", None))
reference = conjugate_gradients
