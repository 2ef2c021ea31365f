"""The loops of a reduction, whose totals stay in registers or in the first-level cache."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial, reduce

from mlir import ir

from meshdsl.lowering.building.iterations import Positions, enter
from meshdsl.lowering.building.structured import Access, Structured, linear_terms, loops_in
from meshdsl.lowering.kernels.totals import Totals, term_count
from meshdsl.lowering.scalars import floats
from meshdsl.lowering.scalars.accumulators import CompensatedSum, State, StoredStates, WideSum
from meshdsl.lowering.scalars.sums import LANES_BLOCK
from meshdsl.mlir.control import for_loop, for_with_results, tile_length, tile_loop
from meshdsl.mlir.indices import index, known, minus, plus, remainder
from meshdsl.mlir.memrefs import allocate, element_bytes
from meshdsl.mlir.traversal import nested

OF_SUBTOTALS = "meshdsl.of_subtotals"
"""On an op that adds up a few large terms, whose rounding errors are too few to cancel."""

_STRIP_BYTES = 2**15
"""So many bytes of totals stay in the first-level cache."""
_ROWS = 4
"""So many are read side by side, where a small body would otherwise wait for loads and stores."""
_SMALL_BODY = 8
"""In ops."""
_NOT_WRITTEN_OUT = "#llvm.loop_annotation<unroll = <disable = true>, interleave = <count = 4 : i32>>"


def build_along_rows(op: Structured, order: list[int]) -> None:
    """The innermost loop is a reduction."""
    totals = Totals.of(op, with_keys=floats.allowed(op.op, floats.REASSOCIATE))
    parallel, reductions = ([x for x in order if (x in op.reductions) == each] for each in (False, True))
    in_lanes = _may_have_subtotals(op) and _fills_vectors(op, order[-1])
    in_groups = in_lanes and parallel and _shares_a_long_row(op, parallel[-1], order[-1])
    # LLVM doesn't vectorise a compensated sum, and widening each term would slow a product with a vector.
    blocked = WideSum if in_groups else CompensatedSum
    has_blocks = in_lanes and any(isinstance(each, blocked) for each in totals.accumulators)
    if has_blocks and term_count(op) <= LANES_BLOCK:
        totals = totals.plain(blocked)
    along = partial(_in_blocks, blocked) if has_blocks else _in_turn

    def build(places: Sequence[Positions]) -> None:
        own = totals.at(*places)
        own.finish(_through(op, reductions[:-1], {}, own.start(), partial(along, own, order[-1])))

    with ExitStack() as nest:
        if in_groups:
            _in_groups(op, enter(nest, op, parallel[:-1]), parallel[-1], build)
        else:
            build([enter(nest, op, parallel)])


def build_down_columns(op: Structured, order: list[int]) -> None:
    """The innermost loop is parallel. It is cut into strips, each of which goes through the reductions."""
    *outer, inner = order
    totals = Totals.of(op, with_keys=False)
    types = [kind for each in totals.accumulators for kind in each.types]
    width = min(
        _STRIP_BYTES // sum(map(element_bytes, types)) // 64 * 64 or 1, op.static_size(inner) or 2**31
    )
    states = StoredStates([allocate([width], kind, on_stack=True) for kind in types])
    with ExitStack() as nest:
        at = enter(nest, op, [loop for loop in outer if loop not in op.reductions])
        left, length = nest.enter_context(tile_loop(op.trip_count(inner), width))

        def totals_in(column: ir.Value) -> Totals:
            return totals.at(at | {inner: index(plus(left, column))})

        def take_in(terms: Sequence[Positions]) -> None:
            with for_loop(0, length) as column:
                state = totals_in(column).with_subtotals(
                    states.load([column]), WideSum, lambda own, start: reduce(own.step, terms, start)
                )
                states.store(state, [column])

        with for_loop(0, length) as column:
            states.store(totals_in(column).start(), [column])
        with ExitStack() as rows:
            reductions = [loop for loop in outer if loop in op.reductions]
            if _may_have_subtotals(op) and _is_small(op):
                _in_groups(op, enter(rows, op, reductions[:-1]), reductions[-1], take_in)
            else:
                take_in([enter(rows, op, reductions)])
        with for_loop(0, length) as column:
            totals_in(column).finish(states.load([column]))


def _through(
    op: Structured, loops: list[int], at: Positions, state: State, build: Callable[[Positions, State], State]
) -> State:
    if not loops:
        return build(at, state)
    loop, *inner = loops
    return for_with_results(
        0, op.size(loop), state, lambda x, so_far: _through(op, inner, {**at, loop: x}, so_far, build)
    )


def _in_turn(totals: Totals, loop: int, at: Positions, state: State) -> State:
    return for_with_results(
        0, totals.op.size(loop), state, lambda x, so_far: totals.step(so_far, {**at, loop: x})
    )


def _in_blocks(kind: type[WideSum], totals: Totals, loop: int, at: Positions, state: State) -> State:
    size = totals.op.trip_count(loop)

    def block(first: ir.Value, own: Totals, start: State) -> State:
        end = plus(first, tile_length(first, size, LANES_BLOCK))
        subtotals = for_with_results(first, end, start, lambda x, so_far: own.step(so_far, {**at, loop: x}))
        # LLVM would write out a short loop before it vectorises, and then add the terms in turn.
        subtotals[0].owner.attributes["loop_annotation"] = ir.Attribute.parse(_NOT_WRITTEN_OUT)
        return subtotals

    def with_block(first: ir.Value, so_far: State) -> State:
        return totals.with_subtotals(so_far, kind, partial(block, first))

    return for_with_results(0, size, state, with_block, step=LANES_BLOCK)


def _in_groups(
    op: Structured, at: Positions, loop: int, build: Callable[[Sequence[Positions]], None]
) -> None:
    """Build several iterations of a loop at a time, and then those that are left over."""
    size = op.trip_count(loop)
    whole = minus(size, remainder(size, _ROWS))
    for first, end, count in (0, whole, _ROWS), (whole, size, 1):
        if known(first) is None or known(first) != known(end):
            with for_loop(first, end, count) as top:
                build([{**at, loop: index(plus(top, row))} for row in range(count)])


def _may_have_subtotals(op: Structured) -> bool:
    return floats.allowed(op.op, floats.REASSOCIATE) and OF_SUBTOTALS not in op.op.attributes


def _is_small(op: Structured) -> bool:
    return len(nested(op.op)) <= _SMALL_BODY


def _shares_a_long_row(op: Structured, across: int, along: int) -> bool:
    """Whether some input is the same for every row, as the vector of a matrix-vector product is."""
    is_shared = any(along in each.used_loops and across not in each.used_loops for each in op.inputs)
    return is_shared and _is_small(op) and term_count(op) > LANES_BLOCK // 2


def _fills_vectors(op: Structured, loop: int) -> bool:
    """Whether the loop reads elements that lie side by side."""

    def suits(access: Access) -> bool:
        if loop not in access.used_loops:
            return True
        *outer, last = access.map.results
        return (
            not any(loop in loops_in(each) for each in outer)
            and (linear_terms(last) or {}).get(loop) == 1
            and access.value.type.get_strides_and_offset()[0][-1] == 1
        )

    return all(map(suits, op.inputs)) and not nested(op.op, "memref.load", "complex")
