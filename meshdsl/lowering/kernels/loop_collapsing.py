"""Collapse short rows that are contiguous in memory into one long row, which fills the vectors."""

from mlir import ir

from meshdsl.lowering.kernels.loops import loop_order
from meshdsl.lowering.utils.linalg_ops import LinalgOp, OpOperand, loops_in
from meshdsl.mlir.indices import Index, times
from meshdsl.mlir.memrefs import metadata, reinterpret
from meshdsl.mlir.traversal import nested

_LONG = 1024
"""In a row of this length, the remainder loop costs next to nothing."""


def collapse_inner_loops(op: LinalgOp) -> LinalgOp:
    """The innermost loop takes over the iterations of those around it, which keep one each."""
    order = [loop for loop in loop_order(op) if op.static_size(loop) != 1]
    if len(order) < 2 or not _can_collapse(op, *order[-2:]):
        return op
    outer, inner = order[-2:]
    with ir.InsertionPoint(op.op), op.op.location:
        length = times(op.trip_count(outer), op.static_size(inner) or 0)
        used = (each for each in dict.fromkeys(op.accesses) if inner in each.loops)
        views = {each: _resized(each, {outer: 1, inner: length}) for each in used}
    for position, access in enumerate(op.accesses):
        op.op.operands[position] = views.get(access, access.value)
    return collapse_inner_loops(LinalgOp.cast(op.op))


def _can_collapse(op: LinalgOp, outer: int, inner: int) -> bool:
    length = op.static_size(inner) or _LONG
    counted = {each.attributes["dim"].value for each in nested(op.op, "linalg.index")}
    return (
        length < _LONG
        and (outer in op.reductions) == (inner in op.reductions)
        and counted.isdisjoint([outer, inner])
        and all(_is_contiguous(access, outer, inner, length) for access in op.accesses)
    )


def _is_contiguous(access: OpOperand, outer: int, inner: int, length: int) -> bool:
    """Whether each row starts where the last one ended, or neither loop matters."""
    dims = [
        [dim for dim, x in enumerate(access.map.results) if loop in loops_in(x)] for loop in (outer, inner)
    ]
    if not any(dims):
        return True
    if [[access.loops[dim] for dim in each] for each in dims] != [[outer], [inner]]:
        return False
    strides, _ = access.value.type.get_strides_and_offset()
    return bool(strides[dims[0][0]] == length * strides[dims[1][0]])


def _resized(access: OpOperand, lengths: dict[int | None, Index]) -> ir.Value:
    base, offset, sizes, strides = metadata(access.value)
    return reinterpret(base, offset, list(map(lengths.get, access.loops, sizes)), strides)
