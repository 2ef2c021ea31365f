"""Expand the `math` ops that upstream doesn't lower to LLVM, or lowers badly."""

from mlir import ir
from mlir.dialects import arith, llvm, math, vector

from meshdsl.mlir.build import create, integer
from meshdsl.mlir.rewrite import expand_ops

_FLOAT_CLASSES = {"math.isinf": 0b10_0000_0100, "math.isnormal": 0b01_0000_1000}
"""The masks of `llvm.is.fpclass`, for both signs."""
_SCALAR_ONLY = ("expm1", "log1p", "erf", "erfc", "cbrt", "asinh", "acosh", "atanh", "isinf", "isnormal")
"""Upstream can't lower these on vectors without losing digits."""


def scalarise_vector_math(module: ir.Operation) -> None:
    expand_ops(module, [f"math.{name}" for name in _SCALAR_ONLY], _lane_by_lane)


def expand_math(module: ir.Operation) -> None:
    expand_ops(module, ["math.sincos", "math.clampf", *_FLOAT_CLASSES], _expansion)


def _lane_by_lane(op: ir.Operation) -> list[ir.Value] | None:
    if not isinstance(type := op.result.type, ir.VectorType):
        return None
    lanes = vector.ToElementsOp(op.operands[0]).results
    return [vector.from_elements(type, [create(op.name, [x], [type.element_type]).result for x in lanes])]


def _expansion(op: ir.Operation) -> list[ir.Value]:
    value, *limits = op.operands
    if op.name == "math.sincos":
        return [math.sin(value), math.cos(value)]
    if op.name == "math.clampf":
        return [arith.maximumf(arith.minimumf(value, limits[1]), limits[0])]
    return [llvm.intr_is_fpclass(integer(1), value, _FLOAT_CLASSES[op.name])]
