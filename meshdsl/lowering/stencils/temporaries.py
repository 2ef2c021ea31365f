"""Let the temporaries of consecutive sweeps share buffers. After skewing, all would be live at once."""

from collections.abc import Sequence
from functools import reduce

from mlir import ir
from mlir.dialects import arith, memref

from meshdsl.lowering.stencils.sweeps import BufferWindow, Sweep
from meshdsl.mlir.memrefs import allocate, sizes_of
from meshdsl.mlir.traversal import producer, uses_through


def share_temporaries(sweeps: Sequence[Sweep]) -> list[Sweep]:
    """Returns the sweeps on the shared buffers. The caller moves each deallocation after the last sweep."""
    shared: dict[ir.Value, ir.Value] = {}
    for sharers in _sharing_groups(sweeps):
        shared |= dict.fromkeys(sharers, _allocate_largest(sharers) if len(sharers) > 1 else sharers[0])

    def moved(window: BufferWindow) -> BufferWindow:
        return window._replace(buffer=shared.get(window.buffer, window.buffer))

    return [
        Sweep(sweep.op, [each and moved(each) for each in sweep.inputs], list(map(moved, sweep.outputs)))
        for sweep in sweeps
    ]


def _sharing_groups(sweeps: Sequence[Sweep]) -> list[list[ir.Value]]:
    uses: dict[ir.Value, list[int]] = {}
    for at, sweep in enumerate(sweeps):
        for window in sweep.windows:
            uses.setdefault(window.buffer, []).append(at)
    ops = [sweep.op.op for sweep in sweeps]
    groups: list[list[ir.Value]] = []
    for buffer in uses:
        allocation = producer(buffer, "memref.alloc")
        if allocation and allocation.block == ops[0].block and _is_private(buffer, ops):
            alike = (group for group in groups if _rank_and_element(group[0]) == _rank_and_element(buffer))
            free = (group for group in alike if uses[group[-1]][-1] < uses[buffer][0])
            if (sharers := next(free, None)) is None:
                groups.append(sharers := [])
            sharers.append(buffer)
    return groups


def _rank_and_element(buffer: ir.Value) -> tuple[int, ir.Type]:
    return buffer.type.rank, buffer.type.element_type


def _is_private(value: ir.Value, ops: Sequence[ir.Operation]) -> bool:
    uses = uses_through(value, ("memref.subview", "memref.cast"))
    return all(user in ops or user.name in ("memref.dealloc", "memref.dim") for user, _ in uses)


def _allocate_largest(buffers: Sequence[ir.Value]) -> ir.Value:
    sizes = [reduce(arith.maxsi, each) for each in zip(*map(sizes_of, buffers), strict=True)]
    buffer = allocate(sizes, buffers[0].type.element_type)
    memref.dealloc(buffer)
    return buffer
