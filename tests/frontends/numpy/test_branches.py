"""`md.cond` stays a branch, and means on traced arrays what it does on NumPy's."""

import numpy as np
import pytest

import meshdsl as md
from tests.frontends.numpy.checking import check_traced
from tests.harness import fast_links, sizes
from tests.tensor.functions import assert_reads_back

A = np.random.default_rng(0).normal(size=(6, 7))
A[:, :2] = [[1, 1], [1, -1], [-1, 1], [2, 3], [-2, -2], [3, -1]]  # So that every branch is taken.


def test_on_plain_arrays_it_is_a_python_branch_that_gives_copies():
    x = np.ones(3)
    same = md.cond(x.all(), lambda x: x, lambda x: 1 / 0, x)
    assert same.tolist() == [1, 1, 1] and not np.shares_memory(same, x)
    assert md.cond(False, lambda a, b: a, lambda a, b: b, 1, 2) == 2


@pytest.mark.slow
def test_branches_return_update_and_nest():
    def function(a, b):
        def flip(row):
            old = b * 2
            md.cond(row[1] > 0, lambda: b.fill(row[2]), lambda: None)
            row *= -1
            return {"n": 1, "row": old + b + row}

        def step(i, state):
            before = a + 1
            new = md.cond(a[i, 0] > 0, flip, lambda row: {"row": row, "n": 0}, a[i])
            new["row"] += 1
            return state[0] + new["n"], state[1] + new["row"], state[2] + before

        total, small = a.sum(), a.astype(np.float32)
        either = [md.cond(test, lambda: small.max(), lambda: 2.5) + small for test in (total > 0, total <= 0)]
        looped = md.cond(total < 99, lambda x: md.loop(3, lambda _, y: y * 2, x), lambda x: -x, b)
        fixed = md.cond(a.ndim == 2, lambda: b + 1, lambda: 1 / 0)
        return md.loop(6, step, (0, np.zeros(7), np.zeros((6, 7)))), either, looped, fixed

    assert_reads_back(check_traced(function, A, A[0] + 1).program)


def test_arrays_stay_split_through_a_branch():
    def clipped(g):
        norm = np.linalg.norm(g)
        safe = md.cond(norm > 1, lambda: g / norm, lambda: g)
        return safe

    mesh = fast_links(3).mesh(x=3)
    plan = md.plan(md.trace(clipped, md.spec((30_000,), float)), mesh, mesh.shard("g", "x"))
    assert sizes(plan, "safe") == [10_000] * 3
    assert [step.kind for step in plan.communication] == ["all_reduce"]


def counting(x):
    calls = []
    return md.cond(x[0] > 0, lambda: calls.append(1), lambda: None), x * len(calls)


def rebinding(x):
    factor: int

    def choose(value):
        nonlocal factor
        factor = value

    md.cond(x[0] > 0, lambda: None, lambda: choose(3))
    try:
        return x * factor
    except NameError:
        return x


def handling(x):
    try:
        return md.cond(x[0] > 0, lambda: x, lambda: {}["missing"])
    except KeyError:
        return -x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: md.cond(x > 0, lambda: x, lambda: -x), r"the condition has the shape \(3,\)"),
        (lambda x: md.cond(x[0] > 0, x, -x), "the branches of md.cond are functions"),
        (lambda x: md.cond(x[0] > 0, lambda: (x, x), lambda: x), "a tuple of 2 on one side"),
        (lambda x: md.cond(x[0] > 0, lambda: x, lambda: x[1:]), r"result is float64\[3\] .* float64\[2\]"),
        (lambda x: md.cond(x[0] > 0, lambda: x, lambda: x > 0), r"bool\[3\] on the other"),
        (
            lambda x: md.cond(x[0] > 0, lambda log: log.append(1), lambda _: None, []),
            "a branch on data changes",
        ),
        (counting, 'a branch on data changes "calls"'),
        (rebinding, '"factor" is undefined on one side'),
    ],
)
def test_what_a_program_cannot_branch_on_is_refused(function, message):
    with pytest.raises(md.Error, match=message) as refusal:
        md.trace(function, np.ones(3))
    assert refusal.value.location.file == __file__


def test_an_error_in_one_branch_is_not_handled_for_both():
    with pytest.raises(KeyError):
        md.trace(handling, np.ones(3))
