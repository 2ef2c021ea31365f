"""What keeps the compiler's work in proportion to the code: segments, equal kernels and tiny kernels."""

import os
import re

import numpy as np
import pytest

import meshdsl as md
from meshdsl.lowering.native import PLAIN
from meshdsl.lowering.scalars.floats import DEFAULT
from meshdsl.lowering.script_text import write_script
from meshdsl.lowering.stages import bufferize, lower_to_loops, to_native_code
from meshdsl.support.passes import recorded_dumps
from tests.harness import check_plan, mesh_of


def written_out(lines, arguments="a, b"):
    """A function of these lines, so that no loop is there to be kept."""
    exec(f"def f({arguments}):\n" + "".join(f"    {line}\n" for line in lines), names := {"np": np})
    return names["f"]


def sweeps(count):
    pair = [f"{to}[1:-1] = 0.5 * ({of}[:-2] + {of}[2:])" for to, of in ("ba", "ab")]
    return written_out(pair * (count // 2))


def by_rows(function, *args):
    mesh = mesh_of(x=2)
    return md.plan(md.trace(function, *args), mesh, mesh.shard("a", "x", None))


def grids(rows, columns):
    return list(np.random.default_rng(0).integers(0, 9, (2, rows, columns)).astype(float))


def after(name, plan):
    with recorded_dumps() as dumps:
        bufferize(plan.spmd_ir, plan.job.entry)
    return next(each.text for each in dumps if each.after == name)


def test_a_long_run_of_updates_is_bufferized_in_segments_and_stays_in_place():
    plan = by_rows(sweeps(22), *grids(12, 8))
    functions = after("outline-segments", plan).split("func.func")
    assert max(each.count("tensor.insert_slice") for each in functions) <= 10
    whole = write_script({}, DEFAULT, without=["meshdsl.outline_segments"])
    texts = [bufferize(plan.spmd_ir, plan.job.entry, script=script) for script in (None, whole)]
    assert "segment" not in texts[0]
    ours, theirs = (
        re.findall(r"memref\.alloc|\w+\.copy|linalg\.generic|call @\S+\(", each) for each in texts
    )
    assert ours == theirs


def random_updates(seed, count):
    """They keep windows and old contents for later, and read the array that they write."""
    generator = np.random.default_rng(seed)
    forms = [
        "a[{i}:{i} + 3] = a[{j}:{j} + 3] - b[{i}:{i} + 3]",
        "a[{i}, 1:] += old[{j}, :-1]",
        "a[{i}:{i} + 6:2] = window - a[{j}:{j} + 3]",
        "a[{i}] = np.maximum(a[{j}], b[{i}])",
        "c[{i}:{i} + 3] = a[{j}:{j} + 3]",
        "old = a + 1",
        "window = a[{j}:{j} + 3] + 1",
        "a[{i}] -= c[{j}]",
    ]
    picks = generator.integers(0, [len(forms), 6, 6], (count, 3))
    lines = [forms[form].format(i=i, j=j) for form, i, j in picks]
    return written_out(["old, window, c = a.copy(), b[:3], b.copy()", *lines, "return old, window, c"])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("MESHDSL_SEEDS", "0:1").split(":"))))
def test_segments_of_random_updates_keep_what_is_read_later(seed):
    function, args = random_updates(seed, 50), grids(12, 5)
    plan = check_plan(by_rows(function, *args), function, args, tolerance=0)
    assert seed or "meshdsl_segment" in after("outline-segments", plan)


def loops(plan):
    buffers = bufferize(plan.spmd_ir, plan.job.entry, script=plan.lowering_ir)
    return lower_to_loops(buffers, script=plan.lowering_ir).text


def llvm_functions(plan):
    job = plan.job
    spmd = job.spmd_ir
    with recorded_dumps() as dumps:
        to_native_code(spmd, job.entry, PLAIN, job.script)
    return re.findall(r"^define .*?^}", dumps[-1].text, re.DOTALL | re.MULTILINE)


def test_more_equal_steps_add_only_calls():
    short, long = (llvm_functions(by_rows(sweeps(count), *grids(64, 200))) for count in (4, 8))
    assert len(long) == len(short)
    assert sum(each.count("\n") for each in long) - sum(each.count("\n") for each in short) <= 4 * 4


@pytest.mark.parametrize(
    ("rows", "trips", "is_tiny"), [(8, 3, True), (8, 10_000, False), (8_000, 3, False)], ids=str
)
def test_a_kernel_is_tiny_if_it_is_short_and_runs_seldom(rows, trips, is_tiny):
    def f(a):
        def step(_):
            a[1:] = a[:-1] * a[:-1]

        md.loop(trips, step)

    plan = by_rows(f, md.spec((rows, 9), "float64"))
    kernels = [each for each in loops(plan).split('"func.func"') if "arith.mulf" in each]
    assert {"optsize" in each for each in kernels} == {is_tiny}
