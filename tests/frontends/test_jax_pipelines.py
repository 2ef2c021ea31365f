"""Pipelined training steps give JAX's gradients."""

import numpy as np
import pytest

import meshdsl as md
from tests.harness import TIME_LIMIT, fast_links, mesh_of

jax = pytest.importorskip("jax")
jnp = jax.numpy

pytestmark = pytest.mark.slow


def random(*shapes):
    generator = np.random.default_rng(0)
    return [generator.standard_normal(shape, np.float32) / 3 for shape in shapes]


def check(function, arguments, mesh, *directives):
    plan = md.plan(md.from_jax(function, *arguments), mesh, *directives)
    ours, theirs = plan.run(*arguments, timeout=TIME_LIMIT), jax.jit(function)(*arguments)
    for actual, expected in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)
    return plan


def test_two_stages_of_a_scan_with_eight_microbatches():
    def loss(ws, bs, x, target):
        y, _ = jax.lax.scan(lambda h, layer: (jnp.tanh(h @ layer[0] + layer[1]), None), x, (ws, bs))
        return ((y - target) ** 2).mean()

    def step(ws, bs, x, target):
        return jax.value_and_grad(loss, (0, 1))(ws, bs, x, target)

    mesh, arguments = mesh_of(pp=2), random((2, 8, 8), (2, 8), (19, 8), (19, 8))
    plan = check(step, arguments, mesh, mesh.pipeline("pp", microbatches=8))
    assert [str(plan.sharding(each)) for each in plan.program.results] == ["[]", "[2@pp, 8, 8]", "[2@pp, 8]"]
    assert plan.cost.bytes_sent == 4 * (2 * 19 * 8 + 1)


def test_tied_embeddings_and_a_clipped_update_with_tensor_parallelism():
    def loss(params, tokens):
        h = params["words"][tokens]
        for up, down in params["blocks"]:
            h = h + jax.nn.relu(h @ up) @ down
        chances = jax.nn.log_softmax(h @ params["words"].T)
        return -(chances * jax.nn.one_hot(tokens, 5)).sum(-1).mean()

    def step(params, tokens):
        gradients = jax.grad(loss)(params, tokens)
        norm = jnp.sqrt(sum((each**2).sum() for each in jax.tree.leaves(gradients)))
        return jax.tree.map(lambda old, gradient: old - gradient / norm, params, gradients)

    words, *weights = random((5, 4), *[(4, 6), (6, 4)] * 2)
    params = {"words": words, "blocks": [weights[:2], weights[2:]]}
    tokens = np.arange(12, dtype=np.int32).reshape(4, 3) % 5
    mesh = fast_links(4).mesh(pp=2, model=2)
    columns = [mesh.shard(f"params.blocks.{at}.0", None, "model") for at in range(2)]
    pipeline = mesh.pipeline("pp", microbatches=2, starts=["params.blocks.1.0"])
    plan = check(step, [params, tokens], mesh, pipeline, *columns)
    assert [plan.sharding(f"params.blocks.{at}.0").ranks for at in range(2)] == [(0, 1), (2, 3)]
    assert plan.sharding("params.words").ranks is None
