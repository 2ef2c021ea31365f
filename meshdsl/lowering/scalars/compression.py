"""Expand compressing stores for processors without AVX-512, where LLVM would branch on every lane."""

import numpy as np
from mlir import ir
from mlir.dialects import arith, math, memref, vector

from meshdsl.lowering.hardware import hardware
from meshdsl.mlir.build import integer, tensor_type
from meshdsl.mlir.indices import DYNAMIC
from meshdsl.mlir.memrefs import element_bytes
from meshdsl.mlir.rewrite import expand_ops
from meshdsl.mlir.traversal import body

_TABLE = "meshdsl_set_lanes"
"""For each mask of 8 bits, the numbers of the lanes that are set, and then the others'."""
_LANES, _BYTES = 8, 32


def expand_compression(module: ir.Operation) -> None:
    if hardware().vector_bytes < 64:
        expand_ops(module, ["vector.compressstore"], lambda op: _by_permuting(module, op))


def _by_permuting(module: ir.Operation, op: ir.Operation) -> list[ir.Value] | None:
    """Each part of the vector moves its chosen lanes to the front, and stores so many."""
    memory, *row, at, mask, values = op.operands
    element, word, index = values.type.element_type, integer(32), ir.IndexType.get()
    lanes = min(_LANES, _BYTES // element_bytes(element))
    if values.type.rank != 1 or values.type.shape[0] % lanes:
        return None
    table, numbers = _table(module), ir.VectorType.get([lanes], word)
    ramp = arith.constant(numbers, ir.DenseElementsAttr.get(np.arange(lanes, dtype=np.int32), type=numbers))
    for first in range(0, values.type.shape[0], lanes):
        chosen, part = (vector.shuffle(x, x, list(range(first, first + lanes))) for x in (mask, values))
        packed = vector.extract(vector.bitcast(ir.VectorType.get([1], integer(lanes)), chosen), [], [0])
        bits = arith.extui(word, packed)
        order = vector.load(numbers, table, [arith.index_castui(index, bits), arith.constant(index, 0)])
        # LLVM makes one permutation of these.
        sources = (arith.index_castui(index, each) for each in vector.ToElementsOp(order).results)
        front = vector.from_elements(part.type, [vector.extract(part, [x], [DYNAMIC]) for x in sources])
        count = math.ctpop(bits)
        stored = arith.cmpi(arith.CmpIPredicate.slt, ramp, vector.broadcast(numbers, count))
        vector.maskedstore(memory, [*row, at], stored, front)
        at = arith.addi(at, arith.index_castui(index, count))
    return []


def _table(module: ir.Operation) -> ir.Value:
    type = ir.MemRefType.get([2**_LANES, _LANES], integer(32))
    if _TABLE not in ir.SymbolTable(module):
        is_set = np.arange(2**_LANES)[:, None] >> np.arange(_LANES) & 1
        lanes = np.argsort(-is_set, stable=True).astype(np.int32)
        contents = ir.DenseElementsAttr.get(lanes, type=tensor_type(type.shape, type.element_type))
        with ir.InsertionPoint(body(module)):
            memref.global_(
                _TABLE,
                type,
                sym_visibility="private",
                initial_value=contents,
                constant=True,
                alignment=_BYTES,
            )
    return memref.get_global(type, _TABLE)
