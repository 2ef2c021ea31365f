"""Spare a loop the copy of a temporary back into its array, which a stencil onto its own input needs.

The temporary becomes the same window of a twin of the array. The rim around the window is copied to the twin,
and the two trade places.
"""

from mlir import ir
from mlir.dialects import arith, memref

from meshdsl.lowering.buffers.hoisting import release_of
from meshdsl.lowering.support.mpi import SYNCHRONOUS
from meshdsl.lowering.tensors.rotation import ROTATION, can_rename, rotate, same_view
from meshdsl.lowering.threads.background import IN_FLIGHT
from meshdsl.mlir.build import copy_into
from meshdsl.mlir.control import if_else
from meshdsl.mlir.indices import DYNAMIC, index, is_less
from meshdsl.mlir.memrefs import allocate_like, offsets_of, sizes_of, subview, volume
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
        rim = arith.subi(volume(array), volume(window.result))
        is_mostly_window, otherwise = if_else(is_less(rim, volume(window.result)))
    with is_mostly_window:
        _copy_rim(window, twin)
        rotate([array, twin])
    copy.move_before(otherwise.ref_operation)


def _copy_rim(window: ir.Operation, twin: ir.Value) -> None:
    """Two slabs for each dimension, which leave out what those of earlier dimensions cover."""
    array, lows = window.operands[0], list(map(index, offsets_of(window)))
    inner, outer = sizes_of(window.result), sizes_of(array)
    for dim in range(len(lows)):
        high = arith.addi(lows[dim], inner[dim])
        for start, size in ((index(0), lows[dim]), (high, arith.subi(outer[dim], high))):
            offsets = [*lows[:dim], start, *(index(0) for _ in lows[dim + 1 :])]
            sizes = [*inner[:dim], size, *outer[dim + 1 :]]
            copy_into(subview(array, offsets, sizes), subview(twin, offsets, sizes))
