"""`np.sort` of 2²⁵ random keys, split over two ranks, beside NumPy's own on one core."""

import numpy as np

import meshdsl as md
from benchmarks import programs
from benchmarks.comparison import compare
from benchmarks.ranks import finish, join

COUNT, TURNS, BAR = 2**25, 9, 0.8


def beside_numpy(comm, dtype):
    keys = (np.random.default_rng(0).standard_normal(COUNT) * 2**28).astype(dtype)
    mesh = programs.line_of(comm.size)
    plan = md.plan(md.trace(lambda x: np.sort(x), keys), mesh, mesh.shard("x", "x"))
    with plan.compile() as exe:
        (placed,) = exe.place(keys)
        ours, peer = lambda: exe(placed), lambda: comm.rank or np.sort(keys)
        met = compare(f"sort, 2^25 {keys.dtype}", ours, "NumPy", peer, turns=TURNS, bar=BAR)
        result = ours()
        np.testing.assert_array_equal(result.local, np.array_split(np.sort(keys), comm.size)[comm.rank])
    return met


def main():
    comm = join()
    finish(*[beside_numpy(comm, dtype) for dtype in ("float64", "float32", "int64", "int32")])


if __name__ == "__main__":
    main()
