"""An inspection: each rank marks the rows that it will use, and sends their owners the lists."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from mlir import ir
from mlir.dialects import arith

from meshdsl.emit.communication.all_to_all import all_to_all
from meshdsl.emit.communication.row_lists import (
    SERVED,
    USED,
    RowLists,
    buffer_of,
    exchange_function,
    group_of,
)
from meshdsl.emit.kernels.nests import NestEmitter
from meshdsl.emit.rank_tables import per_rank, table
from meshdsl.emit.symbols import ModuleBuilder
from meshdsl.graph.analysis.inspectors import nest_of
from meshdsl.mlir.build import empty, fill, integer
from meshdsl.mlir.control import Counter, for_loop, if_else, if_then
from meshdsl.mlir.indices import is_equal, is_less, is_nonzero, minus, plus, select, times
from meshdsl.mlir.memrefs import allocate, load_index, store_index
from meshdsl.mlir.scalars import Scope
from meshdsl.sharding.boxes import Boxes
from meshdsl.spmd.indexed_operands import RowLayout
from meshdsl.spmd.indexed_steps import InspectStep
from meshdsl.spmd.ir import Allocation, SpmdValue
from meshdsl.spmd.steps import KernelStep


def inspect(functions: ModuleBuilder, step: InspectStep, tensors: Sequence[ir.Value], scope: Scope) -> None:
    split, layout = step.inspector, step.layout
    everything = Boxes.whole((layout.extent,), layout.grid.size)
    marks = SpmdValue(split.kernel.outputs[0].result, Allocation(everything), ())
    # The nest's own scope checks its cuts against the script, so these ranges can be plain tables.
    ranged = replace(split, cuts=(None,) * len(split.cuts), computed=split.pieces)
    marking = NestEmitter(
        KernelStep((*step.operands, marks), (marks,), ranged), nest_of(split.kernel), [], functions
    )
    is_due = (
        is_equal(RowLists.of(functions, layout).address, 0) if step.once else arith.constant(integer(1), 1)
    )
    with if_then(is_due):
        cleared = fill(arith.constant(integer(8), 0), empty([layout.extent], "i8"))
        _, (marked,) = marking.emit([*tensors, cleared], Scope(outer=scope))
        with exchange_function(functions, step, [marked], ["read"]) as function:
            _list_rows(functions, layout, buffer_of(function.arguments[0]))
        function.call([marked])


def _list_rows(functions: ModuleBuilder, layout: RowLayout, marks: ir.Value) -> None:
    """Tells the owners of the marked rows, and keeps the lists of both sides.

    A request has a word for each row. A run of rows has its first, and then minus the number of the others.
    """
    cut, word = layout.operand.cut, integer(layout.word_bits)
    peers, group = layout.grid.extent(cut.axes), group_of(layout)
    bounds = buffer_of(table(np.array([0, *cut.points, layout.extent]), "bounds"))
    own = per_rank(layout.grid.positions(cut.axes), "position")

    @contextmanager
    def marked_rows(peer: ir.Value) -> Iterator[tuple[ir.Value, ir.Value]]:
        """Yields each with the number of marked rows just before it."""
        first, end, run = load_index(bounds, peer), load_index(bounds, plus(peer, 1)), Counter()
        with for_loop(first, select(is_equal(peer, own), first, end), name="row") as row:
            marked, unmarked = if_else(is_nonzero(load_index(marks, row)))
            with marked:
                yield row, run.add(1)
            with unmarked:
                run.set(0)

    sizes = [allocate([2 * peers], word) for _ in (USED, SERVED)]
    with for_loop(0, peers, name="peer") as peer:
        words, rows = Counter(), Counter()
        with marked_rows(peer) as (_, run):
            words.add(select(is_less(run, 2), 1, 0))
            rows.add(1)
        for buffer, (at, counter) in product(sizes, enumerate((words, rows))):
            store_index(counter.get(), buffer, plus(times(peer, 2), at))
    all_to_all(functions, group, sizes[USED], partial(times, 2), sizes[SERVED], partial(times, 2))

    extents = [partial(load_index, _prefix_sums(each, 0)) for each in sizes]
    requests = [allocate([each(peers)], word) for each in extents]
    written = Counter()
    with for_loop(0, peers, name="peer") as peer, marked_rows(peer) as (row, run):
        written.add(select(is_less(run, 2), 1, 0))
        store_index(select(is_nonzero(run), minus(0, run), row), requests[USED], minus(written.get(), 1))
    all_to_all(functions, group, requests[USED], extents[USED], requests[SERVED], extents[SERVED])

    first, end = 2 * peers + 1, Counter()
    row_starts = [_prefix_sums(each, 1) for each in sizes]
    lists = RowLists.of(functions, layout, plus(first, *(load_index(each, peers) for each in row_starts)))
    end.set(first)
    for side in (USED, SERVED):
        with for_loop(0, peers + 1, name="peer") as peer:
            lists[plus(side * peers, peer)] = plus(end.get(), load_index(row_starts[side], peer))
        with for_loop(0, extents[side](peers), name="word") as at:
            value = load_index(requests[side], at)
            extends, begins = if_else(is_less(value, 0))
            with extends, for_loop(value, 0):
                place = end.add(1)
                lists[place] = plus(lists[minus(place, 1)], 1)
            with begins:
                lists[end.add(1)] = value


def _prefix_sums(pairs: ir.Value, which: int) -> ir.Value:
    """Of the first or the second number in each pair. They begin with 0, and end with the total."""
    count = pairs.type.shape[0] // 2
    sums = allocate([count + 1], ir.IndexType.get())
    store_index(0, sums, 0)
    with for_loop(0, count) as at:
        store_index(
            plus(load_index(sums, at), load_index(pairs, plus(times(at, 2), which))), sums, plus(at, 1)
        )
    return sums
