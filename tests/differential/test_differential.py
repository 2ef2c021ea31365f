"""Random cases on real ranks, against the sequential program as upstream MLIR runs it.

MESHDSL_CASES=5000 runs more of them, and other ones each time.
"""

import os
import random

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, event, given, note, settings

import meshdsl as md
from meshdsl.support.element_types import DTYPES
from tests.differential.cases import cases
from tests.harness import TIME_LIMIT, as_tuple, mesh_of
from tests.runtime.launching import launch
from tests.sequential import run_sequential

pytestmark = pytest.mark.slow

WIDER = {"f16": "f64", "bf16": "f64", "f32": "f64", "complex<f32>": "complex<f64>"}
COUNT = int(os.environ.get("MESHDSL_CASES", 0))


def outcome(function, args):
    """The results, and then the arguments as it leaves them."""
    return [*as_tuple(function(*args)), *args]


def awkward(array, formal, rng):
    """The same values in other memory: strided, reversed, column-major or read-only."""
    layouts = [
        np.copy,
        np.asfortranarray,
        lambda x: np.stack([x, x], -1)[..., 1],
        lambda x: np.flip(np.flip(x).copy()),
    ]
    array = rng.choice(layouts)(array) if array.ndim else array.copy()
    array.flags.writeable = formal.kind == "memref" or rng.random() < 0.5
    return array


def are_equal(ours, theirs):
    def comparable(array):
        array = np.asarray(array)
        if array.dtype.kind in "iub":
            return array.view(f"u{array.itemsize}")
        wide = array.astype(np.complex128)
        # Which part of a complex product with an infinite factor is NaN depends on its grouping.
        return np.where(np.isfinite(wide), wide, np.nan) if array.dtype.kind == "c" else wide.real

    pairs = zip(map(comparable, ours), map(comparable, theirs), strict=True)
    return all(np.array_equal(*pair, equal_nan=True) for pair in pairs)


def was_rounded(case, args, expected):
    if case.element not in WIDER:
        sizes = [np.abs(each[np.isfinite(each)]).max(initial=0) for each in map(np.asarray, expected)]
        return "f64" in case.element and max(sizes) > 2**50
    wider = WIDER[case.element]
    wide = [each.astype(DTYPES[wider]) for each in args]
    return not are_equal(outcome(lambda *x: run_sequential(case.text(wider), *x), wide), expected)


def check_case(case, refusals):
    plan, rng = case.plan(refusals), random.Random(case.seed)
    args, formals = case.arguments(plan.program), plan.program.formals
    ours = [awkward(*pair, rng) for pair in zip(args, formals, strict=True)]
    for at, formal in enumerate(formals):  # Tensor arguments may overlap.
        twins = [each for each in range(at) if formals[each].shape == formal.shape]
        if twins and formal.kind == "tensor" and rng.random() < 0.2:
            args[at], ours[at] = args[twins[0]], ours[twins[0]]
    expected = outcome(lambda *x: run_sequential(case.text(), *x), [each.copy() for each in args])
    actual = outcome(lambda *x: plan.run(*x, timeout=TIME_LIMIT), ours)
    if are_equal(actual, expected):
        return "exact"
    assert was_rounded(case, args, expected), f"{plan.explain()}\n{actual}\n{expected}"
    # A sum that is rounded depends on its order. One rank can keep that order, and must give the same bits.
    alone = mesh_of(x=1)
    exact = md.plan(plan.program, alone, alone.exact_floats())
    assert are_equal(
        outcome(lambda *x: exact.run(*x, timeout=TIME_LIMIT), [each.copy() for each in args]), expected
    )
    return "rounded, so judged on one rank"


@settings(
    max_examples=COUNT or 50,
    derandomize=not COUNT,
    database=None,
    phases=[Phase.generate],
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(cases)
def test_equals_the_sequential_program(refusals, case):
    note(case.text())
    event(check_case(case, refusals))


@pytest.mark.parametrize("first", range(0, COUNT // 25 or 8, 8))
def test_replicas_and_repeated_runs_agree_bit_for_bit(first):
    """Eight programs a launch, so that each ends within its time limit."""
    done = launch(4, "tests.differential.replicas", first, first + 8)
    assert done.stdout.count("agreed") == 4, done.stderr
