"""`program.transform` on JAX programs."""

import numpy as np
import pytest

import meshdsl as md
from tests.frontends.transform_scripts import FUSE, match, script
from tests.harness import assert_same, fast_links

jnp = pytest.importorskip("jax.numpy")

MESH = fast_links(2).mesh(x=2)


def test_a_fused_jax_program_takes_its_trees():
    def layer(params, x):
        h = x @ params["w"]
        y = jnp.tanh(h) + params["b"]
        return y

    random = np.random.default_rng(0).standard_normal
    args = {"w": random((20, 16), np.float32), "b": random(16, np.float32)}, random((24, 20), np.float32)
    plain = md.from_jax(layer, *args)
    program = plain.transform(script(match("y"), FUSE))
    assert [(each.name, each.location) for each in program.kernels] == [("y", plain.kernel("y").location)]
    assert_same(md.plan(program, MESH, MESH.shard("params.w", None, "x")).run(*args), layer(*args))
