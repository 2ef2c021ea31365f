"""The elementwise ops under each policy. The front ends' tests hold them against the frameworks."""

import numpy as np
import pytest

import meshdsl as md
from meshdsl.errors import Location
from meshdsl.tensor.builder import generate
from meshdsl.tensor.elements import read, variables
from meshdsl.tensor.ir import FunctionArgument, FunctionResult, TensorBuilder, TensorFunction, building
from meshdsl.tensor.ops.elementwise import elementwise, formula_of
from meshdsl.tensor.ops.number import Number
from meshdsl.tensor.ops.policy import NUMPY, TORCH, XLA
from meshdsl.tensor.passes import optimize
from tests.harness import TIME_LIMIT, mesh_of

INT8, INT32 = np.dtype(np.int8), np.dtype(np.int32)
LEAST, LARGEST = -(2**31), 2**31 - 1


def folded(name, policy, *numbers):
    return elementwise(name, *(Number.of(each, INT8, policy) for each in numbers))


@pytest.mark.parametrize("policy", [NUMPY, XLA, TORCH])
def test_integer_divisions_agree_unless_the_divisor_is_zero(policy):
    pairs = [(7, 2), (-7, 2), (7, -2), (-128, -1)]
    for name, expected in {
        "floor_divide": [3, -4, -4, -128],
        "trunc_divide": [3, -3, -3, -128],
        "remainder": [1, 1, -1, 0],
        "fmod": [1, -1, 1, 0],
    }.items():
        assert [folded(name, policy, *pair).known for pair in pairs] == expected


def test_a_zero_divisor_follows_the_policy():
    assert [folded(name, NUMPY, 7, 0).known for name in ("trunc_divide", "fmod")] == [0, 0]
    assert [folded(name, XLA, 7, 0).known for name in ("trunc_divide", "fmod")] == [-1, 7]
    assert "divided by zero" in dict(folded("fmod", TORCH, 7, 0).scalar.attributes)["msg"]


def test_only_xla_orders_complex_numbers():
    assert formula_of("maximum", np.dtype(complex), XLA)
    with pytest.raises(TypeError, match="maximum isn't defined for complex128"):
        elementwise("maximum", *[Number.of(1j, np.dtype(complex), NUMPY)] * 2)


def test_special_values_follow_the_policy():
    data = np.array([np.nan, -0.0, -4, 1e10], np.float32)
    cases = [
        (NUMPY, lambda x: elementwise("sign", x), [np.nan, 0.0, -1, 1]),
        (XLA, lambda x: elementwise("sign", x), [np.nan, -0.0, -1, 1]),
        (TORCH, lambda x: elementwise("sign", x), [0.0, 0.0, -1, 1]),
        (NUMPY, lambda x: elementwise("remainder", x, x.like(2)), [np.nan, 0.0, 0.0, 0.0]),
        (TORCH, lambda x: elementwise("remainder", x, x.like(2)), [np.nan, -0.0, -0.0, 0.0]),
        (XLA, lambda x: x.to(INT32), [0, 0, -4, LARGEST]),
        (TORCH, lambda x: x.to(INT32), [LEAST, 0, -4, LEAST]),
        (XLA, lambda x: elementwise("power", x.to(INT32).like(-1), x.to(INT32) - 1), [-1, -1, -1, 1]),
        (XLA, lambda x: elementwise("power", x.to(INT32).like(3), -x.to(INT32)), [1, 1, 81, 0]),
    ]
    where = Location(__file__)
    with building(TensorBuilder(where, "y")) as builder:
        argument = FunctionArgument(data.shape, data.dtype)
        argument.name = "x"
        numbers = [op(Number(read(argument, variables(1)), data.dtype, policy)) for policy, op, _ in cases]
        outputs = [
            FunctionResult(generate(data.shape, each.dtype, each.scalar), each.dtype) for each in numbers
        ]
    program = md.Program(optimize(TensorFunction("cases", where, [argument], builder.blocks[0], outputs)))
    results = md.plan(program, mesh_of(x=1)).run(data, timeout=TIME_LIMIT)
    for result, (_, _, expected) in zip(results, cases, strict=True):
        assert repr(result) == repr(np.array(expected, result.dtype))  # It tells -0 from 0.
