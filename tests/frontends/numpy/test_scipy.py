"""SciPy's solvers, filters and transforms give SciPy's results on real ranks."""

import numpy as np
import pytest
import scipy
from scipy.linalg import lapack, solve_banded

import meshdsl as md
from tests.frontends.numpy.checking import check_traced
from tests.harness import TIME_LIMIT

RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(size=(5, 5)), RANDOM.normal(size=(5, 4))


@pytest.mark.slow
def test_solvers():
    def function(a, b):
        factors = scipy.linalg.lu_factor(a)
        return (
            factors,
            scipy.linalg.lu_solve(factors, b[:, 0]),
            scipy.linalg.lu_solve(factors, b, trans=1),
            scipy.linalg.solve_triangular(a * 1j, b, "C", lower=True, unit_diagonal=True),
            scipy.linalg.cho_solve(scipy.linalg.cho_factor(a @ a.T, check_finite=False), b),
            scipy.linalg.solve(a + 1j * a.T, b, assume_a="sym"),
            scipy.linalg.solve(a + 1j * a.T, b, lower=True, assume_a="her"),
            solve_banded((2, 1), a[:4], b),
            lapack.dgtsv(a[0, 1:], a[1], a[2, 1:], b[:, 0]),
        )

    check_traced(function, A, B)


@pytest.mark.slow
def test_factorisations():
    def function(a, b):
        return (
            [scipy.linalg.qr(b, mode=mode) for mode in ("full", "economic", "r")],
            scipy.linalg.svd(b.T.astype(np.float32), full_matrices=False),
            [scipy.linalg.eigh(a), scipy.linalg.eigh(a + 1j * a.T, lower=False), scipy.linalg.eigvalsh(a)],
            [scipy.linalg.lstsq(b, a[0]), scipy.linalg.pinv(b, atol=1.0), scipy.linalg.lu_factor(b)],
        )

    check_traced(function, A, B)


@pytest.mark.parametrize("name", ["expm", "schur"])
def test_a_function_that_cannot_be_traced_is_said_to_be_scipys(name):
    with pytest.raises(md.Error, match=r"test_scipy.py:\d+: this function of SciPy can't be traced"):
        md.trace(lambda a: getattr(scipy.linalg, name)(a), A)


def test_a_pivot_out_of_range_stops_the_run():
    pivots = np.arange(5)
    plan = check_traced(lambda a, pivots: scipy.linalg.lu_solve((a, pivots), B), A, pivots)
    with pytest.raises(md.Error, match="a pivot is no row"):
        plan.run(A, pivots + 2**32, timeout=TIME_LIMIT)


@pytest.mark.slow
def test_filters_transforms_and_distances():
    def function(a, b):
        return (
            scipy.signal.convolve2d(a, b[:2, :3], "same", "symm"),
            scipy.ndimage.convolve((a * 9).astype(int), [[1, 2], [0, -1], [3, 1]], mode="wrap"),
            scipy.ndimage.correlate(a, b[:3, :2], mode="constant", cval=2),
            scipy.ndimage.gaussian_filter(a, (0.6, 0)),
            scipy.fft.rfft(b.astype(np.int8), workers=2),
            scipy.special.softmax(a, 0),
            scipy.special.logsumexp(np.where(a > 0.5, a, -np.inf), 1),
            scipy.spatial.distance.cdist(a[:, :4], b),
        )

    check_traced(function, A, B)


def test_only_calls_on_data_are_traced_and_scipy_is_put_back():
    md.trace(lambda a: a + scipy.linalg.solve(A, A, assume_a="gen"), A)
    with pytest.raises(md.Error, match=r"test_scipy.py:\d+: scipy.linalg.solve with transposed= can't"):
        md.trace(lambda a: scipy.linalg.solve(a, a, transposed=True), A)
    with pytest.raises(md.Error, match=r"test_scipy.py:\d+: this function of SciPy can't be traced"):
        md.trace(lambda a: scipy.linalg.expm(a), A)
    assert solve_banded is scipy.linalg.solve_banded and type(scipy) is type(np)
