"""The functions of an indexed exchange: they list the rows that ranks trade, and pack and unpack those rows.

The runtime keeps each inspection's lists in one block of words. It begins with where each list starts: for
each rank of the group the rows that this rank uses of theirs, and then those that they use of this rank's.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from mlir import ir
from mlir.dialects import arith, bufferization, memref

from meshdsl.emit.communication.all_to_all import Extents, all_to_all
from meshdsl.emit.kernels.nests import NestEmitter
from meshdsl.emit.layouts import allocate as allocate_local
from meshdsl.emit.rank_tables import columns, per_rank, table
from meshdsl.emit.symbols import EmittedFunction, ModuleBuilder
from meshdsl.graph.analysis.inspectors import nest_of
from meshdsl.mlir.attributes import EXCHANGE, KEEP_BLOCK, KEPT_BLOCK
from meshdsl.mlir.build import create, empty, fill, integer
from meshdsl.mlir.calls import call_external
from meshdsl.mlir.control import Counter, for_loop, if_else, if_then, loop_nest
from meshdsl.mlir.indices import Index, index, is_equal, is_less, is_nonzero, minus, plus, select, times
from meshdsl.mlir.memrefs import allocate, subview
from meshdsl.mlir.scalars import Scope
from meshdsl.sharding.boxes import Boxes
from meshdsl.spmd.indexed_operands import RowLayout
from meshdsl.spmd.indexed_steps import IndexedStep, InspectStep, RowExchangeStep
from meshdsl.spmd.ir import Allocation, SpmdValue
from meshdsl.spmd.steps import KernelStep

_USED, _SERVED = 0, 1
"""The two sides of the lists."""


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
        is_equal(_RowLists.of(functions, layout).address, 0) if step.once else arith.constant(integer(1), 1)
    )
    with if_then(is_due):
        cleared = fill(arith.constant(integer(8), 0), empty([layout.extent], "i8"))
        _, (marked,) = marking.emit([*tensors, cleared], Scope(outer=scope))
        with _exchange_function(functions, step, [marked], ["read"]) as function:
            _list_rows(functions, layout, _buffer(function.arguments[0]))
        function.call([marked])


def exchange_rows(functions: ModuleBuilder, step: RowExchangeStep, source: ir.Value) -> ir.Value:
    layout, operands = step.layout, [source, allocate_local(step.result)]
    with _exchange_function(functions, step, operands, ["read", "write"]) as function:
        given, result = (
            _Rows(_buffer(each), local.storage.boxes, layout)
            for each, local in zip(function.arguments, (step.source, step.result), strict=True)
        )
        lists, width = _RowLists.of(functions, layout), per_rank(layout.widths, "width")
        outgoing, incoming = (_USED, _SERVED) if step.combiner else (_SERVED, _USED)
        sent, received = (
            allocate([index(times(lists.count(each), width))], source.type.element_type)
            for each in (outgoing, incoming)
        )
        with lists.rows(outgoing) as (number, row), given.elements(row) as (position, at):
            memref.store(memref.load(given.buffer, at), sent, [index(plus(times(number, width), position))])
        all_to_all(
            functions,
            _group(layout),
            sent,
            lists.extents(outgoing, width),
            received,
            lists.extents(incoming, width),
        )
        own = (per_rank(each[:, layout.operand.dim], "own") for each in (layout.held.low, layout.held.high))
        with for_loop(*own, name="row") as row, loop_nest(given.sizes) as others:
            value = memref.load(given.buffer, given.indices(row, others))
            memref.store(value, result.buffer, result.indices(row, others))
        with lists.rows(incoming) as (number, row), result.elements(row) as (position, at):
            value = memref.load(received, [index(plus(times(number, width), position))])
            if step.combiner:
                value = create(step.combiner, [memref.load(result.buffer, at), value], [value.type]).result
            memref.store(value, result.buffer, at)
        function.results = function.arguments[1:]
    return function.call(operands).result


@contextmanager
def _exchange_function(
    functions: ModuleBuilder, step: IndexedStep, operands: Sequence[ir.Value], accesses: Sequence[str]
) -> Iterator[EmittedFunction]:
    with functions.define(f"{step.name}.{step.kind}", [x.type for x in operands], inline=False) as function:
        yield function
    function.mark_accesses(accesses)
    if step.exchange:
        function.definition.attributes[EXCHANGE] = ir.Attribute.parse(str(next(functions.exchanges)))


def _buffer(tensor: ir.Value) -> ir.Value:
    type = ir.MemRefType.get(tensor.type.shape, tensor.type.element_type)
    return bufferization.to_buffer(type, tensor, read_only=True)


def _group(layout: RowLayout) -> ir.Value:
    """A buffer with the ranks of this rank's group, by their positions."""
    groups = layout.grid.groups(layout.operand.cut.axes)
    first = per_rank(np.argsort(groups, axis=None) // groups.shape[1] * groups.shape[1], "group")
    return subview(_buffer(table(groups.ravel(), "groups")), [first], [groups.shape[1]])


class _Rows:
    """A rank's buffer, seen as rows of the window."""

    def __init__(self, buffer: ir.Value, stored: Boxes, layout: RowLayout) -> None:
        self.buffer, self._dim = buffer, layout.operand.dim
        self._offsets = columns(layout.window.low - stored.low, "offset")
        self.sizes = columns(np.delete(layout.window.sizes, self._dim, axis=1), "size")

    def indices(self, row: Index, others: Sequence[Index]) -> list[ir.Value]:
        at = [*others[: self._dim], row, *others[self._dim :]]
        return [index(plus(*pair)) for pair in zip(at, self._offsets, strict=True)]

    @contextmanager
    def elements(self, row: Index) -> Iterator[tuple[Index, list[ir.Value]]]:
        """Loops over a row, and yields each element's position in it and its indices in the buffer."""
        with loop_nest(self.sizes) as others:
            position: Index = 0
            for each, size in zip(others, self.sizes, strict=True):
                position = plus(times(position, size), each)
            yield position, self.indices(row, others)


class _RowLists:
    def __init__(self, functions: ModuleBuilder, address: ir.Value, peers: int) -> None:
        self._module, self.address, self._peers = functions.module.operation, address, peers

    @classmethod
    def of(cls, functions: ModuleBuilder, layout: RowLayout, words: Index | None = None) -> "_RowLists":
        """Given a number of words, a new block takes the place of the old."""
        number = index(functions.kept_blocks.setdefault(layout, len(functions.kept_blocks)))
        name, arguments = (KEPT_BLOCK, [number]) if words is None else (KEEP_BLOCK, [number, index(words)])
        (address,) = call_external(functions.module.operation, name, arguments, [ir.IndexType.get()])
        return cls(functions, address, layout.grid.extent(layout.operand.cut.axes))

    def __getitem__(self, at: Index) -> ir.Value:
        return call_external(self._module, "meshdsl_word", [self.address, index(at)], [ir.IndexType.get()])[0]

    def __setitem__(self, at: Index, word: Index) -> None:
        call_external(self._module, "meshdsl_set_word", [self.address, index(at), index(word)])

    def count(self, side: int) -> Index:
        return minus(self[(side + 1) * self._peers], self[side * self._peers])

    def extents(self, side: int, width: Index) -> Extents:
        return lambda peer: times(
            minus(self[plus(side * self._peers, peer)], self[side * self._peers]), width
        )

    @contextmanager
    def rows(self, side: int) -> Iterator[tuple[ir.Value, ir.Value]]:
        """Loops over one side's rows, and yields each with its number."""
        first = self[side * self._peers]
        with for_loop(0, self.count(side), name="number") as number:
            yield number, self[plus(first, number)]


def _list_rows(functions: ModuleBuilder, layout: RowLayout, marks: ir.Value) -> None:
    """Tells the owners of the marked rows, and keeps the lists of both sides.

    A request has a word for each row. A run of rows has its first, and then minus the number of the others.
    """
    cut, word = layout.operand.cut, integer(layout.word_bits)
    peers, group = layout.grid.extent(cut.axes), _group(layout)
    bounds = _buffer(table(np.array([0, *cut.points, layout.extent]), "bounds"))
    own = per_rank(layout.grid.positions(cut.axes), "position")

    @contextmanager
    def marked_rows(peer: ir.Value) -> Iterator[tuple[ir.Value, ir.Value]]:
        """Yields each with the number of marked rows just before it."""
        first, end, run = _get(bounds, peer), _get(bounds, plus(peer, 1)), Counter()
        with for_loop(first, select(is_equal(peer, own), first, end), name="row") as row:
            marked, unmarked = if_else(is_nonzero(_get(marks, row)))
            with marked:
                yield row, run.add(1)
            with unmarked:
                run.set(0)

    sizes = [allocate([2 * peers], word) for _ in (_USED, _SERVED)]
    with for_loop(0, peers, name="peer") as peer:
        words, rows = Counter(), Counter()
        with marked_rows(peer) as (_, run):
            words.add(select(is_less(run, 2), 1, 0))
            rows.add(1)
        for buffer, (at, counter) in product(sizes, enumerate((words, rows))):
            _put(buffer, plus(times(peer, 2), at), counter.get())
    all_to_all(functions, group, sizes[_USED], partial(times, 2), sizes[_SERVED], partial(times, 2))

    extents = [partial(_get, _prefix_sums(each, 0)) for each in sizes]
    requests = [allocate([each(peers)], word) for each in extents]
    written = Counter()
    with for_loop(0, peers, name="peer") as peer, marked_rows(peer) as (row, run):
        written.add(select(is_less(run, 2), 1, 0))
        _put(requests[_USED], minus(written.get(), 1), select(is_nonzero(run), minus(0, run), row))
    all_to_all(functions, group, requests[_USED], extents[_USED], requests[_SERVED], extents[_SERVED])

    first, end = 2 * peers + 1, Counter()
    row_starts = [_prefix_sums(each, 1) for each in sizes]
    lists = _RowLists.of(functions, layout, plus(first, *(_get(each, peers) for each in row_starts)))
    end.set(first)
    for side in (_USED, _SERVED):
        with for_loop(0, peers + 1, name="peer") as peer:
            lists[plus(side * peers, peer)] = plus(end.get(), _get(row_starts[side], peer))
        with for_loop(0, extents[side](peers), name="word") as at:
            value = _get(requests[side], at)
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
    _put(sums, 0, 0)
    with for_loop(0, count) as at:
        _put(sums, plus(at, 1), plus(_get(sums, at), _get(pairs, plus(times(at, 2), which))))
    return sums


def _get(buffer: ir.Value, at: Index) -> ir.Value:
    value = memref.load(buffer, [index(at)])
    return value if isinstance(value.type, ir.IndexType) else arith.index_cast(ir.IndexType.get(), value)


def _put(buffer: ir.Value, at: Index, number: Index) -> None:
    element = buffer.type.element_type
    value = index(number) if isinstance(element, ir.IndexType) else arith.index_cast(element, index(number))
    memref.store(value, buffer, [index(at)])
