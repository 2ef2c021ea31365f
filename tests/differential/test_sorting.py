"""Sorts, top-k and order statistics on real ranks, bit for bit as NumPy's stable sort."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest

import meshdsl as md
from meshdsl.frontends.numpy.library import quantiles
from meshdsl.graph.ir import kernels as all_kernels
from meshdsl.schedule.numbering import labelled
from tests.frontends.numpy.checking import check_traced
from tests.harness import ROOT, TIME_LIMIT, as_tuple, kinds, mesh_of


def awkward_keys(shape, dtype, seed=0):
    """Half are drawn from a few special values, so that ties reach across pieces."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return random.random(shape) < 0.3
    if dtype.kind == "c":
        parts = [awkward_keys(shape, f"f{dtype.itemsize // 2}", seed + each) for each in (1, 2)]
        return np.stack(parts, -1).view(dtype)[..., 0]
    bits = np.dtype(f"u{dtype.itemsize}")
    patterns = random.integers(0, np.iinfo(bits).max, shape, bits, endpoint=True).view(dtype)
    if dtype.kind in "iu":
        special = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1], dtype)
    else:
        special = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1.0], dtype)
    return np.where(random.random(shape) < 0.5, patterns, random.choice(special, shape))


def stable_order(keys, axis=-1):
    return np.argsort(keys, axis, stable=True)


def in_order(keys, axis=-1):
    return np.take_along_axis(keys, stable_order(keys, axis), axis)


def assert_identical(plan, args, expected):
    for at, (ours, theirs) in enumerate(
        zip(as_tuple(plan.run(*args, timeout=TIME_LIMIT)), expected, strict=True)
    ):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), at
        np.testing.assert_array_equal(
            *(np.frombuffer(x.tobytes(), np.uint8) for x in (ours, theirs)), f"{at}"
        )


def split_along_the_order(program, mesh, axis, rows=None, **options):
    """Directives that cut the coupled loop of every kernel that has one."""
    labelled_kernels = labelled(all_kernels(program.description().graph)).items()
    kernels = {label: x for x, label in labelled_kernels if x.loops and x.loops[-1].kind == "coupled"}
    assert kernels
    return [
        mesh.distribute(
            label,
            *({"n": axis, "d0": rows}.get(loop.name) for loop in kernel.loops),
            **{name: make(len(kernel.loops) - 1) for name, make in options.items()},
        )
        for label, kernel in kernels.items()
    ]


def sorts_and_selections(x):
    return np.sort(x), np.argsort(x), np.argsort(x)[..., -3:], np.sort(x)[..., :2], np.argsort(x)[..., 40:42]


def expected_of(x):
    keys, order = in_order(x), stable_order(x)
    return keys, order, order[..., -3:], keys[..., :2], order[..., 40:42]


@pytest.mark.slow
def test_uneven_empty_and_reversed_pieces_are_saved_and_read_back(tmp_path):
    x, mesh = awkward_keys((3, 101), np.float32), mesh_of(x=5)
    program = md.trace(sorts_and_selections, x)
    cuts = {"points": lambda n: {n: [0, 70, 70, 72]}, "reverse": lambda n: [n]}
    plan = md.plan(program, mesh, *split_along_the_order(program, mesh, "x", **cuts))
    plan.save(tmp_path / "plan.json")
    loaded = md.Plan.load(tmp_path / "plan.json")
    assert loaded == plan == md.plan(program, mesh, mesh.from_transform(plan.transform_ir))
    assert "sends each key to its place" in str(plan.explain())
    assert_identical(loaded, [x], expected_of(x))


@pytest.mark.slow
def test_rows_and_their_order_are_split_at_once():
    x, mesh = awkward_keys((1, 2, 333), np.uint16), mesh_of(x=2, y=3)
    program = md.trace(sorts_and_selections, x)
    plan = md.plan(program, mesh, *split_along_the_order(program, mesh, "y", rows="x"), mesh.overlap(True))
    assert_identical(plan, [x], expected_of(x))


@pytest.mark.slow
def test_every_type():
    types = ["?", "i1", "u4", "i8", "f2", "i2", "f8", "c8"]
    args, mesh = [awkward_keys(700, each) for each in types], mesh_of(x=3)
    program = md.trace(lambda *keys: (*map(np.sort, keys), np.lexsort((keys[6], keys[0]))), *args)
    plan = md.plan(program, mesh, *split_along_the_order(program, mesh, "x"))
    assert_identical(plan, args, [*map(in_order, args), np.lexsort([args[6], args[0]])])


@pytest.mark.slow
def test_long_rows_in_any_order_send_each_key_at_most_once():
    length, mesh = 200_003, mesh_of(x=4)
    ramp, noise = np.arange(length, dtype=np.float32), awkward_keys(length, np.float32)
    plan = md.plan(md.trace(lambda x: np.sort(x), ramp), mesh, mesh.shard("x", "x"))
    assert kinds(plan) == ["all_reduce", "all_to_all", "all_to_all"]
    assert plan.communication[-1].estimated
    assert max(plan.cost.memory) < 5.1 * ramp.nbytes / 4
    skewed = np.random.default_rng(0).zipf(1.5, length).astype(np.float32)
    for x in noise, ramp[::-1].copy(), ramp % 16, np.minimum(ramp, ramp[::-1]), skewed:
        assert_identical(plan, [x], [in_order(x)])
    homes = np.repeat(range(4), list(map(len, np.array_split(ramp, 4))))
    for x in noise, ramp, 0 * ramp:
        moved = np.count_nonzero(homes[stable_order(x)] != homes)
        assert plan.profile(x, repeats=1, timeout=TIME_LIMIT).steps[-1].measured_bytes == 4 * moved
    assert plan.cost.bytes_sent == pytest.approx(0.75 * ramp.nbytes, rel=0.05)


