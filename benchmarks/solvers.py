"""`np.linalg.solve` and `cholesky` of one matrix, beside ScaLAPACK on the best of its grids and blocks.

Both find the matrix in their own layout, and call the same OpenBLAS. ScaLAPACK overwrites the matrix, which
is restored off the clock. meshdsl's time includes its copy. It needs Debian's libscalapack-openmpi-dev.
"""

import time
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

import meshdsl as md
from benchmarks import c_peers, programs
from benchmarks.comparison import compare
from benchmarks.ranks import finish, join
from meshdsl.runtime.loader import blas
from meshdsl.spmd.phases.panels import panel_width

SIZE, TURNS, BAR = 4096, 7, 1.1
LU_BLOCKS, CHOLESKY_BLOCKS = (32, 64, 128), (64, 128, 256)


class Peer:
    """ScaLAPACK with one grid and size of block, and this rank's part of the problem."""

    def __init__(self, comm, library, a, b, grid, block):
        self.comm, self.library, self.name = comm, library, f"ScaLAPACK {grid[0]}x{grid[1]}, block {block}"
        places = divmod(comm.rank, grid[1])
        self.rows, self.columns = (
            np.flatnonzero(np.arange(SIZE) // block % count == place)
            for count, place in zip(grid, places, strict=True)
        )
        self.given = a.T[self.columns].take(self.rows, axis=1), b[self.rows]
        self.a, self.b = map(c_peers.aligned, self.given)
        self.pivots = np.zeros(SIZE + block, np.int32)
        c_peers.call(library.prepare, SIZE, *grid, block, len(self.rows))

    def reset(self):
        self.a[:], self.b[:] = self.given

    def solve(self):
        c_peers.call(self.library.solve, self.a, self.pivots, self.b)

    def cholesky(self, lower):
        c_peers.call(self.library.cholesky, self.a, lower)

    def seconds(self, call):
        self.reset()
        self.comm.Barrier()
        began = time.perf_counter()
        call(self)
        return max(self.comm.allgather(time.perf_counter() - began))


def fastest(comm, library, a, b, blocks, calls):
    """The peer, and which of the calls suits it."""
    times = {}
    for layout in product([(1, comm.size), (comm.size, 1)], blocks):
        peer = Peer(comm, library, a, b, *layout)
        times |= {(layout, call): peer.seconds(call) for call in calls}
    layout, call = min(times, key=times.get)
    return Peer(comm, library, a, b, *layout), call


def beside(peer, call, title, function, *arguments):
    """Whether the bar is met, and the result."""
    mesh = programs.line_of(peer.comm.size)
    dealt = mesh.shard("a", None, *mesh.axes, cyclic={1: panel_width(SIZE, peer.comm.size)})
    with md.plan(md.trace(function, *arguments), mesh, dealt).compile() as exe:
        placed = exe.place(*arguments)
        ours, theirs = partial(exe, *placed), partial(call, peer)
        met = compare(title, ours, peer.name, theirs, turns=TURNS, bar=BAR, reset=peer.reset)
        peer.seconds(call)
        return met, ours().gather()


def solving(comm, library, a, b):
    peer, call = fastest(comm, library, a, b, LU_BLOCKS, [Peer.solve])
    met, x = beside(peer, call, f"solve, {SIZE}^2 f64", lambda a, b: np.linalg.solve(a, b), a, b)
    if comm.rank == 0:  # Only the grid's first column has ScaLAPACK's solution.
        np.testing.assert_allclose(a @ x, b, rtol=0, atol=1e-8)
        np.testing.assert_allclose(peer.b, x[peer.rows], rtol=0, atol=1e-8 * abs(x).max())
    return met


def factorising(comm, library, a, b):
    peer, call = fastest(
        comm, library, a, b, CHOLESKY_BLOCKS, [partial(Peer.cholesky, lower=each) for each in (0, 1)]
    )
    for upper in (False, True):
        title = f"cholesky, {'upper' if upper else 'lower'}"
        met, factor = beside(peer, call, title, lambda a, upper=upper: np.linalg.cholesky(a, upper=upper), a)
        if comm.rank == 0:
            lower = factor.T if upper else factor
            np.testing.assert_allclose(lower @ (lower.T @ b), a @ b, rtol=0, atol=1e-8)
            theirs, rows = np.ix_(peer.rows, peer.columns), peer.rows[:, None]
            expected = (lower if call.keywords["lower"] else lower.T)[theirs]
            is_factor = rows >= peer.columns if call.keywords["lower"] else rows <= peer.columns
            assert abs(peer.a.T * is_factor - expected).max() < 1e-10
        yield met


def main():
    comm, random = join(), np.random.default_rng(0)
    blas()
    library = c_peers.load(Path(__file__).with_name("scalapack.c"), ["scalapack-openmpi"])
    a, b = random.standard_normal((SIZE, SIZE)), random.standard_normal(SIZE)
    definite = a + a.T + 4 * SIZE**0.5 * np.eye(SIZE)
    finish(solving(comm, library, a, b), *factorising(comm, library, definite, b))


if __name__ == "__main__":
    main()
