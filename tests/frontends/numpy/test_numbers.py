"""Results that must be NumPy's to the last bit, or no further from the truth than NumPy's."""

import numpy as np
import pytest
from scipy import special

import meshdsl as md
from tests.frontends.numpy.checking import flat, on_numpy
from tests.harness import TIME_LIMIT, as_tuple, fast_links

GENERATOR = np.random.default_rng(0)


def run(function, *args):
    """With the first argument split between two ranks."""
    mesh = fast_links(2).mesh(x=2)
    program = md.trace(function, *args)
    plan = md.plan(program, mesh, mesh.shard(program.args[0].name, "x"))
    return as_tuple(plan.run(*args, timeout=TIME_LIMIT))


def check_equal(function, *args):
    for at, pair in enumerate(zip(run(function, *args), flat(on_numpy(function, *args)), strict=True)):
        np.testing.assert_array_equal(*pair, strict=True, err_msg=f"result {at}")


@pytest.mark.slow
def test_values_on_edges_fall_into_numpys_bins():
    def function(tenths, single):
        return (
            np.histogram(tenths, 60, (-3, 3)),
            np.histogram(single, 10, (0, 1)),
            np.histogram(single, 30),
            np.searchsorted(single, 0.1),
        )

    tenths = np.arange(-30, 31) / 10
    check_equal(function, tenths, tenths.astype(np.float32))


@pytest.mark.slow
def test_a_histogram_of_nan_without_a_range_stops_the_run():
    with pytest.raises(md.Error, match="range of a histogram must be finite"):
        run(lambda a: np.histogram(a)[0], np.array([0, 1, np.nan, 2]))


@pytest.mark.parametrize(("dtype", "digits"), [(np.float32, 10), (np.float64, 22)])
def test_results_that_a_float_can_hold_are_exact(dtype, digits):
    """`floor` and `==` would show the last bit. The arrays are long enough for the vector functions."""
    n = np.tile(np.arange(digits + 1), 12)
    given = [each.astype(dtype) for each in (n, 10.0**n, 2.0 ** (5 * n - 20), n**3)]

    def function(n, tens, twos, cubes):
        return (
            (
                np.log10(tens),
                np.log2(twos),
                np.cbrt(cubes.astype("f4")),
                np.hypot(5 * n, 12 * n),
                abs(8 * n + 15j * n),
            ),
            (10**n, np.exp2(n), cubes ** (n * 0 + 2), np.exp(n * 0), np.cos(n * 0), np.log(n * 0 + 1)),
        )

    expected = [n, 5 * n - 20, n, 13 * n, 17 * n, 10.0**n, 2**n, n**6, n**0, n**0, n * 0]
    for at, (result, wanted) in enumerate(zip(run(function, *given), expected, strict=True)):
        np.testing.assert_array_equal(result, wanted.astype(dtype), err_msg=f"result {at}")


def test_whole_powers_are_rounded_once():
    def function(double, single):
        return [each**n for each in (double, single) for n in (3, 8, -5)]

    x = GENERATOR.normal(size=2000).astype(np.float32)
    expected = function(*[x.astype(np.longdouble)] * 2)
    for result, wanted in zip(run(function, x.astype(float), x), expected, strict=True):
        assert (abs(result - wanted) <= 0.51 * np.spacing(abs(result))).all()


def test_products_overflow_only_where_numpys_do():
    def function(rising, swinging):
        return rising.prod(), swinging.prod(), (rising + 0j).prod()

    check_equal(function, np.arange(1000.0), np.tile(np.float32([2, 0.5]), 5000))


def test_float16_is_accumulated_in_float32():
    def function(h, tiny):
        return (
            h.sum(),
            h.mean(),
            h.std(),
            h @ h,
            np.linalg.norm(tiny),
            np.einsum("i,i,i", tiny, tiny, h * 9000),
        )

    h, tiny = GENERATOR.uniform(1, 2, 20000).astype(np.float16), np.full(20000, 1e-4, np.float16)
    results = run(function, h, tiny)
    assert {each.dtype for each in results} == {h.dtype}
    np.testing.assert_allclose(results, function(h.astype(float), tiny.astype(float)), rtol=1e-3)


def test_grids_and_booleans():
    def function(m):
        return np.mgrid[0.1:2:0.3, 0:1:7j], m**2, np.angle(m), np.pad(m, 1, "mean")

    check_equal(function, np.array([True, False, False, False]))


def test_entr_and_xlog1py_have_scipys_types_and_special_values():
    def function(x, i):
        operands = (x, x.astype("f4"), x.astype("f2"), i, i.astype("i1"), i > 0)
        return [
            (special.entr(each), special.xlog1py(each[:, None], each), special.xlog1py(each, 2.0))
            for each in operands
        ]

    args = np.array([0, -0.0, 1, -1, -2, 0.3, 1e-30, np.inf, -np.inf, np.nan]), np.arange(-2, 4)
    for actual, expected in zip(run(function, *args), flat(on_numpy(function, *args)), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=4 * np.finfo(expected.dtype).eps, strict=True)
        np.testing.assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.slow
def test_vander_rounds_and_overflows_as_numpy_does():
    def function(x, i, z):
        return (
            [np.vander(each) for each in (x, x.astype("f4"), i, i.astype("i1"), i > 0, z)],
            [np.vander(x, columns, increasing=True) for columns in (0, 1, 2, 30)],
        )

    x = np.array([0, -0.0, 0.1, -1.7, 1e30, np.inf, -np.inf, np.nan])
    check_equal(function, x, np.array([0, -3, 100, 2**40 + 1]), GENERATOR.normal(size=12).view(complex))


@pytest.mark.parametrize(("shape", "columns"), [((), 2), ((2, 2), 2), ((2,), -1), ((2,), 1.5)])
def test_vander_takes_a_vector_and_a_count(shape, columns):
    with pytest.raises(md.Error, match="vander"):
        md.trace(lambda x: np.vander(x, columns), np.ones(shape))
