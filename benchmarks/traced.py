"""Jacobi's stencil and a perceptron in traced NumPy, beside the same programs in MLIR."""

import numpy as np

import meshdsl as md
from benchmarks import programs
from benchmarks.comparison import compare
from benchmarks.ranks import ROOT, finish, join

SIDE, SWEEPS, TURNS, BAR = 2048, 40, 15, 1.1


def jacobi(steps, n, A, B):
    def mean(u):
        return 0.2 * (u[1:-1, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] + u[2:, 1:-1] + u[:-2, 1:-1])

    def step(t):
        B[1:-1, 1:-1] = mean(A)
        A[1:-1, 1:-1] = mean(B)

    md.loop(steps, step)


def mlp(x, w1, w2):
    return np.maximum(x @ w1, 0) @ w2


def beside_mlir(title, function, written, args, mesh, *directives):
    plans = [
        md.plan(program, mesh, *directives)
        for program in (md.trace(function, *args), written.specialize(*args))
    ]
    with plans[0].compile() as ours, plans[1].compile() as theirs:
        placed, other = ours.place(*args), theirs.place(*args)
        met = compare(title, lambda: ours(*placed), "MLIR", lambda: theirs(*other), turns=TURNS, bar=BAR)
        results = [
            given[2] if (result := exe(*given)) is None else result
            for exe, given in ((ours, placed), (theirs, other))
        ]
        np.testing.assert_allclose(results[0].gather(), results[1].gather(), rtol=1e-4)
    return met


def main():
    mesh, generator = programs.line_of(join().size), np.random.default_rng(0)
    grid = generator.random((SIDE, SIDE))
    layers = [generator.random(shape, np.float32) for shape in [(512, 1024), (1024, 4096), (4096, 1024)]]
    stencil, network = (
        md.Program.load(ROOT / "schedules" / name) for name in ("polybench/jacobi-2d.mlir", "mlp.mlir")
    )
    rows = [mesh.shard(name, "x", None) for name in ("A", "B", "x")]
    finish(
        beside_mlir("traced jacobi", jacobi, stencil, (SWEEPS // 2, SIDE, grid, grid), mesh, *rows[:2]),
        beside_mlir("traced mlp", mlp, network, layers, mesh, rows[2]),
    )


if __name__ == "__main__":
    main()
