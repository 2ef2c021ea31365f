"""Solvers, determinants, QR factors and singular values give NumPy's results on real ranks."""

import numpy as np
import pytest

import meshdsl as md
from tests.frontends.numpy.checking import check_expressions, check_traced
from tests.harness import TIME_LIMIT, mesh_of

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
    with pytest.raises(md.Error, match=r"test_linalg.py:\d+: a matrix is singular"):
        plan.run(REAL * np.arange(4)[:, None, None], sides, timeout=TIME_LIMIT)
