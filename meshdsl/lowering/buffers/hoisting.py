"""Hoist what upstream leaves in loops: reads of per-rank tables, and allocations with those sizes."""

from mlir import ir
from mlir.dialects import memref

from meshdsl.mlir.rewrite import replace_op
from meshdsl.mlir.traversal import blocks, body, is_invariant, nested, ops_in, producer, users


def hoist_rank_values(function: ir.Operation) -> None:
    """Moves the reads of per-rank tables to the function's start. On memrefs, they couldn't be moved."""
    for rank in nested(function, "shard.process_linear_index"):
        reads = [op for op in users(rank.result) if op.name == "tensor.extract" and len(op.operands) == 2]
        tables = {read: table for read in reads if (table := producer(read.operands[0], "arith.constant"))}
        for op in [*tables, *tables.values(), rank]:
            if op != (first := body(function).operations[0]):
                op.move_before(first)


def hoist_temporaries(module: ir.Operation) -> None:
    """Allocates a loop's temporaries once. Those of one size with disjoint lifetimes share a buffer."""
    for loop in nested(module, "scf.for", "scf.while"):
        for block in blocks(loop):
            hoisted: list[ir.Value] = []
            idle: list[ir.Value] = []
            for op in ops_in(block):
                if op.name == "memref.dealloc" and op.operands[0] in hoisted:
                    idle.append(op.operands[0])
                    op.erase()
                elif _can_hoist(op, loop):
                    if spare := next((each for each in idle if _is_like(each, op)), None):
                        idle.remove(spare)
                        replace_op(op, [spare])
                    else:
                        op.move_before(loop)
                        hoisted.append(op.result)
            for buffer in hoisted:
                memref.DeallocOp(buffer, ip=ir.InsertionPoint.after(loop))


def dealloc_of(buffer: ir.Value) -> ir.Operation | None:
    """The `memref.dealloc` of a buffer, if that is in the block that allocates it."""
    allocation = producer(buffer, "memref.alloc")
    deallocs = (op for op in users(buffer) if op.name == "memref.dealloc")
    return next((op for op in deallocs if allocation and op.block == allocation.block), None)


def _can_hoist(op: ir.Operation, loop: ir.Operation) -> bool:
    is_temporary = op.name == "memref.alloc" and dealloc_of(op.result) is not None
    return is_temporary and all(is_invariant(size, loop) for size in op.operands)


def _is_like(buffer: ir.Value, allocation: ir.Operation) -> bool:
    return buffer.type == allocation.result.type and list(buffer.owner.operands) == list(allocation.operands)
