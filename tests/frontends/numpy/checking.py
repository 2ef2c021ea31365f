"""Trace NumPy functions, run them on real ranks, and hold them against NumPy itself."""

import copy
import inspect
import warnings

import numpy as np

import meshdsl as md
from meshdsl.frontends.numpy import trees
from tests.harness import TIME_LIMIT, as_tuple, fast_links


def flat(tree):
    return [leaf for _, leaf in trees.leaves(tree)]


def assert_as_numpy(actual, expected, what):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), what
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected, err_msg=what)
    else:
        tolerance = np.finfo(expected.dtype).eps ** 0.7
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=what)


def on_numpy(function, *args):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return function(*args)


def check_traced(function, *args, mesh=None, directives=()):
    """Results and arguments must end as NumPy leaves them, and have its types. Gives the plan."""
    plan = md.plan(md.trace(function, *args), mesh or fast_links(3).mesh(x=3), *directives)
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    results, expected = as_tuple(plan.run(*flat(ours), timeout=TIME_LIMIT)), on_numpy(function, *theirs)
    pairs = zip(
        [*results, *flat(ours)], trees.leaves(expected, "result") + trees.leaves(theirs, "args"), strict=True
    )
    for actual, (what, wanted) in pairs:
        assert_as_numpy(actual, wanted, what)
    return plan


def check_expressions(expressions, **arrays):
    """All in one program, since compiling takes most of the time."""

    def function(*args):
        scope = dict(zip(arrays, args, strict=True))
        return {text: eval(text, {"np": np, "md": md, **scope}) for text in expressions}

    kind = inspect.Parameter.POSITIONAL_ONLY
    function.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in arrays])
    return check_traced(function, *arrays.values())
