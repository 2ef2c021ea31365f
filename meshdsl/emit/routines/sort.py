"""The functions of sorts, and of their steps along a split dimension."""

import math
from collections.abc import Sequence

import numpy as np
from mlir import ir
from mlir.dialects import memref, tensor

from meshdsl.emit.rank_tables import table
from meshdsl.emit.routines.building import RoutineFrame, build_routine
from meshdsl.emit.sorting.entries import EntryFormat, Row, either, number
from meshdsl.emit.sorting.merging import merge_runs
from meshdsl.emit.sorting.quicksort import Quicksort
from meshdsl.emit.sorting.rows import as_one_row, new_row, row_at
from meshdsl.emit.sorting.search import SearchState
from meshdsl.emit.sorting.top_k import CandidateBuffer
from meshdsl.graph.routines.sort import OrderStatistics, Sort, SortKey, TopK
from meshdsl.mlir.control import for_loop, for_with_results, if_else, loop_nest
from meshdsl.mlir.indices import Index, index, is_equal, maximum, minimum, minus, plus, select
from meshdsl.mlir.memrefs import allocate, load_index, sizes_of, store_index
from meshdsl.spmd.phases.sort import (
    ChooseDigit,
    CountBelow,
    MeasureRuns,
    MergeCandidates,
    MergeRuns,
    PickEntries,
    StartSearch,
)

_FEW_ENTRIES = 2**16
"""Larger networks would take longer to compile than they could save."""


