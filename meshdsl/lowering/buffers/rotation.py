"""Rotate buffers in a loop without copying, as Jacobi's method does with two and a wave equation with three.

A rotation is first an op that moves the arrays' contents, so bufferization keeps each array in its buffer.
The op is then replaced by a counter, by which each use selects its buffer.
"""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import arith, linalg, memref

from meshdsl.lowering.utils.aliasing import SHAPE_VIEWS, is_whole_buffer
from meshdsl.mlir.build import generic, mark
from meshdsl.mlir.control import for_loop
from meshdsl.mlir.indices import index, is_equal
from meshdsl.mlir.memrefs import is_memref
from meshdsl.mlir.traversal import (
    body,
    function_of,
    is_inside,
    is_invariant,
    marked,
    producer,
    terminator,
    uses_through,
)

ROTATION = "meshdsl.rotation"


def rotate(arrays: Sequence[ir.Value]) -> ir.Operation:
    """Builds a rotation: each tensor or memref takes the next one's contents, and the last the first's."""
    rank = arrays[0].type.rank
    op = generic([], arrays, [ir.AffineMap.get_identity(rank)] * len(arrays), [False] * rank)
    mark(op, ROTATION)
    first, *others = body(op).arguments
    linalg.YieldOp([*others, first], ip=ir.InsertionPoint(body(op)))
    return op


def rotate_buffers(entry: ir.Operation) -> None:
    for op in marked(entry, "linalg.generic", ROTATION):
        loop, buffers = op.parent, list(op.operands)
        while loop.name == "scf.if":
            loop = loop.parent
        alike = len({each.type for each in buffers}) == 1
        if loop.name in ("scf.for", "scf.while") and alike and all(can_rotate(x, loop) for x in buffers):
            _select_by_counter(op, loop, buffers)


def can_rotate(buffer: ir.Value, loop: ir.Operation) -> bool:
    """Whether the buffer outlives the loop, and is used only through views that can be replayed."""
    return (
        is_whole_buffer(buffer, "memref.alloc")
        and is_invariant(buffer, loop)
        and not any(_escapes_through(user) for user, _ in uses_through(buffer, SHAPE_VIEWS))
    )


def same_view(value: ir.Value, buffer: ir.Value) -> ir.Value:
    """Replays on `buffer` the chain of views that gives `value`."""
    view = producer(value, *SHAPE_VIEWS)
    if view is None:
        return buffer
    source = same_view(view.operands[0], buffer)
    clone = view.clone()
    clone.operands[0] = source
    return clone.result


def _select_by_counter(rotation: ir.Operation, loop: ir.Operation, buffers: list[ir.Value]) -> None:
    with ir.InsertionPoint.at_block_begin(body(function_of(loop))):
        counter = memref.alloca(ir.MemRefType.get([], ir.IndexType.get()), [], [])
    with ir.InsertionPoint(loop):
        memref.store(index(0), counter, [])
    # Code after the loop expects each array in its own buffer.
    with ir.InsertionPoint.after(loop), for_loop(0, memref.load(counter, [])):
        rotate(buffers)
    with ir.InsertionPoint(rotation):
        count = arith.addi(memref.load(counter, []), index(1))
        memref.store(arith.remui(count, index(len(buffers))), counter, [])
    rotation.erase()

    uses = [(at, *use) for at, each in enumerate(buffers) for use in uses_through(each, SHAPE_VIEWS)]
    for at, user, position in [use for use in uses if is_inside(use[1], loop)]:
        with ir.InsertionPoint(user):
            chosen, count = buffers[at], memref.load(counter, [])
            for shift in range(1, len(buffers)):
                chosen = arith.select(is_equal(count, shift), buffers[(at + shift) % len(buffers)], chosen)
            user.operands[position] = same_view(user.operands[position], chosen)


def _escapes_through(op: ir.Operation) -> bool:
    return op == terminator(op.block) or any(map(is_memref, op.results))
