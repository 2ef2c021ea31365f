"""Tall matrices that are split by rows give NumPy's factors, signs included, and only triangles travel."""

import re

import numpy as np
import pytest

import meshdsl as md
from meshdsl.spmd import merge_tree
from tests.frontends.numpy.checking import assert_as_numpy, check_traced, flat
from tests.harness import TIME_LIMIT, fast_links, mesh_of

RANDOM = np.random.default_rng(0)
ROWS, COLUMNS = 43, 4


def normal(*shape, dtype=float):
    parts = RANDOM.normal(size=(*shape, 2))
    return (parts @ [1, 1j] if np.dtype(dtype).kind == "c" else parts[..., 0]).astype(dtype)


def qr(a):
    return np.linalg.qr(a)


def everything(a, b):
    return (
        np.linalg.qr(a),
        np.linalg.qr(a, "r"),
        np.linalg.svd(a, full_matrices=False),
        np.linalg.svd(a.T, full_matrices=False),
        np.linalg.lstsq(a, b[:, 0]),
        np.linalg.lstsq(a, b),
    )


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "sizes"), [(float, [15, 14, 14]), (complex, [2, 0, 41])])
def test_factors_and_fits_are_numpys(dtype, sizes):
    mesh = mesh_of(x=3)
    by_rows = [mesh.shard(name, "x", None, sizes={0: sizes}) for name in "ab"]
    a, b = normal(ROWS, COLUMNS, dtype=dtype), normal(ROWS, 2, dtype=dtype)
    plan = check_traced(everything, a, b, mesh=mesh, directives=by_rows)
    assert "merges the results of its pieces" in plan.explain()


def test_awkward_matrices_in_a_tree_of_merges(monkeypatch, tmp_path):
    monkeypatch.setattr(merge_tree, "MOST_LAYERS", 2)
    mesh, a = fast_links(5).mesh(x=5), normal(ROWS, COLUMNS)
    program = md.trace(qr, a)
    plan = md.plan(program, mesh, mesh.shard("a", "x", None, sizes={0: [1, 5, 0, 36, 1]}))
    assert plan.explain().count("merges the results of its pieces") == 3
    plan.save(tmp_path / "plan.json")
    assert (
        md.Plan.load(tmp_path / "plan.json")
        == plan
        == md.plan(program, mesh, mesh.from_transform(plan.transform_ir))
    )

    # Zeros on top and under the diagonal are where LAPACK's choice of a sign is easiest to miss.
    for matrix in (a, np.eye(*a.shape), np.triu(a), np.tril(a, -2), 0 * a, a * [1, 0, 1e200, 1e-200]):
        scales = np.maximum(abs(matrix).max(0), 1e-300)
        (q, r), expected = plan.run(matrix, timeout=TIME_LIMIT), np.linalg.qr(matrix)
        assert_as_numpy(q, expected.Q, "Q")
        assert_as_numpy(r / scales, expected.R / scales, "R")
    # These have no one Q. The second is as ill-conditioned as a matrix can be.
    for matrix in (np.ones(a.shape), a[:, :1] + 1e-15 * a):
        q, r = plan.run(matrix, timeout=TIME_LIMIT)
        np.testing.assert_allclose(q.T @ q, np.eye(COLUMNS), atol=1e-14)
        np.testing.assert_allclose(q @ r, matrix, atol=1e-14)
    a[30, 0] = np.nan
    for actual, wanted in zip(plan.run(a, timeout=TIME_LIMIT), flat(np.linalg.qr(a)), strict=True):
        assert_as_numpy(actual, wanted, "with NaN")


@pytest.mark.slow
def test_fits_leave_out_the_rows_that_a_mask_does():
    def fits(a, b):
        valid = ~np.isnan(b)
        return np.linalg.lstsq(a[valid], b[valid]), np.polyfit(a[valid, 0], b[valid], 2)

    mesh, a, b = mesh_of(x=3), normal(ROWS, COLUMNS), normal(ROWS)
    a[3], b[::3], b[28:] = np.inf, np.nan, np.nan
    plan = check_traced(fits, a, b, mesh=mesh, directives=[mesh.shard("a", "x", None), mesh.shard("b", "x")])
    b[7:] = np.nan
    with pytest.raises(md.Error, match="so few rows has no residuals"):
        plan.run(a, b, timeout=TIME_LIMIT)


@pytest.mark.slow
def test_a_fit_of_subnormal_numbers_does_not_overflow():
    check_traced(lambda a, b: np.linalg.lstsq(a, b)[0], 1e-309 * normal(ROWS, 2), 1e-309 * normal(ROWS))


@pytest.mark.slow
def test_a_batch_and_its_rows_are_split_at_once():
    mesh, a = mesh_of(x=2, y=2), normal(3, 9001, COLUMNS)
    plan = check_traced(qr, a, mesh=mesh, directives=[mesh.shard("a", "x", "y", None)])
    assert "d0@x, t, m@y" in plan.explain()


@pytest.mark.parametrize("ranks", [4, 64])
def test_the_traffic_does_not_grow_with_the_rows(ranks):
    def nbytes(rows):
        mesh = mesh_of(x=ranks)
        plan = md.plan(md.trace(qr, md.spec((rows, 32), float)), mesh, mesh.shard("a", "x", None))
        return plan.cost.bytes_sent

    triangle = 8 * 32 * 33 / 2
    assert nbytes(2**20) == nbytes(2**24) < ranks * (min(ranks, 16) + 4) * triangle


def test_an_edited_call_never_reaches_lapack():
    text = md.trace(qr, md.spec((ROWS, COLUMNS), float)).source.text
    with pytest.raises(md.Error, match="operands of tsqr don't fit"):
        md.Program.parse(re.sub(r"(columns\S+ )4", r"\g<1>5", text))
