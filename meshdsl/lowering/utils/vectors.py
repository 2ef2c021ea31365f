"""Build loads, stores and masks of the host's vectors, on flat memory."""

import numpy as np
from mlir import ir
from mlir.dialects import arith, vector

from meshdsl.lowering.hardware import hardware
from meshdsl.mlir.build import convert_float, integer
from meshdsl.mlir.indices import Index, index
from meshdsl.mlir.memrefs import element_bytes


def lanes(element: ir.Type) -> int:
    return hardware().vector_bytes // element_bytes(element)


def vector_of(element: ir.Type) -> ir.VectorType:
    return ir.VectorType.get([lanes(element)], element)


def zeros(type: ir.VectorType) -> ir.Value:
    element = type.element_type
    zero = (ir.FloatAttr if isinstance(element, ir.FloatType) else ir.IntegerAttr).get(element, 0)
    return arith.constant(type, ir.DenseElementsAttr.get_splat(type, zero))


def prefix_mask(element: ir.Type, count: Index) -> ir.Value:
    """A mask of the first `count` lanes. The count may be negative, or more than there are lanes."""
    type = ir.VectorType.get([lanes(element)], integer(32))
    ramp = np.arange(lanes(element), dtype=np.int32)
    numbers = arith.constant(type, ir.DenseElementsAttr.get(ramp, type=type))
    limit = vector.broadcast(type, arith.index_cast(integer(32), index(count)))
    return arith.cmpi(arith.CmpIPredicate.slt, numbers, limit)


def load(memory: ir.Value, at: Index, mask: ir.Value | None = None, wide: ir.Type | None = None) -> ir.Value:
    """Masked-off lanes are 0, and their memory isn't read. Given `wide`, the elements are extended to it."""
    element = memory.type.element_type
    type = ir.VectorType.get([lanes(wide or element)], element)
    if mask is None:
        loaded = vector.load(type, memory, [index(at)])
    else:
        loaded = vector.maskedload(type, memory, [index(at)], mask, zeros(type))
    return convert_float(loaded, vector_of(wide or element))


def store(value: ir.Value, memory: ir.Value, at: Index, mask: ir.Value | None = None) -> None:
    if mask is None:
        vector.store(value, memory, [index(at)])
    else:
        vector.maskedstore(memory, [index(at)], mask, value)
