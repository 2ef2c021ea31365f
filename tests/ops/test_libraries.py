"""`md.op` with functions in shared libraries."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

import meshdsl as md
from tests.frontends.numpy.checking import check_traced
from tests.harness import ROOT, TIME_LIMIT, fast_links, kinds
from tests.ops.building import build
from tests.runtime.launching import launch
from tests.test_docs import blocks, run_examples

MESH = fast_links(3).mesh(x=3)


@pytest.fixture(scope="module")
def everything(library):
    """A function with every kind of op, and its twin in NumPy."""
    laplace = md.op("laplace", "(i+2)(j+2)->ij", dtype=float, library=library)
    product = md.op("product", "ik,kj->ij", dtype=float, cost=2, library=library)
    margins = md.op("margins", "ij->i,j,", dtype=float, library=library)
    extremes = md.op("extremes", "...n->...k", whole="n", sizes={"k": 2}, dtype=["f8", "i4"], library=library)
    mixed = md.op(
        "mixed", "...,...,->...,...", dtype=[bool, "u1", "f4", "c8", bool], library=library, symbol="div"
    )

    def ours(x, y):
        u = y.copy()
        for _ in range(3):
            u[1:-1, 1:-1] += laplace(u)
        return (
            *(u, laplace(x), product(x.T, x) + 1, product(x[:0].T, x[:0]), *margins(y), margins(x)[1]),
            *(extremes(x), extremes(x[0]), extremes(x.reshape(1, 2, -1)), extremes(x[:0])),
            *mixed(x > 2, (x * 50).astype("u1"), 0.5),
        )

    def numpys(x, y):
        def laplace(u):
            return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]

        def extremes(a):
            return np.stack([a.argmin(-1), a.argmax(-1)], -1).astype("i4")

        u, bytes = y.copy(), (x * 50).astype("u1")
        for _ in range(3):
            u[1:-1, 1:-1] += laplace(u)
        return (
            *(u, laplace(x), x.T @ x + 1, x[:0].T @ x[:0], y.sum(1), y.sum(0), y.sum(), x.sum(0)),
            *(extremes(x), extremes(x[0]), extremes(x.reshape(1, 2, -1)), extremes(x[:0])),
            *(np.where(x > 2, bytes * 0.5j, 0).astype("c8"), bytes > 127),
        )

    x, y = (np.random.default_rng(0).integers(5, size=shape).astype(float) for shape in [(7, 4), (11, 8)])
    y[-1, 3] = np.nan
    return ours, (x, y), numpys(x, y)


def assert_equal(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_a_sum_over_a_whole_loop_begins_as_0(library):
    product = md.op("product", "ik,kj->ij", whole="k", dtype=float, library=library)

    def power(x):
        for _ in range(20):
            x = product(x, np.eye(4)[::-1]) + 1
        return x

    check_traced(power, np.arange(28.0).reshape(7, 4))


def test_ops_run_on_plain_arrays(everything):
    function, args, expected = everything
    assert_equal(function(*args), expected)


@pytest.mark.parametrize(
    ("axes", "dims"),
    [
        ({"x": 3}, ("x", None)),
        pytest.param({"x": 5}, (None, "x"), marks=pytest.mark.slow),
        pytest.param({"x": 2, "y": 2}, ("x", "y"), marks=pytest.mark.slow),
    ],
)
def test_ops_are_split_saved_and_read_back(everything, axes, dims, tmp_path):
    function, args, expected = everything
    program, mesh = md.trace(function, *args), fast_links(np.prod([*axes.values()])).mesh(**axes)
    plan = md.plan(program, mesh, mesh.shard("x", *dims), mesh.shard("y", *dims))
    assert "halo" in kinds(plan) and not {"all_reduce", "reduce_scatter"}.isdisjoint(kinds(plan))
    plan.save(tmp_path / "plan.json")
    loaded = md.Plan.load(tmp_path / "plan.json")
    assert loaded == plan == md.plan(program, mesh, mesh.from_transform(plan.transform_ir))
    assert_equal(loaded.run(*args, timeout=TIME_LIMIT), expected)


@pytest.mark.slow
def test_an_op_in_a_time_loop_with_deep_halos_and_overlap(library):
    laplace = md.op("laplace", "(i+2)(j+2)->ij", dtype=float, library=library)

    def heat(u):
        for t in range(5):  # noqa: B007
            u[1:-1] = (u[:-2] + u[2:]) / 2
            u[1:-1, 1:-1] += laplace(u) / 8

    u = np.random.default_rng(0).random((120, 7))
    for directive in (MESH.deepen("t", 2), MESH.overlap()):
        check_traced(heat, u, mesh=MESH, directives=[MESH.shard("u", "x", None), directive])


def test_a_rebuilt_library_serves_the_next_call(tmp_path):
    first, second = (build(tmp_path / f"lib{factor}.so", factor=factor) for factor in (2, 10))
    scale, other = (md.op("scale", "i->i", dtype=float, library=each) for each in (first, second))
    function, x = md.jit(MESH, MESH.shard("x", "x"))(lambda x: scale(x) + other(x)), np.arange(4.0)
    assert (function(x) == 12 * x).all() and (scale(x) == 2 * x).all()
    build(first, factor=3)
    assert (function(x) == 13 * x).all() and (scale(x) == 3 * x).all()
    first.unlink()
    for call in (scale, function):
        with pytest.raises(md.Error, match=r"test_libraries.py:\d+: can't load .*lib2.so: No such file"):
            call(x)
    shutil.copy(second, first)
    assert (function(x) == 20 * x).all()


@pytest.mark.slow
def test_a_library_that_is_overwritten_in_place_is_not_called(tmp_path):
    first, second = (build(tmp_path / f"lib{factor}.so", factor=factor) for factor in (2, 3))
    script = f"""if True:
        import os, shutil, meshdsl as md
        scale = md.op("scale", "i->i", dtype=float, library="{first}")
        scale([1.0])
        shutil.copyfile("{second}", "{first}")
        try:
            scale([1.0])
        except md.Error as error:
            print(error, flush=True)
        os._exit(0)"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True, timeout=TIME_LIMIT)
    assert "was overwritten while it was loaded" in printed


