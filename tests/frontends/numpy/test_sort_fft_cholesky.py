"""Sorts, Fourier transforms and Cholesky factors give NumPy's results on real ranks."""

import numpy as np
import pytest

import meshdsl as md
from tests.frontends.numpy.checking import check_expressions, check_traced
from tests.harness import TIME_LIMIT, mesh_of

RANDOM = np.random.default_rng(0)


@pytest.mark.slow
def test_sorts_are_stable_and_put_nan_last():
    special = [np.nan, -np.inf, np.inf, 0.0, -0.0, 1.5, -2.0]
    parts = RANDOM.choice([np.nan, 1.0, -2.0], (40, 2))
    check_expressions(
        [
            "np.sort(x)",
            "np.sort(x.T, None)",
            "np.argsort(x, 0, stable=True)",
            "np.sort(n, 0)",
            "(n > 100).argsort(kind='stable')",
            "np.argsort(z, stable=True)",
            "np.sort(x[:, :0])",
            "np.argsort(x[0, 0])",
        ],
        x=RANDOM.choice(special, (5, 11)).astype(np.float32),
        n=RANDOM.integers(0, 256, (7, 6), np.uint8),
        z=parts.view(complex)[:, 0].copy(),
    )


def test_rows_are_sorted_in_place_on_their_ranks():
    mesh = mesh_of(x=3)
    rows = mesh.shard("x", "x", None)
    plan = check_traced(lambda x: x[:, 1:].sort(), RANDOM.normal(size=(7, 9)), mesh=mesh, directives=[rows])
    assert not plan.communication


@pytest.mark.slow
def test_transforms_have_numpys_lengths_norms_and_types():
    check_expressions(
        [
            "np.fft.fft(x)",
            "np.fft.ifft(z, 4, 0, 'ortho')",
            "np.fft.rfft(n, 9, norm='forward')",
            "np.fft.irfft(z)",
            "np.fft.irfft(z, 13, 0, norm='forward')",
            "np.fft.fftshift(np.fft.fft2(z))",
            "np.fft.ifftn(np.fft.ifftshift(z, 1), (3, -1), (1, 0))",
            "np.fft.irfft2(np.fft.rfft2(x[:, :7]), (3, 7))",
            "np.fft.irfftn(np.fft.rfftn(n))",
        ],
        x=RANDOM.normal(size=(3, 42)),
        z=RANDOM.normal(size=(5, 12)).astype(np.float32).view(np.complex64),
        n=RANDOM.integers(-9, 9, (4, 6), np.int8),
    )


@pytest.mark.slow
def test_all_three_work_inside_a_loop():
    def iterate(a, u):
        def step(t):
            u[...] = np.fft.irfft(np.fft.rfft(np.sort(u * a[t])) / 2) @ np.linalg.cholesky(a)

        md.loop(3, step)

    check_traced(iterate, np.eye(4) + 0.5, RANDOM.normal(size=(5, 4)))


def test_what_depends_on_no_argument_is_still_left_to_numpy():
    program = md.trace(lambda x: x + np.sort(np.fft.fft(np.arange(4099)).real), np.ones(4099))
    assert len(program.kernels) == 1


@pytest.mark.slow
def test_cholesky_reads_one_triangle_and_keeps_nan():
    lower = np.tril(RANDOM.normal(size=(4, 5, 10)).view(complex)) + 9 * np.eye(5)
    check_expressions(
        [
            "np.linalg.cholesky(z)",
            "np.linalg.cholesky(z.mT.real.astype(np.float32), upper=True)",
            "np.linalg.cholesky(z[0].real.astype(int))",
            "np.linalg.cholesky(np.where(np.eye(5, k=-2), np.nan, z[0].real))",
        ],
        z=lower,
    )


def test_a_matrix_that_is_not_positive_definite_stops_the_run_even_if_its_factor_is_unused():
    def check(matrices):
        np.linalg.cholesky(matrices)
        return matrices.sum()

    matrices = np.stack([np.eye(3)] * 4)
    plan = md.plan(md.trace(check, matrices), mesh_of(x=2))
    assert plan.run(matrices, timeout=TIME_LIMIT) == 12
    matrices[3, 1, 1] = -1
    with pytest.raises(md.Error, match=r"test_sort_fft_cholesky.py:\d+: a matrix is not positive definite"):
        plan.run(matrices, timeout=TIME_LIMIT)
