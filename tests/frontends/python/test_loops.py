"""Which Python loops stay loops, what is said of those that don't, and what a run of one checks."""

import linecache
import math
import queue
import re
import subprocess
import sys

import numpy as np
import pytest
import scipy.stats
from tqdm import tqdm

import meshdsl as md
from tests.frontends.numpy.checking import check_traced
from tests.harness import TIME_LIMIT, busiest_share, fast_links, mesh_of

V = np.linspace(0.5, 2, 8)


def forced(u, steps):
    t = 0.0
    for step in tqdm(range(steps)):
        u[1:-1] += 0.1 * (u[:-2] - u[1:-1]) + math.sin(t)
        t += 0.01
        if step % 100 == 0:
            u *= 0.5


def test_the_program_does_not_grow_with_the_steps():
    few, many = (md.trace(forced, V, steps) for steps in (3, 10**9))
    assert [each.name for each in few.kernels] == [each.name for each in many.kernels]


def by_elements(a, b):
    c = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(len(a)):
            total = 0
            for k in range(len(a)):
                total += a[i, k] * b[k, j]
            c[i, j] = total
    return c


def by_outer_products(a, b):
    c = np.zeros_like(a)
    for k in range(len(a)):
        c += np.outer(a[:, k], b[k])
    return c


def by_rows(a, b):
    return np.array([row @ b for row in a])


def by_taps(a, b):
    c = np.zeros((62, 62))
    for i in range(3):
        for j in range(3):
            c += b[i, j] * a[i : i + 62, j : j + 62]
    return c


@pytest.mark.parametrize(
    ("function", "kinds"),
    [(by_elements, "ppr"), (by_outer_products, "ppr"), (by_rows, "ppr"), (by_taps, "pprr")],
)
def test_a_product_that_is_spelled_out_is_one_kernel_and_is_split(function, kinds):
    program = md.trace(function, *[md.spec((64, 64), "float64")] * 2)
    assert kinds in ["".join(sorted(loop.kind[0] for loop in each.loops)) for each in program.kernels]
    assert busiest_share(md.plan(program, fast_links(2).mesh(x=2))) <= 0.55


def over_layers(v):
    for scale in [lambda x: 0.9 * x] * 40:
        v = scale(v)
    return v


def by_its_shape(v):
    for i in range(40):
        v = np.tile(v, i + 1)[-8:] * 0.9
    return v


def growing(v):
    for _ in range(40):
        v = np.append(v, v[-1])
    return v


def drawing(v):
    generator = np.random.default_rng(0)
    for _ in range(40):
        v = v + generator.random()
    return v


def sampling(v):
    sampler = scipy.stats.qmc.Halton(1, seed=0)
    for _ in range(40):
        v = v + sampler.random()[0]
    return v


def reading_its_list(v):
    states = [v]
    for _ in range(40):
        states.append(states[-1] * 0.9)
    return states[-1]


def keeping_one_array(v):
    states = []
    for _ in range(40):
        v += 1
        states.append(v)
    return states[0] * 2


def catching(v):
    for i in range(40):
        try:
            v[i] += 1
        except KeyError:
            break
        if i == 7:
            v = np.tile(v, 5)
    return v


UNROLLED = {
    over_layers: "runs over a list",
    by_its_shape: r"line \d+ needs the value",
    growing: r'"v" changes from float64\[10\] to float64\[11\]',
    drawing: 'changes "generator"',
    sampling: "may keep state",
    reading_its_list: 'uses the list "states"',
    keeping_one_array: "is updated in place",
    catching: "has a `try`",
}


@pytest.mark.parametrize("function", UNROLLED)
def test_a_long_loop_that_unrolls_says_where_and_why(function):
    with pytest.warns(RuntimeWarning, match=UNROLLED[function]) as caught:
        md.trace(function, V)
    assert caught[0].filename == __file__
    assert linecache.getline(__file__, caught[0].lineno).startswith("    for ")


def factorials(v):
    total, factorial = 0, 1
    for k in range(1, 25):
        factorial *= k
        total = total + v**k / float(factorial)
    return total


def summing_one_array(v):
    return sum([v.__iadd__(1) for _ in range(3)])


def sized_by_a_loop(v):
    size = 1
    while size < len(v) * 3:
        size *= 2
    return np.resize(v, size)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:this loop is unrolled")
def test_what_unrolls_is_right():
    functions = [*UNROLLED, factorials, summing_one_array, sized_by_a_loop]
    check_traced(lambda vs: [f(v) for f, v in zip(functions, vs, strict=True)], [V.copy() for _ in functions])


def test_a_loop_without_source_unrolls_with_a_warning():
    exec("def f(v):\n for _ in range(200):\n  v = v * 2 + 1\n return v", scope := {})
    with pytest.warns(RuntimeWarning, match="its source can't be read"):
        md.trace(scope["f"], V)


