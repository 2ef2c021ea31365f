"""Spell out the `math` ops that upstream doesn't lower to LLVM, or lowers to calls that don't vectorise."""

from mlir import ir
from mlir.dialects import arith, llvm, math

from meshdsl.mlir.build import integer
from meshdsl.mlir.traversal import nested

_FLOAT_CLASSES = {"math.isinf": 0b10_0000_0100, "math.isnormal": 0b01_0000_1000}
"""The masks of `llvm.is.fpclass`, for both signs."""


def expand_math(module: ir.Operation) -> None:
    for op in nested(module, "math.sincos", "math.clampf", *_FLOAT_CLASSES):
        with ir.InsertionPoint(op), op.location:
            for old, new in zip(op.results, _expansion(op), strict=True):
                old.replace_all_uses_with(new)
        op.erase()


def _expansion(op: ir.Operation) -> list[ir.Value]:
    value, *limits = op.operands
    if op.name == "math.sincos":
        return [math.sin(value), math.cos(value)]
    if op.name == "math.clampf":
        return [arith.maximumf(arith.minimumf(value, limits[1]), limits[0])]
    return [llvm.intr_is_fpclass(integer(1), value, _FLOAT_CLASSES[op.name])]
