"""Scans along a split dimension."""

import itertools

import numpy as np
import pytest

import meshdsl as md
from tests.frontends.numpy.checking import on_numpy
from tests.harness import TIME_LIMIT, as_tuple, check, fast_links, mesh_of
from tests.script.plans import read_back


def coupled(program):
    return [loop for kernel in program.kernels for loop in kernel.loops if loop.kind == "coupled"]


def split_scans(function, *args, sizes=None, reverse=()):
    """Runs with the first dimension of each argument cut, and gives the results with NumPy's."""
    mesh, program = fast_links(len(sizes)).mesh(x=len(sizes)), md.trace(function, *args)
    shards = [
        mesh.shard(each, "x", *[None] * (len(each.shape) - 1), sizes={0: sizes}, reverse=reverse)
        for each in program.args
    ]
    plan = md.plan(program, mesh, *shards, *(mesh.split(loop, "x") for loop in coupled(program)))
    results = as_tuple(plan.run(*args, timeout=TIME_LIMIT))
    return plan, list(zip(results, as_tuple(on_numpy(function, *args)), strict=True))


@pytest.mark.parametrize(
    ("ranks", "dtype", "nbytes"), [(2, "int64", 8), (4, "float32", 12), (8, "int64", 56)]
)
def test_one_total_passes_from_each_rank_to_the_next(ranks, dtype, nbytes):
    mesh = mesh_of(x=ranks)
    plan = md.plan(md.trace(lambda a: np.cumsum(a), md.spec((10**6 + 1,), dtype)), mesh, mesh.shard("a", "x"))
    assert plan.cost.bytes_sent == nbytes
    assert "d0@x (coupled)" in plan.explain()


def test_many_ranks_send_two_messages_each():
    mesh = mesh_of(x=128)
    plan = md.plan(md.trace(lambda a: np.cumsum(a), md.spec((10**9,), "int64")), mesh, mesh.shard("a", "x"))
    assert len(plan.communication) == 2
    assert plan.cost.bytes_sent <= 2 * 128 * 8 * 4  # A tree passes some of them on.
    assert max(plan.cost.memory) < 3 * 8 * 10**9 / 128


def of_every_kind(k, x):
    running, level, total = np.zeros_like(k), np.ones_like(x), 3
    for i in range(len(k)):
        total += k[i]
        running[i] = total * k[i]
    for i in range(1, len(k)):
        level[i] = level[i - 1] - 2 * x[i]
    ufuncs = [np.maximum, np.bitwise_xor, np.logical_or, np.subtract]
    others = [ufunc.accumulate(k) for ufunc in ufuncs] + [np.logaddexp.accumulate(x), np.fmin.accumulate(x)]
    return np.cumprod(k), np.cumsum(x[::-1], 0)[::-1], np.cumsum(x * 1j, 0), running, total, level, *others


@pytest.mark.slow
def test_every_kind_of_scan_on_uneven_and_empty_shards():
    generator = np.random.default_rng(0)
    k, x = generator.integers(1, 9, 40) * 6, generator.integers(-9, 9, (40, 3)).astype(float)
    plan, pairs = split_scans(of_every_kind, k, x, sizes=[0, 17, 1, 0, 22], reverse=[0])
    assert plan.transform_ir.count("over (coupled") == 11
    for actual, expected in pairs:
        np.testing.assert_allclose(actual, expected, rtol=1e-14)


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
def test_overflow_and_special_values_are_as_in_sequence(dtype):
    """Each column is one of all the series of some values, in which nothing rounds."""
    top = np.finfo(dtype).maxexp - 1
    terms = [2.0**top, -(2.0**top), -0.0, np.inf, np.nan]
    factors = [2.0 ** (top * 3 // 4), -(2.0 ** -(top * 3 // 4)), 0, np.inf, np.nan]
    x, y = (np.array(list(itertools.product(each, repeat=7)), dtype).T.copy() for each in (terms, factors))
    _, pairs = split_scans(lambda x, y: (np.cumsum(x, 0), np.cumprod(y, 0)), x, y, sizes=[2, 4, 1])
    for actual, expected in pairs:
        np.testing.assert_array_equal(actual, expected)
        np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]))


@pytest.mark.slow
def test_sums_are_at_least_as_accurate_as_in_sequence():
    tenths, cancelling, tiny = np.full(10**5, 0.1, np.float32), np.zeros(10**5), np.full(10**5, 5e-324)
    cancelling[[5, 15_000, 15_001]] = 1e30, -1e30, 1
    _, pairs = split_scans(
        lambda a, b, c: (a.cumsum(), b.cumsum(), c.cumsum()), tenths, cancelling, tiny, sizes=[10**4] * 10
    )
    ours, theirs = (abs(each - np.cumsum(tenths, dtype=float)).max() for each in pairs[0])
    assert ours < theirs
    for actual, expected in pairs[1:]:
        np.testing.assert_array_equal(actual, expected)


def test_a_plan_saves_and_reads_back_from_its_script(tmp_path):
    def totals(a):
        y = np.logaddexp.accumulate(a)
        return md.loop(4, lambda _, z: np.cumsum(z, 0) / 8, y)

    a, mesh = np.arange(60.0).reshape(10, 6) / 9, fast_links(4).mesh(x=2, y=2)
    program = md.trace(totals, a)
    splits = [mesh.split(loop, "x") for loop in coupled(program)]
    plan = md.plan(program, mesh, mesh.shard("a", "x", "y"), *splits)
    assert plan.explain().count(".carry ") >= 4
    plan.save(tmp_path / "plan.json")
    loaded = md.Plan.load(tmp_path / "plan.json")
    assert loaded == plan == read_back(plan, plan.transform_ir)
    np.testing.assert_allclose(loaded.run(a, timeout=TIME_LIMIT), totals(a))


def test_a_running_total_in_mlir_can_be_split():
    text = """func.func @f(%x: memref<9xi32>, %y: memref<10xi32>) {
      affine.for %i = 0 to 9 {
        %a = affine.load %y[9 - %i] : memref<10xi32>
        %b = affine.load %x[%i] : memref<9xi32>
        %c = arith.addi %a, %b : i32
        affine.store %c, %y[8 - %i] : memref<10xi32>
      }
      return
    }"""
    mesh = mesh_of(x=3)
    assert "i@x (coupled)" in check(text, mesh, mesh.split("i", "x")).explain()


@pytest.mark.parametrize(
    "step",
    [
        lambda y, x, i: 0.5 * y[i - 1] + x[i],
        lambda y, x, i: y[i - 2] + x[i],
        lambda y, x, i: y[i - 1] + y[i + 1],
        lambda y, x, i: x[i] - y[i - 1],
        lambda y, x, i: y[i - 1] * y[i - 1],
        lambda y, x, i: y[i - 1] + x[y[i - 1].astype(int)],
    ],
)
def test_other_recurrences_are_no_scans(step):
    def recurrence(x, y):
        for i in range(2, 30):
            y[i] = step(y, x, i)

    assert not coupled(md.trace(recurrence, np.zeros(32), np.zeros(32)))
