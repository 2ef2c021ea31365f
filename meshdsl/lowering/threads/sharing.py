"""Cut large linalg ops into pieces for a rank's threads.

The pieces follow from the op's sizes alone. So the results have the same bits, whichever thread takes which
piece, and however many threads there are.
"""

import math
from functools import reduce

from mlir import ir
from mlir.dialects import arith

from meshdsl.lowering.building.outlining import outline
from meshdsl.lowering.building.slices import can_slice, restrict
from meshdsl.lowering.building.structured import Structured, loops_in, structured_ops
from meshdsl.lowering.threads.partial_results import PartialResults, most_partial_results
from meshdsl.lowering.threads.tasks import allow_threads, mark_parallel, ops_in_parallel_loops
from meshdsl.mlir.control import for_loop
from meshdsl.mlir.indices import index
from meshdsl.mlir.traversal import body

_LEAST_WORK = 2**16
"""Of one piece, in operations and accesses. It takes a few microseconds, as handing it out does."""
_MOST_PIECES = 256
_ENOUGH_PIECES = 16
_USUAL_SIZE = 1024
"""Stands in for a size that isn't known yet."""


def share_kernels(module: ir.Operation) -> None:
    allow_threads(module)
    shared = ops_in_parallel_loops(module)
    for number, op in enumerate(structured_ops(module)):
        if op.may_overlap or op.op in shared or _is_small(op):
            continue
        loops = [loop for loop in op.outputs[0].loops if loop is not None and loop not in op.reductions]
        loop = _best(op, loops)
        offered = 0 if loop is None else _possible_pieces(op, loop)
        summed = _best(op, op.reductions) if offered < _ENOUGH_PIECES else None
        if summed is not None and min(_possible_pieces(op, summed), most_partial_results(op)) > offered:
            outline(module, op.op, f"meshdsl_reduction_{number}", noalias=False)
            _share_reduction(op.op, summed)
        elif loop is not None and offered > 1:
            with ir.InsertionPoint(op.op), op.op.location:
                _put_in_pieces(op, loop, _length(op, loop, _MOST_PIECES))


def _share_reduction(moved: ir.Operation, loop: int) -> None:
    op = Structured.cast(moved)
    with ir.InsertionPoint.after(moved), moved.location:
        most = min(most_partial_results(op), _MOST_PIECES)
        length = _length(op, loop, most)
        partial = PartialResults(op, most)
        count = arith.ceildivsi(op.size(loop), length)
        partial.redirect(_put_in_pieces(op, loop, length))
        partial.combine(count)


def _put_in_pieces(op: Structured, loop: int, length: ir.Value) -> ir.Value:
    """Move the op into a parallel loop over its pieces, and give that loop's variable."""
    size = op.size(loop)
    with for_loop(0, arith.ceildivsi(size, length)) as piece:
        mark_parallel(piece)
        first = arith.muli(piece, length)
        restrict(op, loop, first, arith.minsi(length, arith.subi(size, first)))
    return piece


def _length(op: Structured, loop: int, most: int) -> ir.Value:
    """Of each piece but the last."""
    work = reduce(arith.muli, map(op.size, op.loops), index(_work_of_an_iteration(op)))
    wanted = arith.minsi(arith.maxsi(arith.divsi(work, index(_LEAST_WORK)), index(1)), index(most))
    grain = index(_grain(op, loop))
    grains = arith.ceildivsi(op.size(loop), arith.muli(wanted, grain))
    return arith.muli(arith.maxsi(grains, index(1)), grain)


def _best(op: Structured, loops: list[int]) -> int | None:
    """The first that gives enough pieces, or else the one that gives the most."""
    sliceable = (loop for loop in loops if can_slice(op, loop))
    return max(sliceable, key=lambda loop: min(_possible_pieces(op, loop), _ENOUGH_PIECES), default=None)


def _possible_pieces(op: Structured, loop: int) -> int:
    size = op.static_size(loop)
    return (_USUAL_SIZE * len(op.loops) if size is None else size) // _grain(op, loop)


def _grain(op: Structured, loop: int) -> int:
    """A piece's length is a multiple of this."""
    followed = [[loops_in(subscript) for subscript in access.map.results] for access in op.accesses]
    if any(len(each) > 1 and loop in each[-1] for each in followed):
        return 256  # Shorter rows would defeat the prefetcher.
    if (
        any(len(set().union(*each)) > 1 and all(loop not in x for x in each) for each in followed)
        and op.reductions
    ):
        return 128  # Every piece of a product goes through the whole of the other matrix.
    return 16 if any(each and loop in each[-1] for each in followed) else 1


def _is_small(op: Structured) -> bool:
    sizes = [op.static_size(loop) for loop in op.loops]
    known = [size for size in sizes if size is not None]
    return known == sizes and math.prod(known) * _work_of_an_iteration(op) < 2 * _LEAST_WORK


def _work_of_an_iteration(op: Structured) -> int:
    return len(body(op.op).operations) - 1 + len(op.accesses)
