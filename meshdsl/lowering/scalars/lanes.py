"""Compute lane by lane the functions of vectors that upstream can't lower without losing digits."""

from mlir import ir
from mlir.dialects import vector

from meshdsl.mlir.traversal import nested

_LACKING = "expm1 log1p erf erfc cbrt asinh acosh atanh isinf isnormal"


def separate_lanes(module: ir.Operation) -> None:
    for op in nested(module, *(f"math.{name}" for name in _LACKING.split())):
        if isinstance(op.result.type, ir.VectorType):
            with ir.InsertionPoint(op), op.location:
                lanes = [
                    ir.Operation.create(op.name, [op.result.type.element_type], [lane]).result
                    for lane in vector.ToElementsOp(op.operands[0]).results
                ]
                op.result.replace_all_uses_with(vector.from_elements(op.result.type, lanes))
            op.erase()
