"""Long sums, products and running totals are at least as accurate as JAX's own."""

from functools import partial

import numpy as np
import pytest

import meshdsl as md
from tests.harness import TIME_LIMIT, mesh_of

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax


def results_of(cases, exact=False):
    """Ours and JAX's, for each function and its argument."""

    def together(*args):
        return [case[0](x) for case, x in zip(cases, args, strict=True)]

    args, mesh = [case[1] for case in cases], mesh_of(x=2)
    with jax.enable_x64():
        plan = md.plan(md.from_jax(together, *args), mesh, *[mesh.exact_floats()] * exact)
        theirs = map(np.asarray, jax.jit(together)(*args))
        return zip(plan.run(*args, timeout=TIME_LIMIT), theirs, strict=True)


def assert_as_accurate(cases, exact=False):
    """A case is a function, its argument, and NumPy's function, which gets that in extended precision."""
    for at, (ours, theirs) in enumerate(results_of(cases, exact)):
        _, x, reference = cases[at]
        wide = np.clongdouble if x.dtype.kind == "c" else np.longdouble
        true = reference(x.astype(np.result_type(wide, float) if x.itemsize > 2 else float).astype(wide))
        errors = [np.max(abs(each.astype(complex) - true) / abs(true)) for each in (ours, theirs)]
        assert ours.dtype == theirs.dtype
        assert errors[0] <= errors[1] + 4 * float(jnp.finfo(ours.dtype).eps), (at, x.dtype, errors)


def uniform(low, high, shape, dtype):
    return np.random.default_rng(0).uniform(low, high, shape).astype(dtype)


def test_running_totals_of_tens_of_millions_equal_jaxs():
    cases = [
        (jnp.cumsum, uniform(1000, 1001, 2**25 + 5, np.float32)),
        (jnp.cumsum, np.full(3_000_001, 0.1)),
        (partial(lax.cumsum, axis=0), uniform(-1, 1, (4099, 3), np.float32)),
        (partial(lax.cumprod, axis=1), uniform(0.999, 1.001, (3, 70_000), np.float32)),
        (jnp.cumsum, uniform(0, 1, 17, np.float32) * (1 + 2j)),
    ]
    for ours, theirs in results_of(cases):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(("dtypes", "exact"), [([jnp.bfloat16, np.float64], False), ([np.float32], True)])
def test_totals_are_as_accurate_as_jaxs(dtypes, exact):
    def reduced(function, start):
        return lambda x: lax.reduce(x, np.array(start, x.dtype), function, (0,))

    def moving_sum(x):
        return lax.reduce_window(x, np.array(0, x.dtype), lax.add, (5000,), (500,), "VALID")

    def windows(x):
        return np.lib.stride_tricks.sliding_window_view(x, 5000)[::500].sum(1)

    cases = []
    for dtype in dtypes:
        tenths = np.full(300_001, 0.1, dtype)
        cases += [
            (partial(lax.cumsum, reverse=True), tenths, lambda x: np.cumsum(x)[::-1]),
            (lax.cumlogsumexp, tenths, lambda x: x + np.log(np.arange(1, len(x) + 1))),
            (reduced(lax.add, 0), tenths, np.sum),
            (reduced(jnp.logaddexp, -np.inf), tenths, lambda x: x[0] + np.log(len(x))),
            (moving_sum, tenths[:8000], windows),
            (lambda x: x @ x, tenths, lambda x: (x * x).sum()),
        ]
    real = dtypes[-1]
    cases += [
        (jnp.prod, np.full((1000, 1001), 1 + 3 * np.finfo(real).eps, real), np.prod),
        (jnp.sum, np.full(1_000_001, 0.1, real) * (1 + 3j), np.sum),
        (lambda z: z @ z, np.full(300_001, 0.1, real) * (1 + 3j), lambda z: (z * z).sum()),
    ]
    assert_as_accurate(cases, exact)


def test_split_scans_and_searches_send_little_and_equal_jaxs():
    def function(x):
        keys = (x * 1e4).astype(int)
        scans = jnp.cumsum(x), lax.cummax(x, reverse=True), lax.cumsum(jnp.round(x), reverse=True)
        return *scans, jnp.isin(keys, jnp.arange(500) * 7), jnp.isin(keys * 1.0, x[:99].round(), invert=True)

    x, mesh = uniform(-1, 1, 8191, np.float32), mesh_of(x=2)
    plan = md.plan(md.from_jax(function, x), mesh, mesh.shard("x", "x"))
    assert plan.cost.bytes_sent < x.nbytes / 20 and sum(plan.cost.flops) < 500 * x.size
    for ours, theirs in zip(plan.run(x, timeout=TIME_LIMIT), function(x), strict=True):
        np.testing.assert_array_equal(ours, theirs)
