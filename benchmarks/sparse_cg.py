"""Conjugate gradients on HPCG's 27-point matrix, traced from SciPy, beside C + MPI with a halo exchange."""

import sys
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import meshdsl as md
from benchmarks import c_peers, programs
from benchmarks.comparison import compare
from benchmarks.ranks import finish, join

SIDE, STEPS, TURNS, BAR = 96, 25, 9, 1.1


def stencil_matrix(side):
    line = sp.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(side, side))
    cube = sp.kron(sp.kron(line, line, format="csr"), line, format="csr")
    return (27 * sp.eye_array(side**3, format="csr") - cube).tocsr()


def conjugate_gradients(A, b):
    x, r, p = np.zeros_like(b), b.copy(), b.copy()
    rr = r @ r
    for _ in range(STEPS):
        q = A @ p
        alpha = rr / (p @ q)
        x += alpha * p
        r -= alpha * q
        rr, before = r @ r, rr
        p = r + rr / before * p
    return x


def in_c(A, b, own):
    """A call that solves for some rows, and the array in which it leaves them."""
    rows = A[own]
    first, stop = rows.indices.min(), rows.indices.max() + 1
    sizes = STEPS, rows.shape[0], own.start - first, stop - own.stop
    pattern = [each.astype(np.int32) for each in (rows.indptr, rows.indices - first)]
    vectors = [np.zeros(size) for size in (*[rows.shape[0]] * 3, stop - first)]
    arrays = [c_peers.aligned(each) for each in (*pattern, rows.data, b[own], *vectors)]
    solve = c_peers.load(Path(__file__).with_suffix(".c")).solve
    return lambda: c_peers.call(solve, *sizes, *arrays), arrays[4]


def main(side=SIDE):
    comm, A, b = join(), stencil_matrix(side), np.random.default_rng(0).standard_normal(side**3)
    mesh = programs.line_of(comm.size)
    plan = md.plan(md.trace(conjugate_gradients, A, b), mesh, mesh.shard("A", "x", None))
    own = slice(*(side * rank // comm.size * side**2 for rank in (comm.rank, comm.rank + 1)))
    theirs, solution = in_c(A, b, own)
    with plan.compile() as exe:
        placed = exe.place(A, b)
        title = f"sparse CG, {side}^3 rows"
        met = compare(title, lambda: exe(*placed), "C + MPI", theirs, turns=TURNS, bar=BAR)
        np.testing.assert_allclose(exe(*placed).gather()[own], solution, rtol=1e-6, atol=1e-9)
    finish(met)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