def test_the_text_of_a_command_is_source():
    text = "import meshdsl as md\nprint(md.trace(lambda v: v if v[0] else -v, md.spec((2,), float)).name)"
    done = subprocess.run(
        [sys.executable, "-c", text, "x"], capture_output=True, text=True, timeout=TIME_LIMIT
    )
    assert done.stdout == "lambda\n", done.stderr


def logged(v):
    sizes = []
    while v.max() > 1:
        v = v / 2
        sizes.append(v.max() + len(sizes))
    return sizes


def logged_in_an_array(v):
    sizes, count = np.zeros(10), 0
    while v.max() > 1:
        v = v / 2
        sizes[count] = v.max()
        count += 1
    return sizes, count


def either(v):
    w = v if v[0] > 0 else -v
    w += 1
    return w


def either_copy(v):
    w = v.copy() if v[0] > 0 else -v
    w += 1
    return w


def queued(v):
    (steps := queue.SimpleQueue()).put(2.0)
    while v.max() > 1:
        steps.put(steps.qsize() + 2.0)
        v = v / steps.get()
    return v


def optional(v):
    return v * 2 if v[0] > 0 else None


def halving(v):
    return v if v.max() < 1 else halving(v / 2)


def caught(v):
    try:
        if v[0] < 0:
            raise ValueError
    except ValueError:
        return -v
    return v


@pytest.mark.parametrize(
    ("function", "line", "words"),
    [
        (logged, 2, 'uses the list "sizes", which grows. .* store a history in an array'),
        (either, 1, "copy it on both sides"),
        (queued, 3, "may keep state"),
        (optional, 1, r"float64\[8\] on one side of this branch on data, and None"),
        (halving, 1, "recursion depends on data"),
        (caught, 2, "a program can't catch that"),
    ],
)
def test_what_data_decides_and_a_program_cannot_do_is_refused(function, line, words):
    with pytest.raises(md.Error, match=words) as refusal:
        md.trace(function, V)
    assert refusal.value.location.line == function.__code__.co_firstlineno + line


def test_the_remedies_work():
    check_traced(lambda a, b: (logged_in_an_array(a), either_copy(b)), V * 9, V)


def checked(v, keys):
    if not v[0] > 0:
        raise ValueError("it must begin above 0")
    for i in range(len(v)):
        assert v[i] < 5, "it is too large"
        v[i] = math.sqrt(v[i]) + v[: keys[i]].max()


@pytest.mark.slow
def test_a_run_stops_where_python_would_raise():
    keys = np.ones(8, int)
    plan = md.plan(md.trace(checked, V, keys), mesh_of(x=2))
    for at, value, ends, line, words in [
        (0, -1, keys, 2, "ValueError: it must begin above 0"),
        (3, 7, keys, 4, "AssertionError: it is too large"),
        (3, -1, keys, 5, "math.sqrt is outside its domain"),
        (3, 1, keys * 0, 5, "an empty slice has no extremum"),
    ]:
        (v := V.copy())[at] = value
        with pytest.raises(md.Error, match=re.escape(f":{checked.__code__.co_firstlineno + line}: {words}")):
            plan.run(v, ends, timeout=TIME_LIMIT)


def reporting(u, steps, folder):
    energies = []
    for t in range(steps):
        u *= 0.99
        if t % 50 == 0:
            print("step %3d" % t, f"{u.max():.4f}")  # noqa: UP031
            np.save(f"{folder}/u_{t:04d}.npy", u)
        energies.append((t, u @ u))
    return energies


@pytest.mark.slow
def test_output_and_a_history_under_jit(capsys, tmp_path):
    expected, printed = reporting(V.copy(), 101, str(tmp_path)), capsys.readouterr().out
    (tmp_path / "u_0100.npy").rename(tmp_path / "expected.npy")
    energies = md.jit(mesh_of(x=2))(reporting)(V.copy(), 101, str(tmp_path))
    assert capsys.readouterr().out == printed
    np.testing.assert_array_equal(np.load(tmp_path / "u_0100.npy"), np.load(tmp_path / "expected.npy"))
    np.testing.assert_allclose(energies, expected)
    assert list(map(type, energies[-1])) == [int, np.float64]


def swapping(u, v, n, steps):
    for _ in range(steps):
        for i in range(1, n - 1):
            v[i] = (u[i - 1] + u[i + 1]) / 2
        u, v = v, u
    return u


@pytest.mark.slow
def test_a_count_of_steps_stays_free_and_a_size_is_fixed():
    function = md.jit(mesh_of(x=2))(swapping)
    plans = []
    for steps in (0, 3, 8):
        ours, theirs = ([V**2, V.copy()] for _ in range(2))
        np.testing.assert_array_equal(function(*ours, 8, steps), swapping(*theirs, 8, steps))
        np.testing.assert_array_equal(ours, theirs)
        plans.append(function.plan(*ours, 8, steps))
    assert all([formal.value for formal in each.program.formals[2:]] == [8, None] for each in plans)