@pytest.mark.slow
def test_ops_in_loops_over_rows_and_in_branches(library, tmp_path):
    scale = md.op("scale", "i->i", dtype=float, library=library)

    def function(x):
        for row in range(1, len(x)):
            x[row] += scale(x[row - 1])
        for row in range(3):
            x[row, row:] = scale(x[row, row:])
        y = x[0]
        while y.sum() < 1000:
            y = scale(y) if y[1] > 10 else scale(scale(y))
        return y

    plan = check_traced(
        function, np.arange(35.0).reshape(7, 5), directives=[MESH.shard("x", None, "x")], mesh=MESH
    )
    plan.save(tmp_path / "plan.json")
    assert md.Plan.load(tmp_path / "plan.json") == plan


def test_a_function_can_fail(library):
    reciprocal = md.op("reciprocal", "i->i", dtype=float, library=library, fails="an element is 0")
    split = md.jit(MESH, MESH.shard("x", "x"))(lambda x: reciprocal(x))
    for function in (reciprocal, split):
        assert function(np.array([1.0, 2.0, 4.0])).tolist() == [1, 0.5, 0.25]
        with pytest.raises(md.Error, match=r"test_libraries.py:\d+: reciprocal fails: an element is 0"):
            function(np.array([1.0, 2.0, 0.0]))


def test_only_a_thread_safe_function_is_called_on_parts_of_a_ranks_window(library):
    plain, shared = (
        md.op("lengths", "i->i", dtype=float, cost=2**18, library=library, threads=x) for x in (0, 1)
    )
    mesh = fast_links(1).mesh(x=1)
    whole, parts = md.jit(mesh, mesh.threads(2))(lambda x: (plain(x), shared(x)))(np.zeros(18))
    assert whole.tolist() == [18] * 18 and parts.tolist() == [5] * 15 + [3] * 3


def test_a_saved_plan_loads_its_library_only_to_run(tmp_path):
    (tmp_path / "loud.c").write_text(f"""#include <stdio.h>
        __attribute__((constructor)) void start(void) {{ fclose(fopen("{tmp_path}/loaded", "w")); }}
        void first(long n, double *x, double *y) {{ *y = *x; }}""")
    first = md.op(
        "first", "n->", whole="n", dtype=float, library=build(tmp_path / "a.so", tmp_path / "loud.c")
    )
    md.plan(md.trace(lambda x: first(x), np.ones(3)), MESH).save(tmp_path / "plan.json")
    plan = md.Plan.load(tmp_path / "plan.json")
    assert plan.explain() and plan.emit(tmp_path / "ir")
    _, header, _ = paths = plan.emit_object(tmp_path / "object")
    assert not (tmp_path / "loaded").exists() and " a.so " in header.read_text()
    assert " U first\n" in subprocess.check_output(["nm", paths[0]], text=True)
    assert plan.run(np.full(3, 7.0), timeout=TIME_LIMIT) == 7 and (tmp_path / "loaded").exists()


@pytest.mark.slow
def test_under_a_launcher(tmp_path):
    done = launch(2, "tests.ops.launched", build(tmp_path / "libkernels.so"))
    assert done.stdout.count("passed") == 2, done.stderr


@pytest.mark.slow
def test_the_manuals_examples_run(tmp_path, monkeypatch):
    page = "docs/own-kernels.md"
    monkeypatch.chdir(tmp_path)
    for name, language, compiler in (("weigh.c", "c", "cc"), ("moments.f90", "fortran", "gfortran")):
        (source := tmp_path / name).write_text(*blocks(page, language))
        build(f"lib{source.stem}.so", source, compiler=compiler)
    plate = run_examples(page)["plate"]
    moments = md.op("moments", "ij->j,j", dtype=float, library="./libmoments.so")
    sums = md.jit(MESH, MESH.shard("x", "x", None))(lambda x: moments(x))(plate)
    np.testing.assert_allclose(sums, [plate.sum(0), (plate**2).sum(0)])
