"""Order statistics, flat subscripts and the less common arguments give NumPy's results on real ranks."""

import numpy as np
import pytest

import meshdsl as md
from tests.frontends.numpy.checking import check_expressions, check_traced

RANDOM = np.random.default_rng(0)
X, KEYS = RANDOM.normal(size=(4, 6)), RANDOM.integers(-7, 12, 6)
HOLED = np.where([[0] * 6, [1] * 6, [0, 1, 0, 0, 0, 0], [1, 0, 1, 0, 0, 0]], np.nan, X).astype(np.float32)


@pytest.mark.slow
def test_order_statistics():
    check_expressions(
        [
            "np.median(h[:, 1:], 1, keepdims=True)",
            "np.percentile(h, [[0, 30], [62.5, 100]], 1)",
            "np.quantile(k, [0.3, 0.5], method='nearest')",
            "np.nanpercentile(h, 40, 1)",
            "np.quantile(x, abs(np.sin(x[0, :2])), 0)",
            "np.lexsort((k, k % 2))",
            "np.nanargmin(h, 0)",
        ],
        x=X,
        h=HOLED,
        k=KEYS,
    )


@pytest.mark.slow
def test_less_common_functions_and_arguments():
    check_expressions(
        [
            "np.gradient(x, k + 20 * np.arange(6), axis=1, edge_order=2)",
            "np.unwrap(x * 5, axis=0)",
            "np.ediff1d(k, 7, [1, 2])",
            "np.polyder(x[0], 2)",
            "np.interp(x, k + 0.1 * np.arange(6), x[0], period=5)",
            "np.geomspace(-abs(x[0, 0]), -9, 4)",
            "np.cov(x, fweights=abs(k), aweights=x[0] ** 2)",
            "np.average(x, 1, k, returned=True)",
            "np.histogramdd(x.T[:, :3], (2, 3, 2), density=True, weights=abs(k))",
            "np.bincount([0, 4, 4, 1], x[:, 0])",
            "np.choose(k, x, mode='wrap')",
            "np.ravel_multi_index((k, k * 2), (4, 5), ('clip', 'wrap'))",
            "np.add.reduceat(x, np.sort(k[:4] % 6), 1)",
            "np.resize(k, (3, 5))",
            "np.diagflat(x[:2, :1], -1)",
            "x.compress([0, 1, 1], 1)",
            "np.extract(x > 0, x).sum()",
        ],
        x=X,
        k=KEYS,
    )


def test_flat_subscripts_items_and_positional_outputs():
    def function(x, k):
        turned, small = x.T, x[0].astype(np.float32)
        turned.flat[::5] = k[:2]
        turned.flat[k[0]] += 1
        x.flat[x.flat < -1] = 0
        np.put(x, [30, -2], 9, mode="clip")
        x[3:].flat = [1, 2]
        np.clip(x[1], -0.5, 0.5, x[2])
        x[:2].sum(0, None, small)
        first, second = k[:2].tolist()
        return turned.flat[3:9], np.sum(turned.flat), small * x.item(7), small + first * second

    check_traced(function, X, KEYS)


@pytest.mark.slow
def test_statistics_of_a_selection():
    check_expressions(
        [
            "np.percentile(h[h > -1], [25, 50])",
            "np.median(k[k > 99])",
            "x[x[:, 0] > -1].shape",
            "np.average(x[0, k > 0], weights=k[k > 0])",
            "np.dot(h[2, h[2] < 9], x[0, h[2] < 9])",
            "np.linalg.norm(x[x[:, 0] > -1] @ x.T, axis=1).max()",
            "np.argmin(x[x > 0])",
            "np.flatnonzero(k > 0)[-1]",
            "np.bincount(k[k >= 0], minlength=12)",
            "np.histogram(h[h > -1], 3)",
        ],
        x=X,
        h=HOLED,
        k=KEYS,
    )


def test_selected_subscripts_read_and_update():
    def function(x, k):
        inside = (k >= 0) & (k < 6)
        np.add.at(x[0], k[inside], x[1, inside])
        i, j = np.nonzero(x[:-1] > 0.5)
        x[i + 1, j] = x[i, j] * x[0][j]
        x.T[k[inside] // 2, 2:] = 7
        return len(i)

    check_traced(function, X, np.array([3, 40, 3, -9, 5, 1]))


def test_lists_types_and_shapes_in_plain_python():
    def spread(line, weight):
        return [min(line[0], line[1]), np.ptp(line) * weight]

    def function(x):
        scratch, shaped = np.ndarray((2, 6), np.float32), x + 1
        scratch[:] = np.maximum.reduce([x[:2], x[2:]])
        shaped[0, 1:] = np.float32(np.linalg.norm([x[0, 0], x[1, 1]]))
        shaped.shape = (2, -1, 3)
        assert isinstance(scratch, np.ndarray)
        return np.int8(scratch * 9), np.apply_along_axis(spread, 1, shaped, 2)

    check_traced(function, X)


def test_a_shape_does_not_change_under_a_view():
    def function(x):
        shaped = x + 1
        row = shaped[0]
        shaped.shape = -1
        return row

    with pytest.raises(md.Error, match=r"Write a = a.reshape"):
        md.trace(function, X)


def test_lengths_and_shifts_that_change_in_a_loop():
    def function(x, k):
        found = np.zeros(13)
        for i in range(13):
            found[i] = np.roll(x, (i, k[0]), (1, 0))[0, 0]
        for i in range(3, 6):
            found[i] += np.array_equal(x.ravel()[:i], x[0, :4])
        return found

    check_traced(function, X, KEYS)
