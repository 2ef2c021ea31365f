"""JAX's calls of LAPACK give JAX's results on real ranks."""

import numpy as np
import pytest

import meshdsl as md
from tests.harness import TIME_LIMIT, as_tuple, assert_same, check_plan, mesh_of, with_coupled_loops_split

jax = pytest.importorskip("jax")
linalg, RANDOM, MESH = jax.numpy.linalg, np.random.default_rng(0), mesh_of(x=3)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def check(function, *args, program=None):
    program = program or md.from_jax(function, *args)
    plan = md.plan(program, MESH, *(MESH.shard(x, "x", *[None] * (len(x.shape) - 1)) for x in program.args))
    results = as_tuple(plan.run(*args, timeout=TIME_LIMIT))
    for actual, expected in zip(results, jax.tree.leaves(jax.jit(function)(*args)), strict=True):
        assert actual.dtype == expected.dtype
        assert_same(actual, np.asarray(expected), 1e-4)
    return plan


def test_a_batch():
    def function(a, b):
        return (
            [linalg.solve(a, b), linalg.slogdet(a), linalg.cholesky(a @ a.mT), linalg.qr(b, "complete")],
            [linalg.svd(b), linalg.svdvals(b), linalg.eigh(a)],
        )

    check(function, normal(4, 5, 5) + 4 * np.eye(5, dtype=np.float32), normal(4, 5, 3))


def test_complex_matrices_and_a_gradient():
    def function(a):
        return linalg.qr(a), linalg.eigh(a), jax.grad(lambda a: abs(linalg.cholesky(a @ a.T.conj())).sum())(a)

    check(function, normal(4, 4) + 1j * normal(4, 4))


def test_a_tall_matrix_stays_on_its_ranks():
    def function(a, b):
        return linalg.qr(a), linalg.svd(a, full_matrices=False), linalg.lstsq(a, b)

    a = normal(30_001, 4)
    assert check(function, a, normal(30_001)).cost.bytes_sent < a.nbytes / 50


def test_one_large_matrix_is_shared():
    def function(a, b):
        return linalg.solve(a, b), linalg.cholesky(a), linalg.cholesky(-a)

    a, b = normal(260, 260) / 40 + 2 * np.eye(260, dtype=np.float32), normal(260)
    check_plan(with_coupled_loops_split(md.from_jax(function, a, b), MESH), function, [a, b], 1e-4)


def test_failures_give_nan_as_in_jax():
    def function(a):
        return (
            linalg.cholesky(a),
            ~jax.numpy.isfinite(linalg.inv(a)).all((1, 2)),
            linalg.svd(a),
            linalg.eigvalsh(a),
        )

    check(function, np.float32([np.diag([1, 2, 3]), np.diag([1, -2, 0]), np.full((3, 3), np.nan)]))


def test_exported_calls_are_read_and_checked():
    def function(a):
        return linalg.eigh(a)

    text = jax.jit(function).lower(a := normal(3, 4, 4)).as_text()
    check(function, a, program=md.Program.parse(text))
    with pytest.raises(md.Error, match=r'"lapack_ssyevd_ffi" is not as JAX writes it: its "uplo"'):
        md.Program.parse(text.replace("uplo = 76", "uplo = 77"))
    with pytest.raises(md.Error, match="lapack_sgeev_ffi"):
        md.from_jax(linalg.eig, a)
