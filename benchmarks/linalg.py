"""Factorisations of a tall matrix and solves of a batch, split over two ranks, beside NumPy's on one core."""

import numpy as np

import meshdsl as md
from benchmarks import programs
from benchmarks.comparison import compare
from benchmarks.ranks import finish, join

TALL, BATCH, TURNS, BAR = (200_000, 32), (20_000, 16, 16), 7, 0.8

CASES = {
    "qr, 200,000 x 32": (TALL, lambda a: np.linalg.qr(a).Q),
    "svd, 200,000 x 32": (TALL, lambda a: np.linalg.svd(a, full_matrices=False).U),
    "lstsq, 200,000 x 32": (TALL, lambda a: np.linalg.lstsq(a[:, 1:], a[:, 0])[0]),
    "inv, 20,000 of 16 x 16": (BATCH, lambda a: np.linalg.inv(a)),
}


def beside_numpy(comm, title, shape, function):
    a, mesh = np.random.default_rng(0).standard_normal(shape), programs.line_of(comm.size)
    plan = md.plan(md.trace(function, a), mesh, mesh.shard("a", "x", *[None] * (a.ndim - 1)))
    with plan.compile() as exe:
        (placed,) = exe.place(a)
        met = compare(
            title, lambda: exe(placed), "NumPy", lambda: comm.rank or function(a), turns=TURNS, bar=BAR
        )
        if (result := exe(placed).gather()) is not None:
            np.testing.assert_allclose(result, function(a), rtol=1e-6, atol=1e-9)
    return met


def main():
    comm = join()
    finish(*[beside_numpy(comm, title, *case) for title, case in CASES.items()])


if __name__ == "__main__":
    main()
