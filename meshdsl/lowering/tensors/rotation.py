"""Arrays that trade places in a loop, as two do in Jacobi's method and three in a wave equation.

A rotation is an op that moves their contents, so bufferization sees every array stay in its buffer.
Afterwards the op gives way to a count of turns, by which each use picks its buffer, and nothing moves.
"""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import arith, linalg, memref

from meshdsl.lowering.building.aliasing import SHAPE_VIEWS
from meshdsl.mlir.build import generic, mark
from meshdsl.mlir.control import for_loop
from meshdsl.mlir.indices import index, is_equal
from meshdsl.mlir.traversal import (
    body,
    function_of,
    function_with_argument,
    is_inside,
    is_invariant,
    nested,
    producer,
    terminator,
    uses_through,
)

ROTATION = "meshdsl.rotation"


def rotate(arrays: Sequence[ir.Value]) -> ir.Operation:
    """Each of these tensors or memrefs takes the contents of the next, and the last those of the first."""
    rank = arrays[0].type.rank
    op = generic([], arrays, [ir.AffineMap.get_identity(rank)] * len(arrays), [False] * rank)
    mark(op, ROTATION)
    first, *others = body(op).arguments
    linalg.YieldOp([*others, first], ip=ir.InsertionPoint(body(op)))
    return op


def rotate_names(entry: ir.Operation) -> None:
    for op in [each for each in nested(entry, "linalg.generic") if ROTATION in each.attributes]:
        loop, buffers = op.parent, list(op.operands)
        while loop.name == "scf.if":
            loop = loop.parent
        alike = len({each.type for each in buffers}) == 1
        if loop.name in ("scf.for", "scf.while") and alike and all(can_rename(x, loop) for x in buffers):
            _count_turns(op, loop, buffers)


def can_rename(buffer: ir.Value, loop: ir.Operation) -> bool:
    """Whether the buffer outlives the loop, and is reached only through views that can be followed."""
    return (
        bool(function_with_argument(buffer) or producer(buffer, "memref.alloc"))
        and is_invariant(buffer, loop)
        and not any(_hands_on(user) for user, _ in uses_through(buffer, SHAPE_VIEWS))
    )


def same_view(value: ir.Value, buffer: ir.Value) -> ir.Value:
    """Build the view of `buffer` that `value` is of its own."""
    view = producer(value, *SHAPE_VIEWS)
    if view is None:
        return buffer
    source = same_view(view.operands[0], buffer)
    twin = view.clone()
    twin.operands[0] = source
    return twin.result


def _count_turns(rotation: ir.Operation, loop: ir.Operation, buffers: list[ir.Value]) -> None:
    with ir.InsertionPoint.at_block_begin(body(function_of(loop))):
        turns = memref.alloca(ir.MemRefType.get([], ir.IndexType.get()), [], [])
    with ir.InsertionPoint(loop):
        memref.store(index(0), turns, [])
    # What comes later expects each array in its own buffer.
    with ir.InsertionPoint.after(loop), for_loop(0, memref.load(turns, [])):
        rotate(buffers)
    with ir.InsertionPoint(rotation):
        memref.store(
            arith.remui(arith.addi(memref.load(turns, []), index(1)), index(len(buffers))), turns, []
        )
    rotation.erase()

    uses = [(at, *use) for at, each in enumerate(buffers) for use in uses_through(each, SHAPE_VIEWS)]
    for at, user, position in [use for use in uses if is_inside(use[1], loop)]:
        with ir.InsertionPoint(user):
            chosen, count = buffers[at], memref.load(turns, [])
            for turn in range(1, len(buffers)):
                chosen = arith.select(is_equal(count, turn), buffers[(at + turn) % len(buffers)], chosen)
            user.operands[position] = same_view(user.operands[position], chosen)


def _hands_on(op: ir.Operation) -> bool:
    return op == terminator(op.block) or any(isinstance(each.type, ir.MemRefType) for each in op.results)
