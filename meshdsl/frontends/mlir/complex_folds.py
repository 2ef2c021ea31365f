"""Keep upstream from folding complex ops as if they were exact, and had no branch cuts."""

from mlir import ir
from mlir.dialects import complex as complex_ops
from mlir.dialects import math


def prevent_folding(op: ir.Operation) -> None:
    """It would make `a` of `(a + b) - b`, and `z` of `log(exp(z))` and `exp(log(z))`."""
    if op.name == "complex.sub":
        with ir.InsertionPoint(op), op.location:
            op.result.replace_all_uses_with(complex_ops.add(op.operands[0], complex_ops.neg(op.operands[1])))
        op.erase()
    elif op.name in ("complex.exp", "complex.log"):
        with ir.InsertionPoint(op), op.location:
            real, imaginary = complex_ops.re(op.operands[0]), complex_ops.im(op.operands[0])
            # Only LLVM sees that this is the same number.
            op.operands[0] = complex_ops.create_(op.result.type, math.copysign(real, real), imaginary)
