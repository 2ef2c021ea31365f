"""Each finding of the tensor IR's verifier."""

import re

import numpy as np
import pytest

from meshdsl.scalar.expressions import constant
from meshdsl.support.passes import InvalidIR
from meshdsl.tensor.builder import assign, branch, for_loop, while_loop
from meshdsl.tensor.elements import read, variables
from meshdsl.tensor.ir import (
    AnnotateOp,
    AssertOp,
    ContractOp,
    EmptyOp,
    GenerateOp,
    OpResult,
    PadOp,
    ReshapeOp,
    ScalarOp,
    current_builder,
)
from meshdsl.tensor.ops.scalars import TRUE, literal
from meshdsl.tensor.verifier import verify_tensor_function
from tests.tensor.functions import F32, built, elementwise

D0, D1 = variables(2)
ONE = literal(1, F32)


def leaked(x):
    made = []
    branch(TRUE, lambda: made.append(elementwise("add", x, x)) or made, lambda: [x])
    return made[0]


def twice(x):
    current_builder().blocks[0].ops.append(value := elementwise("add", x, x))
    return value


def short_contraction(x):
    return ContractOp([OpResult(x.shape, F32)], [x], (4, 2), (D0,), [ONE]).results[0]


FAULTS = {
    "is used where it isn't defined": leaked,
    "is read where it isn't defined": lambda x: elementwise("add", x, leaked(x)),
    "is defined twice": twice,
    "has no memory": lambda x: ScalarOp((), F32, ONE),
    "the scalar d1 is used outside its scope": lambda x: GenerateOp((8,), F32, read(x, [D1])),
    "is read with the subscripts ['index', 'index']": lambda x: GenerateOp((8,), F32, read(x, [D0, D0])),
    "is given elements of f32": lambda x: GenerateOp((8,), np.dtype(np.int32), ONE),
    "can't be made of a f32(8,)": lambda x: ReshapeOp((3, 3), F32, x),
    "can't be made of a f32(4,)": lambda x: PadOp((6,), F32, EmptyOp((4,), F32), (1,), constant(0)),
    "can't be made of a f32(2,)": lambda x: AnnotateOp((8,), F32, EmptyOp((2,), F32), {}),
    "an update stores the ranks and types": lambda x: assign(x, (8,), [D0, D0], ONE),
    "a contraction's first loops": short_contraction,
    "a loop's bounds must be indices": lambda x: for_loop(TRUE, [x], lambda _, state: state, "i")[0],
    "same shapes and types": lambda x: while_loop([x], lambda _: TRUE, lambda _: [EmptyOp((2,), F32)])[0],
    "a condition has the type f32": lambda x: AssertOp(ONE, "") and x,
}


@pytest.mark.parametrize("finding", FAULTS)
def test_a_fault_is_found(finding):
    with pytest.raises(InvalidIR, match=re.escape(finding)):
        verify_tensor_function(built(lambda x: [FAULTS[finding](x)], x=(8,)))
