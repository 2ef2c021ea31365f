"""JAX's look-ups and stores within a rank's own rows send nothing, and its sparse products store nothing."""

import numpy as np
import pytest

import meshdsl as md
from meshdsl.graph.ir import kernels
from tests.harness import assert_rows_stay_local, check_plan, mesh_of

jax = pytest.importorskip("jax")
jnp = jax.numpy

ROWS = jnp.arange(12)


def arrays():
    random = np.random.default_rng(0)
    columns = random.permuted(np.tile(np.arange(40, dtype=np.int32), (12, 1)), axis=1)
    return *random.random((2, 12, 40), np.float32), columns, random.integers(-40, 40, 12, np.int32)


def losses(a, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(a), labels[:, None], 1)[:, 0]


LOCAL = [
    lambda a, v, i, labels: jnp.take_along_axis(a, i + 3, 1),
    lambda a, v, i, labels: jnp.put_along_axis(a, i, v, 1, inplace=False),
    lambda a, v, i, labels: a[jnp.arange(12), labels],
    lambda a, v, i, labels: a[np.arange(12)[:, None], i],
    lambda a, v, i, labels: a.at[ROWS, labels].set(1),
    lambda a, v, i, labels: a.at[ROWS[:, None], i // 2 + 30].add(v),
    lambda a, v, i, labels: jax.vmap(lambda row, at: row[at])(a, labels),
    lambda a, v, i, labels: jax.vmap(lambda row, at, new: row.at[at].set(new))(a, i, v),
    lambda a, v, i, labels: jax.vmap(lambda row, at: row.at[at].add(2))(a, i[:, :4]),
    lambda a, v, i, labels: losses(a, labels),
    lambda a, v, i, labels: jax.grad(lambda a: losses(a, labels).mean())(a),
]


def test_rows_stay_local():
    for function in LOCAL:
        assert_rows_stay_local(md.from_jax(function, *arrays()), growth=1.6)


@pytest.mark.parametrize("dims", [("x", None), (None, "x")])
def test_results_are_jax_s(dims):
    def together(a, v, i, labels):
        return tuple(function(a, v, i, labels) for function in LOCAL)

    mesh = mesh_of(x=3)
    check_plan(
        md.plan(md.from_jax(together, *arrays()), mesh, mesh.shard("a", *dims)), jax.jit(together), arrays()
    )


def test_a_segment_sum_stores_nothing_for_each_entry():
    def product(values, rows, columns, b):
        return jax.ops.segment_sum(values[:, None] * jnp.take(b, columns, axis=0), rows, len(b))

    random, mesh = np.random.default_rng(1), mesh_of(x=3)
    keys = random.integers(-1, 17, 200, np.int32), random.integers(-16, 16, 200, np.int32)
    args = [random.random(200, np.float32), *keys, random.random((16, 20), np.float32)]
    program = md.from_jax(product, *args)
    assert [each.outputs[0].result.shape for each in kernels(program.description().graph)] == [(16, 20)] * 2
    check_plan(md.plan(program, mesh, mesh.shard("values", "x")), jax.jit(product), args)


def test_stores_to_diagonals_leave_the_blocks_where_they_are():
    def function(a):
        rows = jnp.arange(len(a))
        a = a.at[rows, rows].add(1.0).at[rows[1:], rows[:-1]].set(2.0)
        return a.at[rows, rows[::-1]].mul(3.0)

    mesh, a = mesh_of(x=2, y=2), np.random.default_rng(0).random((65, 65), np.float32)
    plan = md.plan(md.from_jax(function, a), mesh, mesh.shard("a", "x", "y", sizes={0: [20, 45]}))
    assert plan.cost.bytes_sent == 0
    check_plan(plan, jax.jit(function), [a])