@pytest.mark.slow
def test_a_sort_in_a_loop_and_down_columns():
    def function(x, k):
        for _ in range(3):
            x = np.sort(x * x % 11, axis=0) - x
        return x, np.partition(k, 4)[4], np.sort(k[np.argpartition(k, -3)[-3:]]), np.quantile(x, [0.1, 1], 0)

    args, mesh = (np.arange(402.0).reshape(-1, 2) % 7, awkward_keys(90, np.int32)), mesh_of(x=3)
    directives = [mesh.shard("x", "x", None), mesh.split("n", "x")]
    plan = check_traced(function, *args, mesh=mesh, directives=directives)
    assert any("sends each key" in each.cause and each.count == 3 for each in plan.communication)


@pytest.mark.slow
def test_quantiles_of_split_rows():
    def function(x, holes, level):
        return np.median(x), np.median(holes, 1), np.nanmedian(holes, 1), np.nanpercentile(holes, level, 1)

    x, mesh = np.random.default_rng(0).standard_normal((3, 50)).round(1), mesh_of(x=4)
    holes = np.where([x[0] > 0, x[1] > 9, x[2] > -9], np.nan, x)
    args = x, holes, np.array([0.0, 37.0, 100.0])
    directives = split_along_the_order(md.trace(function, *args), mesh, "x", points=lambda n: {n: [1, 1, 30]})
    check_traced(function, *args, mesh=mesh, directives=directives)


@pytest.mark.parametrize("method", quantiles.POSITIONS)
def test_each_method_puts_its_levels_where_numpy_does(method):
    levels = np.arange(121) / 120
    for count in 1, 2, 5, 6, 30:
        positions = np.clip(quantiles.POSITIONS[method](count, levels), 0, count - 1)
        np.testing.assert_allclose(
            positions, np.quantile(np.arange(count), levels, method=method), atol=1e-13
        )


def test_a_quantile_is_planned_without_an_array_of_its_length():
    program, mesh = md.trace(lambda x: np.quantile(x, 0.9), md.spec((2**32,), "float32")), mesh_of(x=4)
    assert (
        program.results[0].shape == ()
        and md.plan(program, mesh, mesh.shard("x", "x")).cost.bytes_sent < 2**15
    )


@pytest.mark.parametrize(
    ("function", "most_bytes"),
    [
        (lambda x: np.argsort(x)[::-1][:5], 12 * 5 * 8),
        (lambda x: np.partition(x, 9)[:10], 12 * 10 * 8),
        (np.median, 2**14),
        (lambda x: np.percentile(x, [25, 75]), 2**15),
    ],
)
def test_a_selection_sends_next_to_nothing(function, most_bytes):
    mesh = mesh_of(x=4)
    program = md.trace(lambda x: function(x), md.spec((2**24,), "float32"))
    assert 0 < md.plan(program, mesh, mesh.shard("x", "x")).cost.bytes_sent <= most_bytes


def test_keys_go_directly_whatever_the_other_exchanges_use():
    def function(x):
        y = np.sort(x)
        return y

    program, mesh = md.trace(function, md.spec((2**22,), "float32")), mesh_of(x=4)
    split = mesh.shard("x", "x")
    with pytest.raises(md.Error, match='depend on data, so "bruck" can'):
        md.plan(program, mesh, split, mesh.force("bruck", tensor="y"))
    assert md.plan(program, mesh, split, mesh.force("direct", tensor="y")).communication[-1].tensor == "y"
    algorithms = [each.algorithm for each in md.plan(program, mesh, split, mesh.force("ring")).communication]
    assert algorithms == ["ring", "ring", "direct"]


@pytest.mark.parametrize("edit", [("signed", "float"), ("22n", "22m"), ("22sort", "22order_statistics")])
def test_a_damaged_sort_is_refused(edit):
    text = md.trace(lambda x: np.sort(x), md.spec((3, 5), "int32")).source.text
    assert edit[0] in text
    with pytest.raises(md.Error, match="this call is damaged"):
        md.plan(md.Program.parse(text.replace(f"{edit[0]}\\22", f"{edit[1]}\\22")), mesh_of(x=2))


def check_two_sorts():
    x, n, mesh = awkward_keys(5000, np.float64), awkward_keys(900, np.int16), mesh_of(x=2)
    plan = md.plan(md.trace(lambda x, n: (np.sort(x), np.argsort(n)), x, n), mesh, mesh.split("n", "x"))
    assert_identical(plan, [x, n], [in_order(x), stable_order(n)])


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="MESHDSL_CPU has levels of x86-64 only")
def test_a_processor_that_cannot_compress_vectors():
    command = [
        sys.executable,
        "-c",
        "import tests.differential.test_sorting as tests; tests.check_two_sorts()",
    ]
    subprocess.run(
        command, env=os.environ | {"MESHDSL_CPU": "x86-64-v2"}, cwd=ROOT, timeout=TIME_LIMIT, check=True
    )
