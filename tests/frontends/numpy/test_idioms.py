"""Ways of writing that are common in scientific code."""

import numpy as np
import pytest
from scipy import special

from tests.frontends.numpy.checking import check_expressions, check_traced

GENERATOR = np.random.default_rng(0)
A, V = GENERATOR.normal(size=(7, 5)), GENERATOR.normal(size=7)


def test_selections_are_indexed_along_their_other_dimensions():
    def function(a, v):
        walls = a[v > 0, :]
        walls = walls[:, [0, 3, 4, 1, 2]]
        walls[:, 1] *= -1
        a[v > 0, :] = walls
        return walls[:, 2].sum(), (walls[:, 1:] * v[v > 0][:, None]).sum(0)

    check_traced(function, A, V)


def test_the_positions_of_a_mask_index_as_it_does():
    def function(a, v):
        rows, columns = np.where(a > 0.5)
        chosen = np.flatnonzero(v < 0)
        a[rows, columns] *= 2
        a[chosen, 1:] = 0
        v[np.nonzero(v > 1)] = 1
        return rows.sum(), columns.max(), v[chosen].mean(), np.nonzero(np.arange(4) % 2)[0]

    check_traced(function, A, V)


@pytest.mark.slow
def test_functions():
    check_expressions(
        [
            "np.r_[0, v.astype('f4'), v[0].astype('f4')], np.r_[:3, v], np.c_[v, a, np.ones(7)]",
            "np.piecewise(v, [v < 0, v > 1], [lambda x: -x, 1, np.exp]), np.piecewise(a, [a > 0], [2])",
            "np.delete(v, 3), np.delete(a, [0, -1], 1), np.delete(a, slice(None, None, 2))",
            "np.insert(v, 0, 1), np.insert(a, -1, v, 1), np.insert(a, 7, [[1], [2]], 0)",
            "np.histogram2d(v, a[:, 0], (2, 3)), np.histogram2d(v, v, 3, [[-1, 1], [0, 1]], True, abs(v))",
            "np.unravel_index(a.argmax(), a.shape), a[np.triu_indices_from(a, 1)]",
        ],
        a=A,
        v=V,
    )


def test_scipys_ufuncs():
    names = ("erf", "erfc", "ndtr", "expit", "log_expit", "logit")

    def function(v):
        results = [getattr(special, name)(each) for name in names for each in (v, v.astype("f4"))]
        return results, special.xlogy(v > 0, v)

    check_traced(function, V)


def test_an_index_without_dimensions_copies_and_a_scalar_gives_a_view():
    def function(a):
        a[np.array(2)][1] = 7
        a[np.int64(3)][1] = 8
        a[np.array(4)] += 1

    check_traced(function, A)
