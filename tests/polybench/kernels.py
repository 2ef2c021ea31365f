"""The 30 PolyBench kernels: their source text, and well-conditioned arguments for each.

`KERNELS[name](n, rng)` is an argument list for `source(name)`. Its sizes run from n to n + 4, and differ
from each other so that a swapped size shows. Outputs and scratch arrays start random, so that a lost
initialisation shows too. In place of n, a tuple gives each of the kernel's size arguments.
"""

import runpy
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parents[2] / "schedules" / "polybench"
STEPS = 3
ALPHA, BETA = np.float64(1.5), np.float64(1.2)


def source(name):
    return (FOLDER / f"{name}.mlir").read_text()


def _plain(sizes, scalars, shapes):
    """A kernel that takes any values. Each letter is a size, t is the steps, and each word is a shape."""

    def arguments(n, rng):
        if isinstance(n, tuple):
            size = dict(zip(sizes, n, strict=True))
        else:
            size = {letter: n + extra for extra, letter in enumerate(sizes.replace("t", ""))} | {"t": STEPS}
        arrays = [rng.uniform(-1, 1, [size[letter] for letter in shape]) for shape in shapes.split()]
        return [*(np.int32(size[letter]) for letter in sizes), *scalars, *arrays]

    return arguments


def _solver(shapes):
    """A kernel whose first array must be diagonally dominant, and so safe to factor without pivoting."""

    def arguments(n, rng):
        size, matrix, *vectors = _plain("n", [], shapes)(n, rng)
        return [size, matrix + (size + 1) * np.eye(size), *vectors]

    return arguments


def _statistics(shapes):
    def arguments(n, rng):
        columns, rows, data, *outputs = _plain("mn", [], shapes)(n, rng)
        data[:, columns // 2] *= 0.01  # Correlation treats a nearly constant column apart.
        return [columns, rows, np.float64(rows), data, *outputs]

    return arguments


def _durbin(size, rng):
    (n,) = _plain("n", [], "")(size, rng)
    # Half of an autocorrelation keeps the Toeplitz matrix's eigenvalues above one half.
    signal = rng.standard_normal(2 * n)
    r = np.array([signal[lag:] @ signal[:-lag] for lag in range(1, n + 1)]) / (2 * signal @ signal)
    return [n, r, rng.uniform(-1, 1, n)]


def _gramschmidt(n, rng):
    rows, columns, A, R, Q = _plain("mn", [], "mn nn mn")(n if isinstance(n, tuple) else (n + 1, n), rng)
    return [rows, columns, A + rows * np.eye(rows, columns), R, Q]


def _deriche(n, rng):
    w, h, *images = _plain("wh", [], "wh wh wh wh")(n, rng)
    return [w, h, np.float32(0.25), *(image.astype(np.float32) for image in images)]


def _floyd_warshall(n, rng):
    return [np.int32(n), rng.integers(1, 100, (n, n), np.int32)]


def _nussinov(n, rng):
    return [np.int32(n), rng.integers(0, 4, n, np.int8), np.zeros((n, n), np.int32)]


KERNELS = {
    "2mm": _plain("ijkl", [ALPHA, BETA], "ij ik kj jl il"),
    "3mm": _plain("ijklm", [], "ij ik kj jl jm ml il"),
    "adi": _plain("tn", [], "nn nn nn nn"),
    "atax": _plain("mn", [], "mn n n m"),
    "bicg": _plain("mn", [], "nm m n m n"),
    "cholesky": _solver("nn"),
    "correlation": _statistics("nm mm m m"),
    "covariance": _statistics("nm mm m"),
    "deriche": _deriche,
    "doitgen": _plain("rqp", [], "rqp pp p"),
    "durbin": _durbin,
    "fdtd-2d": _plain("txy", [], "xy xy xy t"),
    "floyd-warshall": _floyd_warshall,
    "gemm": _plain("ijk", [ALPHA, BETA], "ij ik kj"),
    "gemver": _plain("n", [ALPHA, BETA], "nn n n n n n n n n"),
    "gesummv": _plain("n", [ALPHA, BETA], "nn nn n n n"),
    "gramschmidt": _gramschmidt,
    "heat-3d": _plain("tn", [], "nnn nnn"),
    "jacobi-1d": _plain("tn", [], "n n"),
    "jacobi-2d": _plain("tn", [], "nn nn"),
    "lu": _solver("nn"),
    "ludcmp": _solver("nn n n n"),
    "mvt": _plain("n", [], "n n n n nn"),
    "nussinov": _nussinov,
    "seidel-2d": _plain("tn", [], "nn"),
    "symm": _plain("mn", [ALPHA, BETA], "mn mm mn"),
    "syr2k": _plain("nm", [ALPHA, BETA], "nn nm nm"),
    "syrk": _plain("nm", [ALPHA, BETA], "nn nm"),
    "trisolv": _solver("nn n n"),
    "trmm": _plain("mn", [ALPHA], "mm mn"),
}


def in_python(name):
    """The kernel as plain NumPy loops."""
    functions = runpy.run_path(str(FOLDER / "loops.py"))
    return functions[name.replace("-", "_").replace("2mm", "two_mm").replace("3mm", "three_mm")]
