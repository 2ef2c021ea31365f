"""A block: one line of complex numbers in each lane of a vector, with real and imaginary parts apart.

All lanes do the same arithmetic, so butterflies need no shuffles, and all lines are rounded alike.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from mlir import ir
from mlir.dialects import arith, bufferization, memref, vector

from meshdsl.mlir.indices import DYNAMIC, Index, index
from meshdsl.mlir.memrefs import ALIGNMENT, element_bytes


@dataclass(frozen=True)
class ComplexVector:
    real: ir.Value
    imag: ir.Value

    def __add__(self, other: Self) -> "ComplexVector":
        return ComplexVector(arith.addf(self.real, other.real), arith.addf(self.imag, other.imag))

    def __sub__(self, other: Self) -> "ComplexVector":
        return ComplexVector(arith.subf(self.real, other.real), arith.subf(self.imag, other.imag))

    def __mul__(self, other: Self) -> "ComplexVector":
        return self.turned().scaled(other.imag).plus_scaled(self, other.real)

    def turned(self) -> "ComplexVector":
        """Times i."""
        return ComplexVector(arith.negf(self.imag), self.real)

    def conjugate(self) -> "ComplexVector":
        return ComplexVector(self.real, arith.negf(self.imag))

    def scaled(self, factor: ir.Value) -> "ComplexVector":
        return ComplexVector(arith.mulf(self.real, factor), arith.mulf(self.imag, factor))

    def plus_scaled(self, other: "ComplexVector", factor: ir.Value) -> "ComplexVector":
        return ComplexVector(
            vector.fma(other.real, factor, self.real), vector.fma(other.imag, factor, self.imag)
        )


def block_type(element: ir.Type, length: int = DYNAMIC) -> ir.MemRefType:
    """Its vectors fill a cache line. LLVM splits them where the processor's are shorter."""
    return ir.MemRefType.get([length, 2, ALIGNMENT // element_bytes(element)], element)


class Block:
    """Indexing it by a position along the lines builds loads and stores."""

    def __init__(self, memory: ir.Value) -> None:
        self.memory, self.element, self.lanes = memory, memory.type.element_type, memory.type.shape[-1]
        self.vector = ir.VectorType.get([self.lanes], self.element)

    def __getitem__(self, at: Index) -> ComplexVector:
        return ComplexVector(
            *(vector.load(self.vector, self.memory, _indices(at, part, 0)) for part in (0, 1))
        )

    def __setitem__(self, at: Index, number: ComplexVector) -> None:
        for part, value in enumerate((number.real, number.imag)):
            vector.store(value, self.memory, _indices(at, part, 0))

    def splat(self, number: float) -> ir.Value:
        return vector.broadcast(self.vector, arith.constant(self.element, float(number)))

    def table(self, numbers: Any) -> ir.Value:
        """Complex constants, rounded to the block's type, for `look_up`."""
        parts = np.stack([numbers.real, numbers.imag], -1)
        return constant_buffer(parts.astype(f"f{element_bytes(self.element)}"), self.element)

    def look_up(self, table: ir.Value, *at: Index) -> ComplexVector:
        parts = (memref.load(table, _indices(*at, part)) for part in (0, 1))
        return ComplexVector(*(vector.broadcast(self.vector, each) for each in parts))


def constant_buffer(values: Any, element: ir.Type) -> ir.Value:
    type = ir.RankedTensorType.get(values.shape, element)
    constant = arith.constant(type, ir.DenseElementsAttr.get(np.ascontiguousarray(values), type=type))
    return bufferization.to_buffer(ir.MemRefType.get(values.shape, element), constant, read_only=True)


def _indices(*numbers: Index) -> list[ir.Value]:
    return list(map(index, numbers))
