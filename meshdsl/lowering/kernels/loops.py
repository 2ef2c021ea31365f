"""Lower linalg ops on memrefs to loop nests that LLVM's vectoriser does well on."""

import math
from itertools import product

from mlir import ir
from mlir.dialects import arith

from meshdsl.lowering.kernels.argmax import build_search, is_argmax_like
from meshdsl.lowering.kernels.reduction_state import reduction_chains
from meshdsl.lowering.kernels.reductions import build_inner_reduction, build_outer_reduction
from meshdsl.lowering.scalars.sums import allow_reassociation
from meshdsl.lowering.utils.iterations import accumulate, inline_body, load, loops_of, store
from meshdsl.lowering.utils.linalg_ops import LinalgOp, loops_in
from meshdsl.mlir.indices import index
from meshdsl.mlir.traversal import nested

INITIAL_VALUE = "meshdsl.start"
"""On an op that `has_short_window`: a constant that replaces the old elements of its output."""

_SHORT = 8
"""A loop with fewer iterations hardly fills a vector."""
_LONGEST_UNROLLED = 256
"""The most ops in an unrolled window."""


def lower_to_loop_nest(op: LinalgOp, *, reorder: bool) -> None:
    """Replace the op by its loops. With `reorder`, its iterations may run in any order."""
    order = loop_order(op) if reorder else list(op.loops)
    is_reduction = reorder and op.reductions and _has_invariant_outputs(op)
    for steps in reduction_chains(op) if reorder and op.reductions else ():
        allow_reassociation(steps)
    with ir.InsertionPoint(op.op), op.op.location:
        if not is_reduction:
            with loops_of(op, order) as at:
                store(op, at, inline_body(op, at, [load(access, at) for access in op.accesses]))
        elif has_short_window(op):
            _build_window(op, order)
        elif order[-1] not in op.reductions:
            build_outer_reduction(op, order)
        elif is_argmax_like(op, order[-1]):
            build_search(op, order)
        else:
            build_inner_reduction(op, order)
    op.op.erase()


def has_short_window(op: LinalgOp) -> bool:
    """Whether its reductions are as short as a pooling's, and can be unrolled inside a parallel loop."""
    terms = math.prod(op.static_size(loop) or _LONGEST_UNROLLED + 1 for loop in op.reductions)
    return (
        bool(op.reductions)
        and terms * (len(nested(op.op)) + len(op.inputs)) <= _LONGEST_UNROLLED
        and loop_order(op)[-1] not in op.reductions
        and _has_invariant_outputs(op)
    )


def _has_invariant_outputs(op: LinalgOp) -> bool:
    return all(each.used_loops.isdisjoint(op.reductions) for each in op.outputs)


def _build_window(op: LinalgOp, order: list[int]) -> None:
    with loops_of(op, [loop for loop in order if loop not in op.reductions]) as at:
        if INITIAL_VALUE in op.op.attributes:
            initial = op.op.attributes[INITIAL_VALUE]
            accumulators = [arith.constant(initial.type, initial)]
        else:
            accumulators = [load(output, at) for output in op.outputs]
        for corner in product(*(range(op.static_size(loop) or 0) for loop in op.reductions)):
            term = dict(zip(op.reductions, map(index, corner), strict=True))
            accumulators = accumulate(op, at | term, accumulators)
        store(op, at, accumulators)


def loop_order(op: LinalgOp) -> list[int]:
    """The op's own order, but with the most contiguous loop innermost."""

    def jumps(loop: int) -> int:
        accesses = op.accesses + op.outputs  # A scattered store costs more than a scattered load.
        return sum(loop in loops_in(each) for access in accesses for each in list(access.map.results)[:-1])

    def merit(loop: int) -> tuple[int, bool, int]:
        return -jumps(loop), (op.static_size(loop) or _SHORT) >= _SHORT, loop

    # The reductions keep their order, because a body such as argmax's depends on it.
    movable = [loop for loop in op.loops if loop not in op.reductions[:-1] and op.static_size(loop) != 1]
    innermost = max(movable, key=merit, default=None)
    return sorted(op.loops, key=lambda loop: loop == innermost)
