"""Let the temporaries of a series of sweeps take turns with a buffer. Skewed, all would be alive at once."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from mlir import ir
from mlir.dialects import arith, memref

from meshdsl.lowering.stencils.windows import Sweep, Window
from meshdsl.mlir.indices import DYNAMIC
from meshdsl.mlir.memrefs import allocate, sizes_of
from meshdsl.mlir.traversal import producer, uses_through


def share_temporaries(series: Sequence[Sweep]) -> list[Sweep]:
    """The sweeps, on windows of new buffers. The caller moves each release to after their end."""
    rooms: dict[ir.Value, ir.Value] = {}
    for sharers in _turns(series):
        rooms |= dict.fromkeys(sharers, _room_for(sharers) if len(sharers) > 1 else sharers[0])

    def moved(window: Window) -> Window:
        return window._replace(buffer=rooms.get(window.buffer, window.buffer))

    return [
        replace(
            sweep,
            inputs=[each and moved(each) for each in sweep.inputs],
            outputs=list(map(moved, sweep.outputs)),
        )
        for sweep in series
    ]


def _turns(series: Sequence[Sweep]) -> list[list[ir.Value]]:
    lives: dict[ir.Value, list[int]] = {}
    for at, sweep in enumerate(series):
        for window in sweep.windows:
            lives.setdefault(window.buffer, []).append(at)
    ops = [sweep.op.op for sweep in series]
    turns: list[list[ir.Value]] = []
    for buffer in lives:
        allocation = producer(buffer, "memref.alloc")
        if allocation and allocation.block == ops[0].block and _is_private(buffer, ops):
            free = (x for x in turns if lives[x[-1]][-1] < lives[buffer][0] and _kind(x[0]) == _kind(buffer))
            if (sharers := next(free, None)) is None:
                turns.append(sharers := [])
            sharers.append(buffer)
    return turns


def _kind(buffer: ir.Value) -> ir.MemRefType:
    return ir.MemRefType.get([DYNAMIC] * buffer.type.rank, buffer.type.element_type)


def _is_private(value: ir.Value, ops: Sequence[ir.Operation]) -> bool:
    uses = uses_through(value, ("memref.subview", "memref.cast"))
    return all(user in ops or user.name in ("memref.dealloc", "memref.dim") for user, _ in uses)


def _room_for(buffers: Sequence[ir.Value]) -> ir.Value:
    sizes = [reduce(arith.maxsi, each) for each in zip(*map(sizes_of, buffers), strict=True)]
    room = allocate(sizes, buffers[0].type.element_type)
    memref.dealloc(room)
    return room
