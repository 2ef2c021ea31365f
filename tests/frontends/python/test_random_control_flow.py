"""Random functions with loops and branches, against NumPy running the same source.

MESHDSL_SEEDS=100:900 tries other seeds.
"""

import copy
import random

import pytest

import meshdsl as md
from tests.frontends.numpy.checking import assert_as_numpy, check_traced, flat
from tests.frontends.python.random_control_flow import RandomControlFlow, defined
from tests.harness import fast_links
from tests.programs.test_random import SEEDS
from tests.tensor.functions import assert_reads_back

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:this loop is unrolled")]

IN_ONE_PROGRAM = 4
AMBIGUOUS_ALIAS = "updated in place"
"""The one refusal that is allowed: data decides which array a variable is, and one of them is written."""


def traceable(seeds):
    cases, refusals = [], []
    for seed in seeds:
        case = RandomControlFlow(random.Random(seed), regions=1 + seed % 2)
        print(f"# Seed {seed}", case.text, sep="\n")
        try:
            md.trace(defined(case.text), *case.args)
            cases.append(case)
        except md.Error as error:
            refusals.append(str(error))
    assert all(AMBIGUOUS_ALIAS in each for each in refusals), refusals
    assert len(refusals) <= 1 + len(seeds) // 5, refusals
    return cases


def together(cases):
    functions = [defined(each.text) for each in cases]
    return lambda given: [function(*args) for function, args in zip(functions, given, strict=True)]


def test_equals_numpy():
    cases = traceable(SEEDS)
    for first in range(0, len(cases), IN_ONE_PROGRAM):
        some = cases[first : first + IN_ONE_PROGRAM]
        assert_reads_back(check_traced(together(some), [each.args for each in some]).program)


def test_equals_numpy_for_other_arrays_and_integers_under_jit():
    for case in traceable(SEEDS[::10]):
        jitted = md.jit(fast_links(2).mesh(x=2))(defined(case.text))
        for args in (case.args, case.arguments()):
            if expected := case.expected(case.text, args):
                results = jitted(*(given := copy.deepcopy(args)))
                for actual, wanted in zip(flat([results, given]), expected, strict=True):
                    assert_as_numpy(actual, wanted, case.text)
