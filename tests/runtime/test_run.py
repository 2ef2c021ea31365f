"""Runs on local ranks."""

import numpy as np
import pytest

from meshdsl.runtime.run import run, timed
from meshdsl.support.element_types import DTYPES
from tests.runtime.jobs import TIME_LIMIT, buffer, generic, increment, job, shift


@pytest.mark.slow
@pytest.mark.parametrize("element", ["i1", "ui8", "bf16", "index", "f64", "complex<f64>"])
def test_messages_carry_any_element_type(element):
    x = np.random.default_rng(0).integers(0, 2 if element == "i1" else 100, 12).astype(DTYPES[element])
    y = run(shift(element, [0, 5, 5, 12]), [x], timeout=TIME_LIMIT)
    assert y.dtype == x.dtype
    np.testing.assert_array_equal(y, np.roll(x, 7))


def test_large_messages_do_not_deadlock():
    x = np.arange(3_000_000, dtype=np.float64)
    y = run(shift("f64", [0, 900_000, 2_000_000, 3_000_000]), [x], timeout=TIME_LIMIT)
    np.testing.assert_array_equal(y, np.roll(x, 1_000_000))


@pytest.mark.parametrize("halo", [0, 2])
def test_mutable_arguments_change_in_place(halo):
    whole = np.arange(32, dtype=np.int32).reshape(8, 4)
    expected = whole + np.array([5, 0, 5, 0])
    assert run(increment(halo=halo), [whole[:, ::2], 5], timeout=TIME_LIMIT) is None
    np.testing.assert_array_equal(whole, expected)


def test_replicas_of_a_mutable_argument_are_updated_once():
    u = buffer("u", "mutable", "100000xf32", ranks=3)
    doubled = job([u], generic("%u_end", [], "%u : 100000xf32", "%r = arith.addf %o, %o : f32"))
    values = np.ones(100000, np.float32)
    run(doubled, [values], timeout=TIME_LIMIT)
    assert (values == 2).all()


def test_parameters_scalars_and_several_results():
    weights = np.arange(5, dtype=np.float32)
    cuts = [0, 1, 3, 5]
    buffers = [
        buffer("x", "input", "5xf32", cuts=cuts),
        buffer("s", "input", "f32", ranks=3),
        buffer("w", "parameter", "5xf32", cuts=cuts, data=weights),
        buffer("y", "result", "5xf32", cuts=cuts),
        buffer("t", "result", "f32", ranks=3),
    ]
    code = generic("%y_end", ["%x : ?xf32", "%w : ?xf32"], "%y : ?xf32", "%r = arith.mulf %a, %b : f32")
    code += generic("%t_end", ["%s : 1xf32"], "%t : 1xf32", "%r = arith.negf %a : f32")
    x = np.broadcast_to(np.float32(3), 5)  # Read-only, and not contiguous.
    y, t = run(job(buffers, code), [x, 2], timeout=TIME_LIMIT)
    np.testing.assert_array_equal(y, 3 * weights)
    assert t.shape == ()
    assert t == -2


def test_timing_leaves_the_result_of_one_call():
    u = np.zeros((8, 2), np.uint32)
    result, seconds = timed(increment(), [u, 1], 4, timeout=TIME_LIMIT)
    assert result is None
    assert seconds > 0
    assert (u == 1).all()
