"""The loops of a reduction, whose accumulators stay in registers or in the L1 cache."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

from mlir import ir

from meshdsl.lowering.kernels.reduction_state import ReductionState, term_count
from meshdsl.lowering.scalars import floats
from meshdsl.lowering.scalars.accumulators import CompensatedSum, State, StateBuffers, WideSum
from meshdsl.lowering.scalars.sums import LANES_BLOCK
from meshdsl.lowering.utils.iterations import LoopIndices, loops_of
from meshdsl.lowering.utils.linalg_ops import LinalgOp, OpOperand, linear_terms, loops_in
from meshdsl.mlir.control import for_loop, for_with_results, tile_length, tile_loop
from meshdsl.mlir.indices import index, known, minus, plus, remainder
from meshdsl.mlir.memrefs import allocate, element_bytes
from meshdsl.mlir.traversal import nested

OF_SUBTOTALS = "meshdsl.of_subtotals"
"""On an op that adds up a few large terms, whose rounding errors are too few to cancel."""

_STRIP_BYTES = 2**15
"""The bytes of accumulators that stay in the L1 cache."""
_ROWS = 4
"""The unroll-and-jam factor, where a small body would otherwise wait for loads and stores."""
_SMALL_BODY = 8
"""The most ops in such a body."""
_NO_UNROLL = "#llvm.loop_annotation<unroll = <disable = true>, interleave = <count = 4 : i32>>"


def build_inner_reduction(op: LinalgOp, order: list[int]) -> None:
    """For an op whose innermost loop is a reduction."""
    totals = ReductionState.of(op, with_keys=floats.allowed(op.op, floats.REASSOCIATE))
    parallel, reductions = _by_kind(op, order)
    in_lanes = _may_have_subtotals(op) and _fills_vectors(op, order[-1])
    is_jammed = in_lanes and parallel and _shares_a_long_row(op, parallel[-1], order[-1])
    # LLVM doesn't vectorise a compensated sum, and widening each term would slow a product with a vector.
    blocked = WideSum if is_jammed else CompensatedSum
    has_blocks = in_lanes and any(isinstance(each, blocked) for each in totals.accumulators)
    if has_blocks and term_count(op) <= LANES_BLOCK:
        totals = totals.plain(blocked)
    along = partial(_in_blocks, blocked) if has_blocks else _sequentially

    def build(places: Sequence[LoopIndices]) -> None:
        own = totals.at(*places)
        own.finish(_loop_nest(op, reductions[:-1], {}, own.start(), partial(along, own, order[-1])))

    _unroll_and_jam(op, parallel, build, factor=_ROWS if is_jammed else 1)


def build_outer_reduction(op: LinalgOp, order: list[int]) -> None:
    """For an op whose innermost loop is parallel. That is strip-mined, with the reductions inside."""
    *outer, inner = order
    totals = ReductionState.of(op, with_keys=False)
    types = [kind for each in totals.accumulators for kind in each.types]
    fitting = _STRIP_BYTES // sum(map(element_bytes, types)) // 64 * 64 or 1
    width = min(fitting, op.static_size(inner) or fitting)
    states = StateBuffers([allocate([width], kind, on_stack=True) for kind in types])
    parallel, reductions = _by_kind(op, outer)
    factor = _ROWS if _may_have_subtotals(op) and _is_small(op) else 1
    with loops_of(op, parallel) as at, tile_loop(op.trip_count(inner), width) as (left, length):

        def totals_in(column: ir.Value) -> ReductionState:
            return totals.at(at | {inner: index(plus(left, column))})

        def accumulate(terms: Sequence[LoopIndices]) -> None:
            with for_loop(0, length) as column:
                state = totals_in(column).with_subtotals(
                    states.load([column]), WideSum, lambda own, start: reduce(own.step, terms, start)
                )
                states.store(state, [column])

        with for_loop(0, length) as column:
            states.store(totals_in(column).start(), [column])
        _unroll_and_jam(op, reductions, accumulate, factor=factor)
        with for_loop(0, length) as column:
            totals_in(column).finish(states.load([column]))


def _by_kind(op: LinalgOp, loops: list[int]) -> tuple[list[int], list[int]]:
    """The parallel loops among these, and the reductions."""
    return [x for x in loops if x not in op.reductions], [x for x in loops if x in op.reductions]


def _loop_nest(
    op: LinalgOp,
    loops: list[int],
    at: LoopIndices,
    state: State,
    build: Callable[[LoopIndices, State], State],
) -> State:
    if not loops:
        return build(at, state)
    loop, *inner = loops
    return for_with_results(
        0, op.size(loop), state, lambda x, so_far: _loop_nest(op, inner, {**at, loop: x}, so_far, build)
    )


def _sequentially(totals: ReductionState, loop: int, at: LoopIndices, state: State) -> State:
    return _loop_nest(totals.op, [loop], at, state, lambda term, so_far: totals.step(so_far, term))


def _in_blocks(
    kind: type[WideSum], totals: ReductionState, loop: int, at: LoopIndices, state: State
) -> State:
    size = totals.op.trip_count(loop)

    def block(first: ir.Value, own: ReductionState, start: State) -> State:
        end = plus(first, tile_length(first, size, LANES_BLOCK))
        subtotals = for_with_results(first, end, start, lambda x, so_far: own.step(so_far, {**at, loop: x}))
        # LLVM would unroll a short loop before it vectorises, and then add sequentially.
        subtotals[0].owner.attributes["loop_annotation"] = ir.Attribute.parse(_NO_UNROLL)
        return subtotals

    def with_block(first: ir.Value, so_far: State) -> State:
        return totals.with_subtotals(so_far, kind, partial(block, first))

    return for_with_results(0, size, state, with_block, step=LANES_BLOCK)


def _unroll_and_jam(
    op: LinalgOp, loops: list[int], build: Callable[[Sequence[LoopIndices]], None], *, factor: int
) -> None:
    """Builds these loops, with `factor` iterations of the last at a time, and then a remainder loop."""
    with loops_of(op, loops if factor == 1 else loops[:-1]) as at:
        if factor == 1:
            build([at])
            return
        size = op.trip_count(loops[-1])
        whole = minus(size, remainder(size, factor))
        for first, end, count in (0, whole, factor), (whole, size, 1):
            if known(first) is None or known(first) != known(end):
                with for_loop(first, end, count) as top:
                    build([at | {loops[-1]: index(plus(top, row))} for row in range(count)])


def _may_have_subtotals(op: LinalgOp) -> bool:
    return floats.allowed(op.op, floats.REASSOCIATE) and OF_SUBTOTALS not in op.op.attributes


def _is_small(op: LinalgOp) -> bool:
    return len(nested(op.op)) <= _SMALL_BODY


def _shares_a_long_row(op: LinalgOp, across: int, along: int) -> bool:
    """Whether some input is the same for every row, as the vector of a matrix-vector product is."""
    is_shared = any(along in each.used_loops and across not in each.used_loops for each in op.inputs)
    return is_shared and _is_small(op) and term_count(op) > LANES_BLOCK // 2


def _fills_vectors(op: LinalgOp, loop: int) -> bool:
    """Whether the loop reads its inputs with unit stride."""

    def suits(access: OpOperand) -> bool:
        if loop not in access.used_loops:
            return True
        *outer, last = access.map.results
        return (
            not any(loop in loops_in(each) for each in outer)
            and (linear_terms(last) or {}).get(loop) == 1
            and access.value.type.get_strides_and_offset()[0][-1] == 1
        )

    return all(map(suits, op.inputs)) and not nested(op.op, "memref.load", "complex")
