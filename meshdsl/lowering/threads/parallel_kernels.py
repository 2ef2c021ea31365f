"""Cut large linalg ops into chunks for a rank's threads.

The chunks follow from the op's sizes alone. So the results have the same bits, whichever thread takes which
chunk, and however many threads there are.
"""

import math
from functools import reduce

from mlir import ir
from mlir.dialects import arith

from meshdsl.lowering.threads.parallel_loops import allow_threads, mark_parallel, ops_in_parallel_loops
from meshdsl.lowering.threads.partial_results import PartialResults, max_partial_results
from meshdsl.lowering.utils.linalg_ops import LinalgOp, linalg_ops, loops_in
from meshdsl.lowering.utils.outlining import outline
from meshdsl.lowering.utils.slicing import can_slice, slice_loop
from meshdsl.mlir.control import for_loop
from meshdsl.mlir.indices import index
from meshdsl.mlir.traversal import body

_MIN_WORK = 2**16
"""The operations and accesses of the smallest chunk. It takes a few microseconds, as dispatching does."""
_MAX_CHUNKS = 256
_ENOUGH_CHUNKS = 16
_ASSUMED_SIZE = 1024
"""Stands in for a dynamic size."""


def parallelise_kernels(module: ir.Operation) -> None:
    allow_threads(module)
    shared = ops_in_parallel_loops(module)
    for number, op in enumerate(linalg_ops(module)):
        if op.may_overlap or op.op in shared or _is_small(op):
            continue
        loops = [loop for loop in op.outputs[0].loops if loop is not None and loop not in op.reductions]
        loop = _best_loop(op, loops)
        offered = 0 if loop is None else _possible_chunks(op, loop)
        summed = _best_loop(op, op.reductions) if offered < _ENOUGH_CHUNKS else None
        if summed is not None and min(_possible_chunks(op, summed), max_partial_results(op)) > offered:
            outline(module, op.op, f"meshdsl_reduction_{number}", noalias=False)
            _parallelise_reduction(op.op, summed)
        elif loop is not None and offered > 1:
            with ir.InsertionPoint(op.op), op.op.location:
                _chunk_loop(op, loop, _chunk_length(op, loop, _MAX_CHUNKS))


def _parallelise_reduction(moved: ir.Operation, loop: int) -> None:
    op = LinalgOp.cast(moved)
    with ir.InsertionPoint.after(moved), moved.location:
        limit = min(max_partial_results(op), _MAX_CHUNKS)
        length = _chunk_length(op, loop, limit)
        partial = PartialResults(op, limit)
        count = arith.ceildivsi(op.size(loop), length)
        partial.redirect(_chunk_loop(op, loop, length))
        partial.combine(count)


def _chunk_loop(op: LinalgOp, loop: int, length: ir.Value) -> ir.Value:
    """Moves the op into a parallel loop over its chunks, and returns the induction variable."""
    size = op.size(loop)
    with for_loop(0, arith.ceildivsi(size, length)) as chunk:
        mark_parallel(chunk)
        first = arith.muli(chunk, length)
        slice_loop(op, loop, first, arith.minsi(length, arith.subi(size, first)))
    return chunk


def _chunk_length(op: LinalgOp, loop: int, limit: int) -> ir.Value:
    """The iterations in each chunk but the last."""
    work = reduce(arith.muli, map(op.size, op.loops), index(_work_of_an_iteration(op)))
    wanted = arith.minsi(arith.maxsi(arith.divsi(work, index(_MIN_WORK)), index(1)), index(limit))
    grain = index(_grain(op, loop))
    grains = arith.ceildivsi(op.size(loop), arith.muli(wanted, grain))
    return arith.muli(arith.maxsi(grains, index(1)), grain)


def _best_loop(op: LinalgOp, loops: list[int]) -> int | None:
    """The first loop that gives enough chunks, or else the one that gives the most."""
    sliceable = (loop for loop in loops if can_slice(op, loop))
    return max(sliceable, key=lambda loop: min(_possible_chunks(op, loop), _ENOUGH_CHUNKS), default=None)


def _possible_chunks(op: LinalgOp, loop: int) -> int:
    size = op.static_size(loop)
    return (_ASSUMED_SIZE * len(op.loops) if size is None else size) // _grain(op, loop)


def _grain(op: LinalgOp, loop: int) -> int:
    """A chunk's length is a multiple of this."""
    followed = [[loops_in(subscript) for subscript in access.map.results] for access in op.accesses]
    if any(len(each) > 1 and loop in each[-1] for each in followed):
        return 256  # Shorter rows would defeat the prefetcher.
    skips_a_matrix = any(len(used := each.used_loops) > 1 and loop not in used for each in op.accesses)
    if skips_a_matrix and op.reductions:
        return 128  # Every chunk of a product reads the whole of the other matrix.
    return 16 if any(each and loop in each[-1] for each in followed) else 1


def _is_small(op: LinalgOp) -> bool:
    sizes = [op.static_size(loop) for loop in op.loops]
    known = [size for size in sizes if size is not None]
    return known == sizes and math.prod(known) * _work_of_an_iteration(op) < 2 * _MIN_WORK


def _work_of_an_iteration(op: LinalgOp) -> int:
    return len(body(op.op).operations) - 1 + len(op.accesses)
