"""Accumulate the long sums of a loop nest in higher precision, in buffers beside those of the results."""

from mlir import ir
from mlir.dialects import memref

from meshdsl.lowering.scalars import floats
from meshdsl.lowering.scalars.accumulators import CompensatedSum, StateBuffers, WideSum
from meshdsl.lowering.scalars.sums import LANES_BLOCK, is_sum, reduction_chain
from meshdsl.mlir.control import for_loop, for_with_results, loop_nest
from meshdsl.mlir.indices import minimum, plus, times
from meshdsl.mlir.memrefs import allocate_like, is_memref, sizes_of
from meshdsl.mlir.rewrite import inline, replace_op
from meshdsl.mlir.traversal import body, is_invariant, users

Update = tuple[ir.Operation, ir.Operation]
"""The load of an accumulator, and the store of its new value."""


def widen_sums(function: ir.Operation) -> None:
    """Widens the sums in each argument whose elements the function only adds to."""
    for buffer in body(function).arguments:
        if is_memref(buffer) and (found := _updates(buffer)):
            _widen(body(function), buffer, found)


def allocate_wide_sums(
    buffer: ir.Value, total: WideSum, start: ir.InsertionPoint, end: ir.InsertionPoint
) -> StateBuffers:
    """Wide accumulators that are initialised from the buffer at `start`, and written back at `end`."""
    shape = buffer.type.shape
    with start:
        states = StateBuffers([allocate_like(buffer, ir.MemRefType.get(shape, x)) for x in total.types])
        with loop_nest(sizes_of(buffer)) as at:
            states.store(total.start(memref.load(buffer, at)), at)
    with end:
        with loop_nest(sizes_of(buffer)) as at:
            memref.store(total.value(states.load(at)), buffer, at)
        for each in states.buffers:
            memref.dealloc(each)
    return states


def _widen(block: ir.Block, buffer: ir.Value, found: list[Update]) -> None:
    total = WideSum.of(buffer.type.element_type)
    start, end = ir.InsertionPoint.at_block_begin(block), ir.InsertionPoint.at_block_terminator(block)
    states = allocate_wide_sums(buffer, total, start, end)
    for load, store in found:
        if isinstance(total, CompensatedSum) and len(found) == 1 and _runs_in_lanes(store):
            _add_in_blocks(load, store, total, states)
        else:
            _add_each_term(load, store, total, states)


def _updates(buffer: ir.Value) -> list[Update]:
    accesses = [op for op in users(buffer) if op.name != "memref.dim"]
    stores = [op for op in accesses if op.name == "memref.store"]
    found = [
        (load, store)
        for load in accesses
        for store in stores
        if load.name == "memref.load"
        and load.block == store.block
        and list(load.operands) == list(store.operands)[1:]
        and is_sum(reduction_chain(load.result, store))
    ]
    return found if 2 * len(found) == len(accesses) else []


def _runs_in_lanes(store: ir.Operation) -> bool:
    return (
        floats.allowed(store, floats.REASSOCIATE)
        and has_invariant_address(store)
        and not store.parent.results
    )


def has_invariant_address(store: ir.Operation) -> bool:
    """Whether the store writes the same element in each iteration of its loop."""
    loop = store.parent
    return bool(loop.name == "scf.for") and all(is_invariant(x, loop) for x in list(store.operands)[1:])


def _add_each_term(load: ir.Operation, store: ir.Operation, total: WideSum, states: StateBuffers) -> None:
    at = list(load.operands)[1:]
    with ir.InsertionPoint(load), load.location:
        zero = total.zero()
    with ir.InsertionPoint(store), store.location:
        states.store(total.added(states.load(at), store.operands[0]), at)
    _bypass(load, store, zero)


def _add_in_blocks(load: ir.Operation, store: ir.Operation, total: WideSum, states: StateBuffers) -> None:
    """The innermost loop sums one block at a time in the original type, which LLVM can vectorise."""
    loop, at = store.parent, list(load.operands)[1:]
    first, end, step = loop.operands

    def iteration(position: ir.Value, partial: list[ir.Value]) -> list[ir.Value]:
        inline(body(loop), [position])
        return [_bypass(load, store, *partial)]

    with ir.InsertionPoint(loop), loop.location:
        length = times(step, LANES_BLOCK)
        with for_loop(first, end, length) as start:
            stop = minimum(plus(start, length), end)
            [partial] = for_with_results(start, stop, [total.zero()], iteration, step)
            states.store(total.added(states.load(at), partial), at)
    loop.erase()


def _bypass(load: ir.Operation, store: ir.Operation, loaded: ir.Value) -> ir.Value:
    """Erases the load and the store, and returns the stored value."""
    stored = store.operands[0]
    store.erase()
    replace_op(load, [loaded])
    return stored
