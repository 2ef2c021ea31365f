"""Recognise index arrays that only count, as `arange` does. As formulas, they show which rows are local."""

import numpy as np

from meshdsl.scalar.expressions import Scalar, constant
from meshdsl.support.element_types import Array
from meshdsl.tensor.dtypes import INT
from meshdsl.tensor.elements import as_read, evaluated, reads_arrays, rewritten, variables
from meshdsl.tensor.ir import ConstantOp, GenerateOp
from meshdsl.tensor.ops.casts import converted
from meshdsl.tensor.ops.policy import XLA
from meshdsl.tensor.ops.scalars import from_index

_LARGEST = 2**60
_MOST_STEPS = 4


def as_progression(data: Array) -> Scalar | None:
    """The element at (d0, d1, …), if the integers go in equal steps along each dimension."""
    if data.dtype.kind not in "iu" or not data.size or max(-int(data.min()), int(data.max())) > _LARGEST:
        return None
    numbers = data.astype(INT, copy=False)
    total = constant(int(numbers.flat[0]))
    for dim, at in enumerate(variables(data.ndim)):
        steps = np.diff(numbers, axis=dim)
        if steps.size and (steps != steps.flat[0]).any():
            return None
        if steps.any():
            total = at * int(steps.flat[0]) + total
    return converted(from_index(total), INT, data.dtype, XLA)


def without_progressions(index: Scalar, steps: int = _MOST_STEPS) -> Scalar:
    """The index as a formula of its loops, if it is computed in a few steps from progressions alone."""

    def formula(part: Scalar) -> Scalar:
        value, at = as_read(part) or (None, ())
        if isinstance(value, ConstantOp) and (element := as_progression(value.data)):
            return evaluated(element, at)
        if isinstance(value, GenerateOp) and value.shape and steps:
            return without_progressions(evaluated(value.expression, at), steps - 1)
        return part

    return index if reads_arrays(found := rewritten(index, formula)) else found
