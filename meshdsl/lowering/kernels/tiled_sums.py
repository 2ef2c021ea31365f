"""Keep a sum accurate that `mesh.tile` has cut into many tiles."""

import math

from mlir import ir
from mlir.dialects import memref

from meshdsl.lowering.kernels.prologue_epilogue import has_effect
from meshdsl.lowering.kernels.reduction_state import reduction_chains
from meshdsl.lowering.kernels.wide_sums import allocate_wide_sums
from meshdsl.lowering.scalars import floats
from meshdsl.lowering.scalars.accumulators import WideSum
from meshdsl.lowering.scalars.sums import FEW_TERMS, is_sum
from meshdsl.lowering.utils.linalg_ops import linalg_ops
from meshdsl.mlir.attributes import KEEP
from meshdsl.mlir.control import loop_nest
from meshdsl.mlir.indices import index, plus
from meshdsl.mlir.memrefs import offsets_of, sizes_of
from meshdsl.mlir.traversal import body, constant_of, is_inside, is_invariant, ops_in, producer


def widen_tiled_sums(module: ir.Operation) -> None:
    """Each tile starts from zero, and adds its subtotal to a wide accumulator."""
    for op in linalg_ops(module) if floats.may_widen(module) else ():
        loops = _tile_loops(op.op) if KEEP in op.op.attributes and op.reductions else []
        for output, steps in zip(op.outputs, reduction_chains(op), strict=True) if loops else ():
            window = producer(output.value, "memref.subview")
            window = window if window and is_inside(window, loops[-1]) else None
            is_one_buffer = is_invariant(window.operands[0] if window else output.value, loops[-1])
            is_tile = window is None or window.operands[0].type.rank == output.value.type.rank
            if is_sum(steps) and is_one_buffer and is_tile and _revisits(loops, window) > FEW_TERMS:
                _widen_across_tiles(op.op, loops[-1], output.value, window)


def _tile_loops(op: ir.Operation) -> list[ir.Operation]:
    """The loops around the op that hold nothing else, from the inside out."""
    loop = op.parent
    if loop.name != "scf.for" or loop.results:
        return []
    others = [each for each in ops_in(body(loop)) if each != op][:-1]
    return [] if any(map(has_effect, others)) else [loop, *_tile_loops(loop)]


def _revisits(loops: list[ir.Operation], window: ir.Operation | None) -> float:
    """How many iterations of the loops write the same window of the output."""
    revisits = 1.0
    for loop in loops:
        if window is None or not any(_depends_on(each, loop) for each in window.opview.offsets):
            bounds = [each.value for each in map(constant_of, loop.operands) if each is not None]
            revisits *= len(range(*bounds)) if len(bounds) == 3 else math.inf
    return revisits


def _depends_on(value: ir.Value, loop: ir.Operation) -> bool:
    op = producer(value)
    return any(_depends_on(each, loop) for each in op.operands) if op else bool(value.owner == body(loop))


def _widen_across_tiles(
    op: ir.Operation, loop: ir.Operation, output: ir.Value, window: ir.Operation | None
) -> None:
    buffer, total = window.operands[0] if window else output, WideSum.of(output.type.element_type)
    with op.location:
        states = allocate_wide_sums(buffer, total, ir.InsertionPoint(loop), ir.InsertionPoint.after(loop))
        with ir.InsertionPoint(op), loop_nest(sizes_of(output)) as at:
            memref.store(total.zero(), output, at)
        with ir.InsertionPoint.after(op), loop_nest(sizes_of(output)) as at:
            place = [index(plus(*x)) for x in zip(offsets_of(window), at, strict=True)] if window else at
            states.store(total.added(states.load(place), memref.load(output, at)), place)
