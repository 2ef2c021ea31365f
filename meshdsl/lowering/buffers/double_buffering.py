"""Double buffering, for a stencil that updates its own input in a loop.

Such a stencil writes a temporary and copies it back. Instead, it writes the same window of a second buffer.
Only the boundary around the window is copied, and the two buffers are swapped.
"""

from mlir import ir
from mlir.dialects import arith, memref

from meshdsl.lowering.buffers.hoisting import dealloc_of
from meshdsl.lowering.buffers.rotation import ROTATION, can_rotate, rotate, same_view
from meshdsl.lowering.rtlib.mpi import SYNCHRONOUS
from meshdsl.lowering.threads.progress_thread import IN_FLIGHT
from meshdsl.mlir.build import copy_into
from meshdsl.mlir.control import if_else
from meshdsl.mlir.indices import DYNAMIC, index, is_less
from meshdsl.mlir.memrefs import allocate_like, offsets_of, sizes_of, subview, volume
from meshdsl.mlir.traversal import is_invariant, is_one_of, nested, producer, users


def double_buffer(entry: ir.Operation) -> None:
    if SYNCHRONOUS not in entry.attributes:  # A pending receive would write to the wrong buffer.
        return
    for copy in nested(entry, "memref.copy", "linalg.copy"):
        (temporary, target), loop = copy.operands, copy.parent
        window = producer(target, "memref.subview")
        array = window.operands[0] if window else target
        if (
            loop.name in ("scf.for", "scf.while")
            and _dies_with(temporary, copy)
            and (_can_replace(window, temporary, loop) if window else temporary.type == array.type)
            and can_rotate(array, loop)
            and not any(mark in user.attributes for user in users(array) for mark in (ROTATION, IN_FLIGHT))
        ):
            _use_second_buffer(copy, array, window)


def _allocation(temporary: ir.Value) -> ir.Value:
    """The allocation behind a temporary, if the temporary is its only subview in use."""
    window = producer(temporary, "memref.subview")
    return window.operands[0] if window and len(users(window.operands[0])) == 2 else temporary


def _dies_with(temporary: ir.Value, copy: ir.Operation) -> bool:
    """Whether the temporary is allocated in this iteration, and freed right after the copy."""
    dealloc = dealloc_of(_allocation(temporary))
    return dealloc is not None and ir.InsertionPoint.after(copy).ref_operation == dealloc


def _can_replace(window: ir.Operation, temporary: ir.Value, loop: ir.Operation) -> bool:
    """Whether the window can replace the temporary, and may cover most of its array."""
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


def _use_second_buffer(copy: ir.Operation, array: ir.Value, window: ir.Operation | None) -> None:
    temporary, loop = copy.operands[0], copy.parent
    with ir.InsertionPoint(loop):
        second = allocate_like(array, array.type)
        stand_in = same_view(copy.operands[1], second)
    memref.DeallocOp(second, ip=ir.InsertionPoint.after(loop))
    unused = dict.fromkeys([temporary, _allocation(temporary)])
    ir.InsertionPoint.after(copy).ref_operation.erase()
    temporary.replace_all_uses_with(stand_in)
    for each in unused:
        each.owner.erase()
    if window is None:
        with ir.InsertionPoint(copy):
            rotate([array, second])
        copy.erase()
        return
    with ir.InsertionPoint(copy):  # The window's share of its array is known only at run time.
        boundary = arith.subi(volume(array), volume(window.result))
        is_mostly_window, otherwise = if_else(is_less(boundary, volume(window.result)))
    with is_mostly_window:
        _copy_boundary(window, second)
        rotate([array, second])
    copy.move_before(otherwise.ref_operation)


def _copy_boundary(window: ir.Operation, second: ir.Value) -> None:
    """Copies two slabs in each dimension, without what those of earlier dimensions cover."""
    array, lows = window.operands[0], list(map(index, offsets_of(window)))
    inner, outer = sizes_of(window.result), sizes_of(array)
    for dim in range(len(lows)):
        high = arith.addi(lows[dim], inner[dim])
        for start, size in ((index(0), lows[dim]), (high, arith.subi(outer[dim], high))):
            offsets = [*lows[:dim], start, *(index(0) for _ in lows[dim + 1 :])]
            sizes = [*inner[:dim], size, *outer[dim + 1 :]]
            copy_into(subview(array, offsets, sizes), subview(second, offsets, sizes))
