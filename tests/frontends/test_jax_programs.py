"""JAX programs give JAX's results on real ranks, with their work shared."""

from importlib import import_module

import numpy as np
import pytest

import meshdsl as md
from tests.harness import TIME_LIMIT, as_tuple, assert_same, busiest_share, fast_links

jax = pytest.importorskip("jax")
programs = import_module("tests.frontends.jax_programs")


def checked_plan(make, mesh):
    function, *args = make()
    plan = md.plan(md.from_jax(function, *args), mesh)
    results = as_tuple(plan.run(*jax.tree.leaves(args), timeout=TIME_LIMIT))
    for actual, expected in zip(results, jax.tree.leaves(jax.jit(function)(*args)), strict=True):
        assert actual.dtype == expected.dtype
        assert_same(actual, np.asarray(expected), 1e-4)
    return plan


@pytest.mark.parametrize("make", programs.MODELS, ids=lambda make: make.__name__)
def test_a_model_matches_jax_and_is_distributed(make):
    assert busiest_share(checked_plan(make, fast_links(4).mesh(x=2, y=2))) < 0.35


@pytest.mark.parametrize("make", programs.OPERATIONS, ids=lambda make: make.__name__)
def test_operations_match_jax(make):
    checked_plan(make, fast_links(3).mesh(x=3))


def test_extreme_values_match_jax():
    names = [
        "lax.(div|rem|shift_left|shift_right_arithmetic) int32",
        "(lax.max|lax.min|astype|cholesky|window_start|branch_in_reduce|wrapping_counter) float32",
        "(lax.sqrt|lax.pow|clamp|cholesky) complex64",
        "(gather|scatter_add) uint64",
    ]
    outcomes = list(import_module("tests.conformance.jax_ops").sweep(f"^({'|'.join(names)})$"))
    assert [each for each in outcomes if each[0] != "right"] == []
    assert len(outcomes) == 17
