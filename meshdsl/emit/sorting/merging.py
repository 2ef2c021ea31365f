"""A vectorised, stable merge of two sorted runs."""

from collections.abc import Callable
from typing import NamedTuple

from mlir import ir
from mlir.dialects import arith

from meshdsl.emit.sorting.entries import (
    EntryFormat,
    Row,
    either,
    lexically_less,
    number,
    population,
    shuffled,
)
from meshdsl.emit.sorting.networks import sorted_bitonic
from meshdsl.mlir.control import for_loop, for_with_results
from meshdsl.mlir.indices import Index, index, is_nonzero, minimum, minus, plus, remainder, times
from meshdsl.mlir.memrefs import load_index


class SortedRun(NamedTuple):
    row: Row
    begin: Index
    end: Index


def merge(format: EntryFormat, first: SortedRun, second: SortedRun, target: Row, start: Index) -> None:
    """The target overlaps neither run."""
    if not format.has_unlike_ties:
        _merge_blocks(format, first, second, target, start)
        return
    # Zeros and NaNs are copied, which keeps their order, and only what lies around them is merged.
    runs = [first, second]
    for tie in (float("nan"), 0.0) if format.keys[0].descending else (0.0, float("nan")):
        ordinals = format.ordinals([number(format.elements[0], tie)])
        ties = [_ties(format, run, ordinals) for run in runs]
        before = [run._replace(end=each.begin) for run, each in zip(runs, ties, strict=True)]
        _merge_blocks(format, before[0], before[1], target, start)
        start = plus(start, *(minus(each.end, each.begin) for each in before))
        for each in ties:
            with for_loop(0, length := minus(each.end, each.begin)) as at:
                format.put(format.get(each.row, plus(each.begin, at)), target, plus(start, at))
            start = plus(start, length)
        runs = [run._replace(begin=each.end) for run, each in zip(runs, ties, strict=True)]
    _merge_blocks(format, runs[0], runs[1], target, start)


def _ties(format: EntryFormat, run: SortedRun, ordinals: list[ir.Value]) -> SortedRun:
    begin = format.search(*run, lambda x: lexically_less(format.ordinals(x), ordinals))
    end = format.search(*run, lambda x: arith.cmpi(arith.CmpIPredicate.sle, *format.ordinals(x), *ordinals))
    return SortedRun(run.row, begin, end)


def _merge_blocks(
    format: EntryFormat, first: SortedRun, second: SortedRun, target: Row, start: Index
) -> None:
    """The earlier of each pair, from one run's next block and the other's in reverse, make the next block.

    Where the runs go on depends only on that comparison, so the networks of several blocks run at once.
    """
    columns, lanes = len(target), format.lanes
    offsets = range(0, (4 if columns == 1 else 2) * lanes, lanes)

    def define(*arguments: ir.Value) -> None:
        begin, end, other_begin, other_end, start, *buffers = arguments
        one, other, target = (buffers[at : at + columns] for at in range(0, len(buffers), columns))
        stop = plus(start, minus(end, begin), minus(other_end, other_begin))

        def window(at: Index, end: Index) -> tuple[Index, ir.Value]:
            return at, format.first_lanes(minus(end, at))

        def step(place: ir.Value, heads: list[ir.Value]) -> list[ir.Value]:
            earliest, taken = [], index(0)
            for at, opposite in zip(offsets, reversed(offsets), strict=True):
                rising = format.load(one, *window(plus(heads[0], at), end))
                falling = format.load(other, *window(plus(heads[1], opposite), other_end))
                falling = shuffled(falling, falling, range(lanes)[::-1])
                overtakes = format.precedes(falling, rising)
                earliest.append(either(overtakes, falling, rising))
                taken = plus(taken, population(overtakes))
            for at, entry in zip(offsets, sorted_bitonic(format, earliest), strict=True):
                format.store(entry, target, *window(plus(place, at), stop))
            return [plus(heads[0], minus(offsets.stop, taken)), plus(heads[1], taken)]

        for_with_results(start, stop, [begin, other_begin], step, offsets.stop)

    format.call("merge", [*first[1:], *second[1:], start, *first.row, *second.row, *target], define)


def merge_runs(
    format: EntryFormat, run: Callable[[Index], tuple[Row, Index]], bounds: ir.Value, target: Row, spare: Row
) -> None:
    """Merges neighbours, in passes that go back and forth so that the last ends in the target.

    `run` says where a run begins, and `bounds` where each would begin and end if they lay in one row.
    """
    count = bounds.type.shape[0] - 1
    passes = (count - 1).bit_length()

    def bound(at: Index) -> ir.Value:
        return load_index(bounds, minimum(at, count))

    with for_loop(0, passes) as turn, for_loop(0, count, times(width := arith.shli(index(1), turn), 2)) as at:
        written, read = (
            either(is_nonzero(remainder(minus(passes, turn), 2)), *x)
            for x in ((target, spare), (spare, target))
        )
        pair = []
        for which in (at, plus(at, width)):
            (given, head), begin = run(minimum(which, count - 1)), bound(which)
            *row, start = either(is_nonzero(turn), [*read, begin], [*given, index(head)])
            pair.append(SortedRun(row, start, plus(start, minus(bound(plus(which, width)), begin))))
        merge(format, pair[0], pair[1], written, bound(at))
