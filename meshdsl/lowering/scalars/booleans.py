"""Store booleans as bytes, as NumPy does. LLVM won't vectorise a load of `i1`, and MLIR aborts on it."""

import numpy as np
from mlir import ir
from mlir.dialects import arith

from meshdsl.mlir.build import integer
from meshdsl.mlir.rewrite import retype
from meshdsl.mlir.traversal import defined_values, nested


def widen_booleans(module: ir.Operation) -> None:
    bit, byte = integer(1), integer(8)
    accesses = nested(module, "memref.load", "memref.store")
    if all(op.operands[op.name == "memref.store"].type.element_type != bit for op in accesses):
        return
    ops = nested(module)
    types = {value.type for op in ops for value in defined_values(op)}
    types |= {op.attributes["type"].value for op in ops if op.name == "memref.global"}
    widened = {
        each: ir.MemRefType.get(each.shape, byte, each.layout, each.memory_space)
        for each in types
        if isinstance(each, ir.MemRefType) and each.element_type == bit
    }
    for op in ops:
        if op.name == "memref.load" and op.result.type == bit:
            op.result.set_type(byte)
            with ir.InsertionPoint.after(op):
                test = arith.CmpIOp(arith.CmpIPredicate.ne, op.result, arith.constant(byte, 0))
            op.result.replace_all_uses_except(test.result, test.operation)
        elif op.name == "memref.store" and op.operands[1].type in widened:
            op.operands[0] = arith.extui(byte, op.operands[0], ip=ir.InsertionPoint(op))
        elif op.name == "memref.global" and op.attributes["type"].value in widened:
            _widen_global(op, widened[op.attributes["type"].value])
    retype(module, widened)


def _widen_global(op: ir.Operation, widened: ir.MemRefType) -> None:
    op.attributes["type"] = ir.TypeAttr.get(widened)
    contents = op.opview.initial_value
    if isinstance(contents, ir.DenseElementsAttr):
        values = np.array([contents[position] for position in range(len(contents))], dtype=np.int8)
        op.attributes["initial_value"] = ir.DenseElementsAttr.get(values.reshape(widened.shape))
