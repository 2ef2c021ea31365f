"""Traced programs have names and lines, take shardings, and plan and lower as written MLIR does."""

import numpy as np
import pytest

import meshdsl as md
from meshdsl.lowering.stages import lower_to_loops
from tests.frontends.numpy.checking import check_traced
from tests.harness import kinds, mesh_of, sizes
from tests.lowering.test_plans import buffers, traffic

MESH = mesh_of(x=2)
X, W = np.random.default_rng(0).normal(size=(2, 8, 8)).astype(np.float32)


def mean_of_neighbours(u):
    return (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4


def onto_itself(u):
    def step(t):
        change = mean_of_neighbours(u) - u[1:-1, 1:-1]
        u[1:-1, 1:-1] += 0.5 * change

    md.loop(40, step)


def swapping(u):
    def step(t, pair):
        old, new = pair
        new[1:-1, 1:-1] = mean_of_neighbours(old)
        return new, old

    return md.loop(40, step, (u, u))[0]


def periodic(u):
    return md.loop(40, lambda t, u: (np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1)) / 3, u)


def insulated(u):
    def step(t):
        u[1:-1, 1:-1] = mean_of_neighbours(u)
        u[0], u[-1] = u[1], u[-2]

    md.loop(40, step)


@pytest.mark.slow
@pytest.mark.parametrize("function", [onto_itself, swapping, periodic, insulated])
def test_stencils_exchange_only_halos_and_copy_nothing_in_a_step(function):
    plan = md.plan(md.trace(function, md.spec((2048, 2048), float)), MESH, MESH.shard("u", "x", None))
    assert set(kinds(plan)) == {"halo"}
    assert traffic(plan)[0] == []
    assert ("steps a pass" in plan.explain()) == (function is not insulated)


def test_two_arguments_are_updated_where_they_lie():
    def jacobi(a, b):
        def step(t):
            b[1:-1, 1:-1] = mean_of_neighbours(a)
            a[1:-1, 1:-1] = mean_of_neighbours(b)

        md.loop(4, step)

    grid = md.spec((64, 64), float)
    assert traffic(md.plan(md.trace(jacobi, grid, grid), MESH, MESH.shard("a", "x", None))) == ([], [])


def network(x, w):
    hidden = x @ w
    active = np.maximum(hidden, 0)
    doubled = active * 2
    return doubled + 1


def test_variables_name_tensors_and_kernels_at_their_lines():
    program = md.trace(network, X, W)
    assert [each.name for each in program.args] == ["x", "w"]
    assert str(program.kernel("hidden").location) == f"{__file__}:{network.__code__.co_firstlineno + 1}"
    assert [loop.name for loop in program.kernel("hidden").loops] == ["d0", "d1", "d2"]


def test_a_named_temporary_is_fused_until_a_directive_is_about_it():
    assert "active" not in md.plan(md.trace(network, X, W), MESH).explain()
    directives = [MESH.shard("active", "x", None, sizes={0: [1, 7]})]
    assert sizes(check_traced(network, X, W, mesh=MESH, directives=directives), "active") == [1, 7]


def test_shardings_inside_the_function(tmp_path):
    def function(x, w):
        MESH.shard(x, "x", None, sizes={0: [3, 5]})
        hidden = MESH.shard(x @ w, md.AUTO, "x")
        rows = MESH.shard(w[2:], "x", None, sizes={0: [6, 0]})
        rows += 1
        return hidden * 2

    plan = check_traced(function, X, W, mesh=MESH)
    assert (sizes(plan, "x"), sizes(plan, "hidden", 1), sizes(plan, "rows")) == ([3, 5], [4, 4], [6, 0])
    assert [each.kind for each in plan.program.formals] == ["tensor", "memref"]
    assert not md.plan(plan.program.without_shardings(), mesh_of(y=1)).communication
    plan.save(tmp_path / "plan.json")
    assert md.Plan.load(tmp_path / "plan.json").explain() == plan.explain()


@pytest.mark.parametrize(
    "product",
    [
        lambda a, b: np.tanh(a) @ b.T,
        lambda a, b: np.einsum("ki,kj->ij", a[::-1], b),
        lambda a, b: md.scan(lambda h, w: (h @ w, None), a, np.stack([b, a]))[0],
    ],
)
def test_products_reach_the_micro_kernel(product):
    matrix = md.spec((256, 256), np.float32)
    plan = md.plan(md.trace(product, matrix, matrix), MESH, MESH.shard("a", "x", None))
    assert "vector.fma" in lower_to_loops(buffers(plan)).text
