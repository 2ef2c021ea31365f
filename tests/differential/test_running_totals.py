"""Scans, sets and selections of random arrays, on random meshes and cuts, against NumPy."""

import math
import os

import numpy as np
import pytest

import meshdsl as md
from tests.frontends.numpy.checking import flat, on_numpy
from tests.harness import TIME_LIMIT, fast_links

SHAPES = [(2,), (3,), (2, 2), (3, 2)]
DTYPES = ["float64", "int8", "float16", "uint32", "complex64", "float32", "bool"]


def calls(x):
    """Small whole numbers, so that nothing rounds."""
    y = np.cumsum(x, 0, x.dtype)
    z = md.loop(3, lambda _, z: np.cumsum(z[::-1] != 0, 0).astype(x.dtype), y)
    return y, z, np.unique(x[:, 0], return_counts=True), x[np.isin(y[:, 0], x[:, 1])], np.argwhere(y)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(max(int(os.environ.get("MESHDSL_CASES", "0")) // 50, 1)))
def test_random_cuts_give_numpys_results(seed):
    rng, dtype = np.random.default_rng(seed), np.dtype(DTYPES[seed % len(DTYPES)])
    shape, length = SHAPES[rng.integers(len(SHAPES))], int(rng.choice([3, 7, 90]))
    x = rng.integers(-2, 3, (length, 3)).astype(dtype)
    if dtype.kind == "f":
        x[rng.integers(length, size=2), [0, 2]] = np.nan, -np.inf
    mesh = fast_links(math.prod(shape)).mesh(**dict(zip("xy", shape, strict=False)))
    axes = [("x",), ("y", "x")][len(shape) > 1 and rng.integers(2)]
    count = math.prod(mesh.axes[each] for each in axes)
    sizes = np.diff([0, *np.sort(rng.integers(0, length + 1, count - 1)), length]).tolist()
    columns = "y" if len(shape) > len(axes) else None
    program = md.trace(calls, x)
    scans = [loop for kernel in program.kernels for loop in kernel.loops if loop.kind == "coupled"]
    options = [mesh.overlap(), mesh.save_memory(), mesh.threads(2)]
    directives = [
        mesh.shard("x", axes, columns, sizes={0: sizes}, reverse=[0] * int(rng.integers(2))),
        *(mesh.split(loop, axes) for loop in scans),
        *(each for each in options if rng.integers(2)),
    ]
    results = md.plan(program, mesh, *directives).run(x, timeout=TIME_LIMIT)
    for actual, expected in zip(results, flat(on_numpy(calls, x)), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
