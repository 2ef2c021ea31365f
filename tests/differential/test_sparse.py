"""Random sparse matrices under random cuts, with idle ranks, NaN and infinities. Results must be equal."""

import os

import numpy as np
import pytest
import scipy.sparse as sp

import meshdsl as md
from tests.harness import TIME_LIMIT, fast_links
from tests.sparse.matrices import awkward, whole_numbers

CASES = max(3, int(os.environ.get("MESHDSL_CASES", "0")) // 50)


def products(A, x, Y):
    y = A @ x
    return y, Y @ A, A.multiply(y[:, None]) @ x, A.diagonal()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(CASES))
def test_products_equal_scipys(seed):
    generator, kind = np.random.default_rng(seed), (sp.csr_array, sp.csc_array, sp.coo_array)[seed % 3]
    rows, columns = generator.integers(6, 30, 2).tolist()
    A, x, Y = awkward(kind, (rows, columns), seed=seed), whole_numbers(columns), whole_numbers(3, rows)
    for array in (A.data, x, Y):
        array.flat[generator.integers(0, array.size)] = generator.choice([np.nan, np.inf, -np.inf])

    mesh = fast_links(4).mesh(a=2, b=2)
    axes = [("a",), ("b", "a"), ("a", "b")][generator.integers(3)]
    major = int(kind is sp.csc_array)
    points = np.sort(generator.choice([0, A.shape[major], *range(A.shape[major])], 2 ** len(axes) - 1))
    cut = np.diff([0, *points, A.shape[major]]).tolist()
    directives = [mesh.shard("A", *[axes, None][:: -1 if major else 1], sizes={major: cut})]
    directives += [mesh.shard("x", axes[::-1], reverse=[0] * (seed % 2)), mesh.shard("Y", "b", "a")][
        : seed % 4
    ]

    plan = md.plan(md.trace(products, A, x, Y), mesh, *directives)
    with np.errstate(invalid="ignore"):
        for actual, expected in zip(plan.run(A, x, Y, timeout=TIME_LIMIT), products(A, x, Y), strict=True):
            np.testing.assert_array_equal(actual, expected)
