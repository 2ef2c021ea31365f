"""Sums are as accurate as NumPy's, and elementwise arithmetic rounds as NumPy's does."""

import numpy as np
import pytest

import meshdsl as md
from meshdsl.lowering.hardware import hardware
from tests.accuracy import assert_as_accurate
from tests.harness import TIME_LIMIT, mesh_of

ONE, TWO, THREE = (mesh_of(x=ranks) for ranks in (1, 2, 3))
WIDER = {
    "float32": np.float64,
    "float64": np.longdouble,
    "complex64": np.cdouble,
    "complex128": np.clongdouble,
}


def sums(a):
    columns = a.reshape(-1, 4)
    return {
        "all": a.sum(),
        "mean": a.mean(),
        "variance": a.var(),
        "rows": a.sum(1),
        "columns": columns.sum(0),
        "apart": a.reshape(-1, 2, 50).sum((0, 2)),
        "strided": a[:, ::3].sum(),
        "reversed": a[::-1].sum(),
        "reversed columns": columns[::-1].sum(0),
        "repeated": np.repeat(a, 2, 0).sum(),
        "masked": np.where(a.real > 0, a, 0).sum(),
        "norm": np.linalg.norm(a),
        "weighted": (a * a[0]).sum(1),
        "matrix by vector": a @ a[0],
    }


def check_accuracy(function, mesh, directives, *args):
    """Against the same function in a wider type."""
    program = md.trace(lambda a: tuple(function(a).values()), *args)
    ours = md.plan(program, mesh, *directives).run(*args, timeout=TIME_LIMIT)
    theirs, exact = function(*args), function(*(each.astype(WIDER[each.dtype.name]) for each in args))
    for name, result in zip(theirs, ours, strict=True):
        assert_as_accurate(result, theirs[name], exact[name], name)


SCHEDULES = {
    "one rank": (ONE, []),
    "uneven ranks": (THREE, [THREE.shard("a", None, "x")]),
    "threads": (ONE, [ONE.threads(2)]),
    "exact": (ONE, [ONE.exact_floats()]),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "schedule"),
    [*((dtype, each) for dtype in ("float32", "float64") for each in SCHEDULES), ("complex64", "one rank"),
     ("complex128", "one rank")],
)  # fmt: skip
def test_long_sums(dtype, schedule):
    """Terms that are nearly equal are rounded the same way each time, so that the errors add up."""
    a = 0.1 + (np.random.default_rng(0).random((7, 200_000)) < 0.05)
    check_accuracy(sums, *SCHEDULES[schedule], (a * (1 + 2j) if "complex" in dtype else a).astype(dtype))


def test_tens_of_millions_of_elements():
    a = 1000 + np.random.default_rng(0).random(2**25, np.float32)
    check_accuracy(lambda a: {"mean": a.mean(), "deviation": a.std()}, TWO, [TWO.shard("a", "x")], a)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_deep_product_has_only_the_error_of_a_shallow_one(dtype):
    """The rows are of uneven length on the ranks, and so known only at run time."""
    a = (1 + np.random.default_rng(0).random((600_001, 5))).astype(dtype)
    check_accuracy(
        lambda a: {"gram": a.T @ a, "relu": np.maximum(a.T @ (a + 1) + 2, 0)},
        TWO,
        [TWO.shard("a", "x", None)],
        a,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "axis", "sizes"),
    [("float32", None, (2, 64)), ("float32", 1, (2, 100)), ("float64", 1, (None, 30))],
)
def test_sums_in_many_tiles(dtype, axis, sizes):
    a = (1000 + np.random.default_rng(0).random((5, 400_001))).astype(dtype)
    directives = [TWO.shard("a", None, "x"), TWO.tile("sum", *sizes), TWO.tile("matmul", 3, None, 50)]
    check_accuracy(lambda a: {"sum": a.sum(axis), "product": a @ (a.T + 1)}, TWO, directives, a)


def test_sums_keep_infinities_and_the_sign_of_zero():
    a = np.zeros((5, 1000))
    a[0, 3], a[1, 700], a[2, [5, 900]], a[3] = np.inf, np.nan, (np.inf, -np.inf), 1e308

    def totals(a):
        return a.sum(1), a.T.copy().sum(0), a[:, ::-1].sum(1), np.signbit((-a).sum(1, initial=-0.0)[4])

    with np.errstate(all="ignore"):
        expected = totals(a)
    for directives in ([], [ONE.exact_floats()]):
        np.testing.assert_equal(
            md.plan(md.trace(totals, a), ONE, *directives).run(a, timeout=TIME_LIMIT), expected
        )


def as_written(a, b, tenths, huge, swinging):
    return (
        np.sqrt(a * a - b * b),
        np.sqrt(a * a - b * b).sum(),
        np.floor(tenths * 10 - 3),
        (huge * 1e-20) @ huge[0],
        huge[0] @ (huge * 1e-20),
        (huge * 1e-20) @ huge,
        (1 / huge * 1e20) @ (huge * 1e-20 * 1e37 * 1e-30),
        (1 / huge * 1e30) @ huge,
        ((1 / huge)[:, :, None] * huge * 1e30).sum(1),
        swinging.prod(),
    )


def _as_written_arguments():
    a = np.random.default_rng(0).random(1000)
    return a, a.copy(), np.full(100, 0.3), np.full((64, 64), 1e20, np.float32), np.tile([1e100, 1e-100], 500)


@pytest.mark.slow
@pytest.mark.parametrize("mesh", [ONE, TWO])
def test_elementwise_arithmetic_rounds_and_overflows_as_written(mesh):
    args = _as_written_arguments()
    plan = md.plan(md.trace(as_written, *args), mesh, mesh.shard("a", "x"), mesh.shard("huge", "x", None))
    for ours, theirs in zip(plan.run(*args, timeout=TIME_LIMIT), as_written(*args), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=0)


@pytest.mark.slow
@pytest.mark.skipif(hardware().vector_bytes < 32, reason="The processor may have no fused multiply-add.")
def test_fast_floats_fuse_and_move_factors(tmp_path):
    args = _as_written_arguments()
    md.plan(md.trace(as_written, *args), ONE, ONE.fast_floats()).save(tmp_path / "plan.json")
    results = md.Plan.load(tmp_path / "plan.json").run(*args, timeout=TIME_LIMIT)
    assert (results[2] == -1).all()
    assert np.isinf(results[3]).all()
    with pytest.raises(md.Error, match="Remove one of them"):
        md.plan(md.trace(as_written, *args), ONE, ONE.fast_floats(), ONE.exact_floats())
