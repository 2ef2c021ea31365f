"""Cyclic plans on real ranks, against NumPy and the sequential program."""

import numpy as np
import pytest

import meshdsl as md
from tests.cyclic import programs
from tests.frontends.numpy.checking import check_traced
from tests.harness import TIME_LIMIT, check, fast_links
from tests.programs.test_tuning import has_product
from tests.runtime.launching import launch


def numbers(*shape):
    return np.random.default_rng(0).integers(-9, 10, shape).astype(np.float64)


def of_every_kind(A, v):
    A[2:, 1:] += np.arange(A.shape[1] - 1) * v[2:, None]
    A[3] = 7
    return {
        "elementwise": A * v[:, None] + np.arange(len(A))[:, None],
        "products": (A @ A.T, v @ A),
        "reductions": (A.sum(axis=0), A.max(axis=1), A.argmax(axis=0), A.argmin(axis=1)),
        "ordered": (np.cumsum(A, axis=0), np.sort(v), v[::-1], A.reshape(-1)),
        "neighbours": (A[1:] - A[:-1], np.roll(A, 2, axis=0), np.pad(v, 2), A[::2, 1::3], np.diag(A)),
        "selected": v[v > 0],
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("axes", "dims", "cyclic"),
    [({"x": 3}, ("x", None), {0: 2}), ({"x": 2, "y": 2}, ("x", "y"), {0: 1, 1: 8})],
)
def test_kernels_of_every_kind(axes, dims, cyclic):
    """In the second, two of the ranks have no columns."""
    mesh = fast_links(np.prod([*axes.values()])).mesh(**axes)
    shards = mesh.shard("A", *dims, cyclic=cyclic), mesh.shard("v", "x", cyclic={0: 3})
    check_traced(of_every_kind, numbers(13, 7), numbers(13), mesh=mesh, directives=shards)


@pytest.mark.slow
def test_pivoted_lu_is_dealt_by_the_planner():
    matrix = np.random.default_rng(0).standard_normal((23, 23))
    plan = check_traced(programs.pivoted_lu, matrix, np.zeros(23, np.int64))
    assert "cyclic" in plan.explain() and not plan.sharding("A").cyclic


@pytest.mark.slow
def test_factorisations_and_solves_in_two_dimensions():
    def everything(A, B, x):
        programs.lu(A)
        programs.solves(A, x)
        programs.cholesky(B)

    mesh, matrix = fast_links(4).mesh(x=2, y=2), programs.positive_definite(21)
    shards = [mesh.shard(name, "x", "y", cyclic={0: 2, 1: 4}) for name in "AB"]
    check_traced(everything, matrix, matrix.copy(), numbers(21), mesh=mesh, directives=shards)


@pytest.mark.slow
def test_a_triangular_update_in_mlir():
    text, mesh = programs.lower_cholesky(19), fast_links(4).mesh(x=2, y=2)
    plan = check(text, mesh, args=[programs.positive_definite(19)], tolerance=1e-12)
    assert "cyclic" in plan.explain()


@pytest.mark.slow
def test_a_blocked_update_reaches_the_microkernel():
    def factor(A):
        programs.blocked_lu(A, 8)

    mesh = fast_links(3).mesh(x=3)
    shard = mesh.shard("A", None, "x", cyclic={1: 4})
    plan = check_traced(factor, programs.positive_definite(43), mesh=mesh, directives=[shard])
    assert has_product(plan, "factor")
    assert max(each.nbytes for each in plan.communication) < 43 * 43 * 8


def test_arrays_stay_on_local_ranks_and_are_printed(tmp_path, capsys):
    def count(x):
        for _ in range(2):
            x += 1
            print(x)
        return x * 2

    mesh, x = fast_links(3).mesh(x=3), np.arange(11)
    plan = md.plan(md.trace(count, x), mesh, mesh.shard("x", "x", cyclic={0: 2}))
    (placed,) = plan.place(x)
    doubled = plan.run(placed, timeout=TIME_LIMIT)
    assert capsys.readouterr().out == f"{x + 1}\n{x + 2}\n"
    doubled.save(tmp_path / "doubled.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "doubled.npy"), 2 * placed.gather())
    np.testing.assert_array_equal(placed.gather(), x + 2)


@pytest.mark.slow
def test_launched_ranks(tmp_path):
    done = launch(3, "tests.cyclic.launched", str(tmp_path))
    assert done.returncode == 0, done.stderr
