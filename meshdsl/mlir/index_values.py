"""Sizes, offsets and subscripts in IR that is being built."""

from typing import TypeAlias

from mlir import ir
from mlir.dialects import arith

DYNAMIC = -(2**63)
"""In a list of static sizes, offsets or strides, it stands for the next operand."""

Number: TypeAlias = int | ir.Value
"""A Python integer while it is known, and else the value that will hold it."""


def index(number: Number) -> ir.Value:
    return arith.constant(ir.IndexType.get(), number) if isinstance(number, int) else number
