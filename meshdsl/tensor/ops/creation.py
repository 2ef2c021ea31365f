"""Tensors that follow from a scalar expression: fills, index ranges and converted copies."""

from collections.abc import Sequence

from meshdsl.scalar.expressions import Scalar
from meshdsl.tensor.builder import generate
from meshdsl.tensor.dtypes import INT, DType
from meshdsl.tensor.elements import read, variable, variables
from meshdsl.tensor.ir import Value
from meshdsl.tensor.ops.casts import converted
from meshdsl.tensor.ops.policy import XLA
from meshdsl.tensor.ops.scalars import from_index, literal


def element(value: Value) -> Scalar:
    """Its element at (d0, d1, …)."""
    return read(value, variables(len(value.shape)))


def zeros(shape: Sequence[int], dtype: DType) -> Value:
    return generate(shape, dtype, literal(0, dtype))


def iota(shape: Sequence[int], dim: int) -> Value:
    """Each element is its index along `dim`."""
    return generate(shape, INT, from_index(variable(dim)))


def read_as(value: Value, indices: Sequence[Scalar | int], dtype: DType) -> Scalar:
    """An element, converted to or from an accumulator's type. The frameworks agree on such casts."""
    return converted(read(value, indices), value.dtype, dtype, XLA)


def cast(value: Value, dtype: DType) -> Value:
    """All elements, as `read_as` converts them."""
    at = variables(len(value.shape))
    return value if value.dtype == dtype else generate(value.shape, dtype, read_as(value, at, dtype))
