"""Sums and products of millions of terms are as accurate as PyTorch's and JAX's own."""

import numpy as np
import pytest

import meshdsl as md
from tests.accuracy import assert_as_accurate
from tests.harness import TIME_LIMIT, mesh_of

jax, torch = pytest.importorskip("jax"), pytest.importorskip("torch")
MESH = mesh_of(x=2)


def sums(a):
    deviations = a - a.mean()
    return (
        a.sum(),
        (deviations * deviations).mean(),
        a.sum(0),
        a.sum(1),
        (a * a[0]).sum(0),
        a @ a[0],
        a[:, 0] @ a,
    )


@pytest.mark.parametrize("directives", [[MESH.shard("a", "x", None)], [MESH.exact_floats()]])
@pytest.mark.parametrize("framework", ["pytorch", "jax"])
def test_sums_of_tens_of_millions_of_elements(framework, directives):
    a = 1000 + np.random.default_rng(0).random((40_001, 600), np.float32)
    if framework == "jax":
        program, theirs = md.from_jax(sums, a), jax.jit(sums)(a)
    else:
        program, theirs = md.from_torch(sums, torch.from_numpy(a)), sums(torch.from_numpy(a))
    ours = md.plan(program, MESH, *directives).run(a, timeout=TIME_LIMIT)
    for number, results in enumerate(zip(ours, theirs, sums(a.astype(np.float64)), strict=True)):
        assert_as_accurate(*results, number)