def _quicksort(keys: Sequence[SortKey], frame: RoutineFrame) -> Quicksort:
    format, extents = EntryFormat(keys, frame.outputs), {x.name: x.extent for x in frame.call.loops}
    most = 2 if math.prod(extents.values()) <= _FEW_ENTRIES else 16 if len(frame.outputs) == 1 else 4
    needed = 2 ** (-(-extents["n"] // format.lanes) - 1).bit_length()
    return Quicksort(format, min(max(needed, 2), most))


@build_routine.register
def _sort(routine: Sort, frame: RoutineFrame) -> None:
    columns = frame.inputs[: len(frame.outputs)]
    *rows, length = sizes_of(columns[0])
    with loop_nest(rows) as at:
        _quicksort(routine.keys, frame).sort_into(row_at(columns, at), row_at(frame.outputs, at), length)


@build_routine.register
def _order_statistics(routine: OrderStatistics, frame: RoutineFrame) -> None:
    *columns, places = frame.inputs
    *rows, length = sizes_of(columns[0])
    quicksort, ordered = _quicksort(routine.keys, frame), new_row(columns, length)
    with loop_nest(rows) as at:
        quicksort.sort_into(row_at(columns, at), ordered, length)
        with for_loop(0, sizes_of(places)[-1]) as which:
            entry = quicksort.format.get(ordered, _clamped(load_index(places, *at, which), length))
            quicksort.format.put(entry, row_at(frame.outputs, at), which)


def _clamped(place: Index, length: Index) -> Index:
    return maximum(minimum(place, minus(length, 1)), 0)


def _candidate_buffer(keys: Sequence[SortKey], outputs: Row, k: int) -> CandidateBuffer:
    return CandidateBuffer(Quicksort(EntryFormat(keys, outputs), 2), outputs, k)


@build_routine.register
def _top_k(routine: TopK, frame: RoutineFrame) -> None:
    *rows, length = sizes_of(frame.inputs[0])
    buffer = _candidate_buffer(routine.keys, frame.outputs, frame.outputs[0].type.shape[-1])
    with loop_nest(rows) as at:
        buffer.finish(buffer.add(row_at(frame.inputs, at), length, buffer.start()), row_at(frame.outputs, at))


@build_routine.register
def _merge_candidates(routine: MergeCandidates, frame: RoutineFrame) -> None:
    buffer = _candidate_buffer(routine.keys, frame.outputs, routine.k)
    layers = table(np.array(routine.layers), "layers")
    with loop_nest(sizes_of(frame.outputs[0])[:-1]) as at:

        def add(which: ir.Value, counts: list[ir.Value]) -> list[ir.Value]:
            return [
                buffer.add(row_at(frame.inputs, [tensor.extract(layers, [which]), *at]), routine.k, counts[0])
            ]

        (count,) = for_with_results(0, len(routine.layers), [buffer.start()], add)
        buffer.finish(count, row_at(frame.outputs, at))


@build_routine.register
def _start_search(routine: StartSearch, frame: RoutineFrame) -> None:
    (words,) = frame.outputs
    with loop_nest(sizes_of(words)[:-1]) as at:
        if frame.inputs:
            place = _clamped(load_index(frame.inputs[0], *at), frame.starts["length"])
        else:
            place = tensor.extract(table(np.array(routine.places), "places"), at[-1:])
        SearchState(routine, words, at).start(place)


@build_routine.register
def _count_below(routine: CountBelow, frame: RoutineFrame) -> None:
    *columns, words = frame.inputs
    with loop_nest(sizes_of(words)[:-1]) as at:
        SearchState(routine, words, at).count(row_at(columns, at[:-1]), frame.starts["piece"], *frame.outputs)


@build_routine.register
def _choose_digit(routine: ChooseDigit, frame: RoutineFrame) -> None:
    (words,) = frame.outputs
    with loop_nest(sizes_of(words)[:-1]) as at:
        SearchState(routine, words, at).choose(*frame.inputs)


@build_routine.register
def _measure_runs(routine: MeasureRuns, frame: RoutineFrame) -> None:
    (*columns, words), (lengths,) = frame.inputs, frame.outputs
    *rows, places, _ = sizes_of(words)
    with loop_nest(rows) as at:

        def measure(which: ir.Value, begin: list[ir.Value]) -> list[ir.Value]:
            end, _ = SearchState(routine, words, [*at, which]).found(
                row_at(columns, at), frame.starts["piece"]
            )
            store_index(minus(end, *begin), lengths, *at, 0, which)
            return [index(end)]

        (last,) = for_with_results(0, places, [index(0)], measure)
        store_index(minus(sizes_of(columns[0])[-1], last), lengths, *at, 0, places)


@build_routine.register
def _pick_entries(routine: PickEntries, frame: RoutineFrame) -> None:
    *columns, words = frame.inputs
    with loop_nest(sizes_of(words)[:-1]) as at:
        piece = row_at(columns, at[:-1])
        place, has_it = SearchState(routine, words, at).found(piece, frame.starts["piece"])
        here, elsewhere = if_else(has_it)
        for column, output in zip(piece, frame.outputs, strict=True):
            with here:
                memref.store(memref.load(column, [index(place)]), output, at)
            with elsewhere:
                element = output.type.element_type
                memref.store(number(element, -0.0 if isinstance(element, ir.FloatType) else 0), output, at)


@build_routine.register
def _merge_runs(routine: MergeRuns, frame: RoutineFrame) -> None:
    (*columns, sent, received), own, count = frame.inputs, frame.starts["piece"], routine.pieces
    pieces, runs = columns[: len(frame.outputs)], as_one_row(columns[len(frame.outputs) :])
    *rows, length = sizes_of(frame.outputs[0])
    heads, bounds = (allocate([size], ir.IndexType.get()) for size in (count, count + 1))
    spare = new_row(runs, length if routine.passes > 1 else 0)

    # Each sender's runs lie one after another. `heads` says where its next begins.
    store_index(0, heads, 0)
    with for_loop(1, count) as sender:
        store_index(load_index(heads, earlier := minus(sender, 1)), heads, sender)
        with loop_nest(rows) as at:
            _add_to(heads, sender, load_index(received, *at, earlier, 0))

    with loop_nest(rows) as at:
        store_index(0, bounds, 0)
        with for_loop(0, count) as sender:
            store_index(
                plus(load_index(bounds, sender), load_index(received, *at, sender, 0)),
                bounds,
                plus(sender, 1),
            )
        (kept,) = for_with_results(
            0, own, [index(0)], lambda to, x: [index(plus(*x, load_index(sent, *at, 0, to)))]
        )

        def run(sender: Index) -> tuple[Row, Index]:
            is_own = is_equal(sender, own)
            return either(is_own, row_at(pieces, at), runs), select(is_own, kept, load_index(heads, sender))

        merge_runs(EntryFormat(routine.keys, runs), run, bounds, row_at(frame.outputs, at), spare)
        with for_loop(0, count) as sender:
            _add_to(heads, sender, load_index(received, *at, sender, 0))


def _add_to(numbers: ir.Value, at: Index, term: Index) -> None:
    store_index(plus(load_index(numbers, at), term), numbers, at)
