"""Vectorise reductions that keep the best element so far, such as an argmax.

Their iterations must run in order, but few change anything. So each block of elements is first tested, in
vectors, against the current accumulators. If no element would change them, the block is skipped.
"""

from functools import reduce

from mlir import ir
from mlir.dialects import arith

from meshdsl.lowering.utils.iterations import accumulate, load, loops_of, store
from meshdsl.lowering.utils.linalg_ops import LinalgOp
from meshdsl.mlir.build import integer
from meshdsl.mlir.control import for_with_results
from meshdsl.mlir.indices import index
from meshdsl.mlir.traversal import body, is_one_of, nested, ops_in, producer

_BLOCK = 32
_NAMES = ("maximumf", "minimumf", "maxnumf", "minnumf", "maxsi", "minsi", "maxui", "minui")
EXTREMA = tuple(f"arith.{name}" for name in _NAMES)
_PICKS = ("arith.select", *EXTREMA)
_TESTS = ("arith.cmpf", "arith.cmpi", "arith.andi", "arith.ori", "arith.xori")


def is_argmax_like(op: LinalgOp, loop: int) -> bool:
    """Whether the loop is long, and the accumulators are only compared and selected."""
    tainted = set(op.output_arguments)
    for each in ops_in(body(op.op))[:-1]:
        if not tainted.isdisjoint(each.operands):
            if not is_one_of(each, *_PICKS, *_TESTS):
                return False
            tainted.add(each.result)
    return (
        op.has_only("arith", "math", "linalg.index")
        and (op.static_size(loop) or 2**31) >= 4 * _BLOCK
        and any(each.operands[0] in tainted for each in nested(op.op, "arith.select"))
        and all(producer(each, *_PICKS) for each in op.yielded)
        and not any(isinstance(each.type, ir.ComplexType) for each in tainted)
    )


def build_search(op: LinalgOp, order: list[int]) -> None:
    """For an op whose innermost loop `is_argmax_like`."""
    *outer, inner = order

    def step(position: ir.Value, accumulators: list[ir.Value]) -> list[ir.Value]:
        return accumulate(op, at | {inner: position}, accumulators)

    def try_block(first: ir.Value, accumulators: list[ir.Value]) -> list[ir.Value]:
        def any_change(within: ir.Value, so_far: list[ir.Value]) -> list[ir.Value]:
            changes = map(_differ, step(arith.addi(first, within), accumulators), accumulators)
            return [reduce(arith.ori, changes, *so_far)]

        [matters] = for_with_results(0, _BLOCK, [arith.constant(integer(1), 0)], any_change)
        end = arith.select(matters, arith.addi(first, index(_BLOCK)), first)
        return for_with_results(first, end, accumulators, step)

    with loops_of(op, outer) as at:
        size, best = op.size(inner), [load(output, at) for output in op.outputs]
        whole = arith.subi(size, arith.remui(size, index(_BLOCK)))
        best = for_with_results(0, whole, best, try_block, step=_BLOCK)
        store(op, at, for_with_results(whole, size, best, step))


def _differ(new: ir.Value, old: ir.Value) -> ir.Value:
    """Compares bits, so that a NaN equals itself and the two zeros differ."""
    if isinstance(new.type, ir.FloatType):
        new, old = (arith.bitcast(integer(new.type.width), each) for each in (new, old))
    return arith.cmpi(arith.CmpIPredicate.ne, new, old)
