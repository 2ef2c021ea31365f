"""Awkward sparse matrices, and a check of traced functions against SciPy."""

import copy

import numpy as np
import scipy.sparse as sp

import meshdsl as md
from tests.frontends.numpy.checking import assert_as_numpy, flat, on_numpy
from tests.harness import TIME_LIMIT, as_tuple, fast_links


def awkward(kind=sp.csr_array, shape=(13, 11), dtype=np.float64, seed=0):
    """With duplicates, unsorted indices, explicit zeros and empty rows. Its sums are exact in any order."""
    generator, is_csc = np.random.default_rng(seed), kind.__name__.startswith("csc")
    major, minor = shape[::-1] if is_csc else shape
    lengths = generator.integers(0, 7, major) * (generator.random(major) < 0.7)
    indptr, indices = np.r_[0, lengths.cumsum()], generator.integers(0, minor, lengths.sum())
    data = generator.integers(-3, 4, len(indices)).astype(dtype)
    if kind.__name__.startswith("coo"):
        order = generator.permutation(len(data))
        return kind((data[order], (np.repeat(np.arange(major), lengths)[order], indices[order])), shape=shape)
    if is_csc or kind.__name__.startswith("csr"):
        return kind((data, indices, indptr), shape=shape)
    return kind(sp.csr_array((data, indices, indptr), shape=shape).toarray())


def skewed(rows=400):
    """Three rows hold most of the entries."""
    lengths = np.ones(rows, int)
    lengths[[0, 1, 7]] = 3000
    generator = np.random.default_rng(0)
    arrays = (
        generator.random(lengths.sum()),
        generator.integers(0, rows, lengths.sum()),
        np.r_[0, lengths.cumsum()],
    )
    return sp.csr_array(arrays, shape=(rows, rows))


def whole_numbers(*shape, dtype=np.float64):
    return np.random.default_rng(1).integers(-3, 4, shape).astype(dtype)


def check_sparse(function, *args, mesh=None, directives=()):
    """Gives the plan. SciPy gets copies, as some of its methods sum duplicates in place."""
    plan = md.plan(md.trace(function, *args), mesh or fast_links(3).mesh(x=3), *directives)
    results = as_tuple(plan.run(*flat(args), timeout=TIME_LIMIT))
    expected = on_numpy(function, *copy.deepcopy(args))
    named = expected if isinstance(expected, dict) else dict(enumerate(flat(expected)))
    for actual, (what, wanted) in zip(results, named.items(), strict=True):
        assert_as_numpy(actual, wanted, str(what))
    return plan


def check_sparse_expressions(expressions, **operands):
    """All in one program. Each gets its own copy of a plain operand."""

    def function(operands):
        def fresh():
            return {
                key: x.copy() if type(x).__module__.startswith("scipy") else x for key, x in operands.items()
            }

        return {text: eval(text, {"np": np, "sp": sp, **fresh()}) for text in expressions}

    return check_sparse(function, operands)
