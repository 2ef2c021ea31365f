"""Expand linalg ops on memrefs into loop nests that LLVM's vectoriser does well on."""

import math
from contextlib import ExitStack
from itertools import product

from mlir import ir
from mlir.dialects import arith

from meshdsl.lowering.building.iterations import Positions, compute, enter, load, store
from meshdsl.lowering.building.structured import Structured, loops_in
from meshdsl.lowering.kernels.reductions import build_along_rows, build_down_columns
from meshdsl.lowering.kernels.searches import is_search, search
from meshdsl.lowering.kernels.totals import updates
from meshdsl.lowering.scalars.sums import free_order
from meshdsl.mlir.indices import index
from meshdsl.mlir.traversal import nested

START = "meshdsl.start"
"""On an op that `has_window`: a constant that stands in for the old elements of its output."""

_SHORT = 8
"""A loop with fewer iterations hardly fills a vector."""
_LONGEST_UNROLLED = 256
"""In ops."""


def expand(op: Structured, *, reorder: bool) -> None:
    """Replace the op by its loops. With `reorder`, its iterations may run in any order."""
    order = loop_order(op) if reorder else list(op.loops)
    is_reduction = reorder and op.reductions and _has_plain_totals(op)
    for steps in updates(op) if reorder and op.reductions else ():
        free_order(steps)
    with ir.InsertionPoint(op.op), op.op.location, ExitStack() as nest:
        if not is_reduction:
            at = enter(nest, op, order)
            store(op, at, compute(op, at, [load(access, at) for access in op.accesses]))
        elif has_window(op):
            _build_window(op, enter(nest, op, [x for x in order if x not in op.reductions]))
        elif order[-1] not in op.reductions:
            build_down_columns(op, order)
        elif is_search(op, order[-1]):
            _build_search(op, enter(nest, op, order[:-1]), order[-1])
        else:
            build_along_rows(op, order)
    op.op.erase()


def has_window(op: Structured) -> bool:
    """Whether its reductions are as short as a pooling's, and can be written out inside a parallel loop."""
    terms = math.prod(op.static_size(loop) or _LONGEST_UNROLLED + 1 for loop in op.reductions)
    return (
        bool(op.reductions)
        and terms * (len(nested(op.op)) + len(op.inputs)) <= _LONGEST_UNROLLED
        and loop_order(op)[-1] not in op.reductions
        and _has_plain_totals(op)
    )


def _has_plain_totals(op: Structured) -> bool:
    return all(each.used_loops.isdisjoint(op.reductions) for each in op.outputs)


def _build_window(op: Structured, at: Positions) -> None:
    if START in op.op.attributes:
        totals = [arith.constant(op.op.attributes[START].type, op.op.attributes[START])]
    else:
        totals = [load(output, at) for output in op.outputs]
    for corner in product(*(range(op.static_size(loop) or 0) for loop in op.reductions)):
        inside = {**at, **dict(zip(op.reductions, map(index, corner), strict=True))}
        totals = compute(op, inside, [*(load(access, inside) for access in op.inputs), *totals])
    store(op, at, totals)


def _build_search(op: Structured, at: Positions, inner: int) -> None:
    def step(position: ir.Value, totals: list[ir.Value]) -> list[ir.Value]:
        inside = {**at, inner: position}
        return compute(op, inside, [*(load(access, inside) for access in op.inputs), *totals])

    store(op, at, search(op.size(inner), [load(output, at) for output in op.outputs], step))


def loop_order(op: Structured) -> list[int]:
    """The op's own order, but with the loop that jumps least through memory innermost."""

    def jumps(loop: int) -> int:
        accesses = op.accesses + op.outputs  # A scattered store costs more than a scattered load.
        return sum(loop in loops_in(each) for access in accesses for each in list(access.map.results)[:-1])

    def merit(loop: int) -> tuple[int, bool, int]:
        return -jumps(loop), (op.static_size(loop) or _SHORT) >= _SHORT, loop

    # The reductions keep their order, because a body such as argmax's depends on it.
    movable = [loop for loop in op.loops if loop not in op.reductions[:-1] and op.static_size(loop) != 1]
    innermost = max(movable, key=merit, default=None)
    return sorted(op.loops, key=lambda loop: loop == innermost)
