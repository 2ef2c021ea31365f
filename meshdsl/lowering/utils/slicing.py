"""Slice a linalg op on memrefs to a range of one of its loops."""

from collections.abc import Mapping

from mlir import ir
from mlir.dialects import arith, memref

from meshdsl.lowering.utils.linalg_ops import LinalgOp, OpOperand, loops_in
from meshdsl.mlir.indices import DYNAMIC, Index, index
from meshdsl.mlir.memrefs import subview
from meshdsl.mlir.traversal import nested


def can_slice(op: LinalgOp, loop: int) -> bool:
    subscripts = (subscript for access in op.accesses for subscript in access.map.results)
    return all(_coefficient(subscript, loop) is not None for subscript in subscripts)


def slice_loop(op: LinalgOp, loop: int, first: ir.Value, count: ir.Value) -> None:
    """Moves the op to the insertion point, and replaces its operands by subviews."""
    left_out = arith.subi(op.size(loop), count)
    windows = {access: _window(access, loop, first, left_out) for access in dict.fromkeys(op.accesses)}
    ir.InsertionPoint.current.insert(op.op.detach_from_parent())
    for position, access in enumerate(op.accesses):
        op.op.operands[position] = windows[access]
    shift_indices(op.op, {loop: first})


def shift_indices(op: ir.Operation, firsts: Mapping[int, Index]) -> None:
    """Offsets `linalg.index` in a slice of an op, so that it counts as it did in the whole op."""
    for each in nested(op, "linalg.index"):
        if (loop := each.attributes["dim"].value) in firsts:
            with ir.InsertionPoint.after(each):
                moved = arith.AddIOp(each.result, index(firsts[loop]))
            each.result.replace_all_uses_except(moved.result, moved.operation)


def _window(access: OpOperand, loop: int, first: ir.Value, left_out: ir.Value) -> ir.Value:
    coefficients = [_coefficient(subscript, loop) for subscript in access.map.results]
    if not any(coefficients):
        return access.value
    offsets, sizes = list[Index]([0] * len(coefficients)), list(access.value.type.shape)
    for dim, coefficient in enumerate(coefficients):
        size = memref.dim(access.value, index(dim))
        if coefficient:
            offsets[dim] = arith.muli(first, index(coefficient))
            sizes[dim] = arith.subi(size, arith.muli(left_out, index(coefficient)))
        elif sizes[dim] == DYNAMIC:
            sizes[dim] = size
    return subview(access.value, offsets, sizes)


def _coefficient(subscript: ir.AffineExpr, loop: int) -> int | None:
    """The loop's coefficient in the subscript, or `None` unless that is constant and not negative."""
    subscript = subscript.maybe_downcast()
    if loop not in loops_in(subscript):
        return 0
    if isinstance(subscript, ir.AffineDimExpr):
        return 1
    left, right = _coefficient(subscript.lhs, loop), subscript.rhs.maybe_downcast()
    if left is not None and isinstance(subscript, ir.AffineAddExpr):
        return None if (other := _coefficient(right, loop)) is None else left + other
    is_scaled = isinstance(subscript, ir.AffineMulExpr) and isinstance(right, ir.AffineConstantExpr)
    return left * int(right.value) if left is not None and is_scaled and right.value > 0 else None
