"""Spare a loop the copy of a temporary back into its array, which a stencil onto its own input needs.

The temporary becomes the same window of a twin of the array. The rim around the window is copied to the twin,
and the two trade places.
"""

from mlir import ir
from mlir.dialects import arith, memref, scf

from meshdsl.lowering.buffers.hoisting import release_of
from meshdsl.lowering.stencils.windows import box
from meshdsl.lowering.support.mpi import SYNCHRONOUS
from meshdsl.lowering.tensors.rotation import ROTATION, can_rename, rotate, same_view
from meshdsl.lowering.threads.background import IN_FLIGHT
from meshdsl.mlir.build import copy_into
from meshdsl.mlir.indices import DYNAMIC, index
from meshdsl.mlir.memrefs import allocate_like
from meshdsl.mlir.traversal import is_invariant, is_one_of, nested, producer, users


def double_buffer(entry: ir.Operation) -> None:
    if SYNCHRONOUS not in entry.attributes:  # A message in flight would land in the wrong twin.
        return
    for copy in nested(entry, "memref.copy", "linalg.copy"):
        (temporary, target), loop = copy.operands, copy.parent
        window = producer(target, "memref.subview")
        array = window.operands[0] if window else target
        if (
            loop.name in ("scf.for", "scf.while")
            and _ends_with(temporary, copy)
            and (_may_fill(window, temporary, loop) if window else temporary.type == array.type)
            and can_rename(array, loop)
            and not any(mark in user.attributes for user in users(array) for mark in (ROTATION, IN_FLIGHT))
        ):
            _use_twin(copy, array, window)


def _allocation(temporary: ir.Value) -> ir.Value:
    """The buffer itself, if the temporary is the only window of it in use."""
    window = producer(temporary, "memref.subview")
    return window.operands[0] if window and len(users(window.operands[0])) == 2 else temporary


def _ends_with(temporary: ir.Value, copy: ir.Operation) -> bool:
    """Whether it is allocated in this iteration, and freed right after the copy."""
    release = release_of(_allocation(temporary))
    return release is not None and ir.InsertionPoint.after(copy).ref_operation == release


def _may_fill(window: ir.Operation, temporary: ir.Value, loop: ir.Operation) -> bool:
    """Whether the window can stand in for the temporary, and may be most of its array."""
    shape, whole = window.result.type.shape, window.operands[0].type.shape
    any_layout = all(is_one_of(user, "linalg", "memref.copy", "memref.dealloc") for user in users(temporary))
    return (
        shape == temporary.type.shape
        and len(shape) == len(whole)
        and set(window.attributes["static_strides"]) == {1}
        and is_invariant(window.result, loop)
        and (any_layout or temporary.type == window.result.type)
        and all(part == DYNAMIC or 2 * part > size for part, size in zip(shape, whole, strict=True))
    )


def _use_twin(copy: ir.Operation, array: ir.Value, window: ir.Operation | None) -> None:
    temporary, loop = copy.operands[0], copy.parent
    with ir.InsertionPoint(loop):
        twin = allocate_like(array, array.type)
        stand_in = same_view(copy.operands[1], twin)
    memref.DeallocOp(twin, ip=ir.InsertionPoint.after(loop))
    unused = dict.fromkeys([temporary, _allocation(temporary)])
    ir.InsertionPoint.after(copy).ref_operation.erase()
    temporary.replace_all_uses_with(stand_in)
    for each in unused:
        each.owner.erase()
    if window is None:
        with ir.InsertionPoint(copy):
            rotate([array, twin])
        copy.erase()
        return
    with ir.InsertionPoint(copy):  # Only at run time is it known how much of its array the window is.
        rim = arith.subi(_volume(array), _volume(window.result))
        branch = scf.IfOp(arith.cmpi(arith.CmpIPredicate.slt, rim, _volume(window.result)), has_else=True)
    with ir.InsertionPoint(branch.then_block):
        _copy_rim(window, twin)
        rotate([array, twin])
        scf.YieldOp([])
    copy.move_before(scf.YieldOp([], ip=ir.InsertionPoint(branch.else_block)))


def _copy_rim(window: ir.Operation, twin: ir.Value) -> None:
    """Two slabs for each dimension, which leave out what those of earlier dimensions cover."""
    array, dynamic = window.operands[0], iter(window.opview.offsets)
    lows = [next(dynamic) if each == DYNAMIC else index(each) for each in window.attributes["static_offsets"]]
    inner, outer = _sizes(window.result), _sizes(array)
    for dim in range(len(lows)):
        high = arith.addi(lows[dim], inner[dim])
        for start, size in ((index(0), lows[dim]), (high, arith.subi(outer[dim], high))):
            offsets = [*lows[:dim], start, *(index(0) for _ in lows[dim + 1 :])]
            sizes = [*inner[:dim], size, *outer[dim + 1 :]]
            copy_into(box(array, offsets, sizes), box(twin, offsets, sizes))


def _sizes(buffer: ir.Value) -> list[ir.Value]:
    return [memref.dim(buffer, index(dim)) for dim in range(buffer.type.rank)]


def _volume(buffer: ir.Value) -> ir.Value:
    volume = index(1)
    for size in _sizes(buffer):
        volume = arith.muli(volume, size)
    return volume
