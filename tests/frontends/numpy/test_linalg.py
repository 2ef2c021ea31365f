"""Solvers, determinants, factorisations give NumPy's results on real ranks."""

import pickle

import numpy as np
import pytest

import meshdsl as md
from tests.frontends.numpy.checking import check_expressions, check_traced
from tests.harness import TIME_LIMIT, fast_links, mesh_of

RANDOM = np.random.default_rng(0)
REAL, COMPLEX = RANDOM.normal(size=(4, 5, 5)), RANDOM.normal(size=(6, 8)).view(complex)
DEFICIENT = np.array([[0, 2, 4], [0, 1, 2], [0, 3, 7], [0, 1, 1]])


@pytest.mark.slow
def test_elimination_pivots_and_broadcasts():
    check_expressions(
        [
            "np.linalg.solve(n[:3].T + np.eye(3, k=1), a[:, :3, :2].astype(np.float32))",
            "np.linalg.inv(z[:4].astype(np.complex64))",
            "np.linalg.det(a * (a[:, :1, :1] > 0))",
            "tuple(np.linalg.slogdet(z[:4]))",
            "np.linalg.det(a[:, :0, :0])",
            "np.linalg.solve(a[:, None], a[:2, :, :3])",
            "np.linalg.solve(z[:4], z[4])",
            "np.linalg.solve(a, a[:, :, :0])",
            "np.linalg.solve(np.where(a > 1.5, np.nan, a), a[0, 0])",
        ],
        a=REAL,
        z=COMPLEX,
        n=DEFICIENT,
    )


@pytest.mark.slow
def test_qr_has_lapacks_signs():
    check_expressions(
        [
            "tuple(np.linalg.qr(a[:, :3] * 1e200))",
            "tuple(np.linalg.qr(z, 'complete'))",
            "np.linalg.qr(n, 'r')",
            "tuple(np.linalg.qr(n[:, :0], 'complete'))",
        ],
        a=REAL,
        z=COMPLEX,
        n=DEFICIENT,
    )


@pytest.mark.slow
def test_singular_values_and_what_follows_from_them():
    check_expressions(
        [
            "np.linalg.eigvalsh(z[:4] * 1e-200, 'U') * 1e200",
            "np.linalg.lstsq(n.T, a[0, :3])",
            "np.polyfit(a[0, 0], a[1], 2, w=a[2, 0])",
            "np.linalg.matrix_rank(n)",
            "tuple(np.linalg.eigh(a)) + tuple(np.linalg.eigh(z[:4] + np.tri(4, k=-1) * 1e300, 'U'))",
            "tuple(np.linalg.svd(z)) + tuple(np.linalg.svd(a[:, :2], full_matrices=False))",
            "tuple(np.linalg.svd(a[0], hermitian=True))",
            "np.linalg.pinv(z), np.linalg.norm(a, 2, (1, 2))",
            "np.linalg.cond(a[:, :3, :3] * (a[:, :1, :1] > 0), 1), np.linalg.cond(z)",
        ],
        a=REAL,
        z=COMPLEX,
        n=DEFICIENT,
    )


def test_a_batch_is_solved_on_its_ranks_until_a_matrix_is_singular():
    mesh, sides = mesh_of(x=2), RANDOM.normal(size=(4, 5, 2))
    shardings = [mesh.shard(name, "x", None, None) for name in "ab"]
    plan = check_traced(lambda a, b: np.linalg.solve(a, b), REAL, sides, mesh=mesh, directives=shardings)
    assert {step.kind for step in plan.communication} <= {"all_reduce"}  # For the check.
    with pytest.raises(np.linalg.LinAlgError, match=r"test_linalg.py:\d+: a matrix is singular") as caught:
        plan.run(REAL * np.arange(4)[:, None, None], sides, timeout=TIME_LIMIT)
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), md.Error)


@pytest.mark.slow
def test_an_iteration_on_a_matrix_that_is_not_finite_stops_the_run():
    def function(a, b):
        return np.linalg.svd(a).S, np.linalg.eigh(b).eigenvalues

    unread = np.where(np.tri(5), REAL, np.nan)
    plan = check_traced(function, REAL, unread, mesh=mesh_of(x=1))
    for args in ((np.where(REAL > 1.5, np.inf, REAL), REAL), (REAL, unread.mT)):
        with pytest.raises(np.linalg.LinAlgError, match="did not converge"):
            plan.run(*args, timeout=TIME_LIMIT)


def test_right_hand_sides_are_split():
    mesh = fast_links(3).mesh(x=3)
    plan = check_traced(
        lambda a, b: np.linalg.solve(a, b),
        REAL[0],
        REAL[1, :, :4],
        mesh=mesh,
        directives=[mesh.shard("b", None, "x")],
    )
    assert not plan.communication


def test_a_square_matrix_is_gathered_whole():
    mesh = mesh_of(x=2)
    check_traced(lambda a: np.linalg.eigvalsh(a), REAL[0], mesh=mesh, directives=[mesh.shard("a", "x", None)])


def test_a_matrix_beyond_lapacks_integers_is_refused():
    with pytest.raises(md.Error, match=r"test_linalg.py:\d+: a matrix of 20000 by 20000 is too large"):
        md.trace(lambda a: np.linalg.eigh(a), md.spec((20_000, 20_000), float))
