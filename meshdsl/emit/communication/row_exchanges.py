"""The executor of an indexed exchange: it packs, sends and unpacks the rows that an inspection has listed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from mlir import ir
from mlir.dialects import memref

from meshdsl.emit.communication.all_to_all import all_to_all
from meshdsl.emit.communication.row_lists import (
    SERVED,
    USED,
    RowLists,
    buffer_of,
    exchange_function,
    group_of,
)
from meshdsl.emit.layouts import allocate as allocate_local
from meshdsl.emit.rank_tables import columns, per_rank
from meshdsl.emit.symbols import ModuleBuilder
from meshdsl.graph.analysis.reductions import identity
from meshdsl.mlir.build import create
from meshdsl.mlir.control import for_loop, loop_nest
from meshdsl.mlir.indices import Index, index, plus, times
from meshdsl.mlir.memrefs import allocate
from meshdsl.mlir.scalars import Scope
from meshdsl.sharding.boxes import Boxes
from meshdsl.spmd.indexed_operands import RowLayout
from meshdsl.spmd.indexed_steps import IndexedStep, InitRowsStep, RowExchangeStep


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


def init_rows(functions: ModuleBuilder, step: InitRowsStep, source: ir.Value) -> ir.Value:
    def build(_: _Rows, window: _Rows) -> None:
        assert step.combiner
        start = Scope()(identity(step.combiner, step.source.tensor.element))
        with (
            RowLists.of(functions, step.layout).rows(USED) as (_number, row),
            window.elements(row) as (_position, at),
        ):
            memref.store(start, window.buffer, at)

    return _from_own_rows(functions, step, source, build)


def exchange_rows(functions: ModuleBuilder, step: RowExchangeStep, source: ir.Value) -> ir.Value:
    def build(given: _Rows, result: _Rows) -> None:
        lists, width = RowLists.of(functions, step.layout), per_rank(step.layout.widths, "width")
        outgoing, incoming = sides = (USED, SERVED) if step.combiner else (SERVED, USED)
        sent, received = (
            allocate([times(lists.count(each), width)], source.type.element_type) for each in sides
        )
        with lists.rows(outgoing) as (number, row), given.elements(row) as (position, at):
            memref.store(memref.load(given.buffer, at), sent, [index(plus(times(number, width), position))])
        sent_extents, received_extents = (lists.extents(each, width) for each in sides)
        all_to_all(functions, group_of(step.layout), sent, sent_extents, received, received_extents)
        with lists.rows(incoming) as (number, row), result.elements(row) as (position, at):
            value = memref.load(received, [index(plus(times(number, width), position))])
            if step.combiner:
                value = create(step.combiner, [memref.load(result.buffer, at), value], [value.type]).result
            memref.store(value, result.buffer, at)

    return _from_own_rows(functions, step, source, build)


def _from_own_rows(
    functions: ModuleBuilder, step: IndexedStep, source: ir.Value, build: Callable[[_Rows, _Rows], None]
) -> ir.Value:
    """Calls a function that copies the rank's own rows into the step's result. `build` writes the rest."""
    layout, operands = step.layout, [source, allocate_local(step.result)]
    with exchange_function(functions, step, operands, ["read", "write"]) as function:
        given, result = (
            _Rows(buffer_of(each), local.storage.boxes, layout)
            for each, local in zip(function.arguments, (step.source, step.result), strict=True)
        )
        own = (per_rank(each[:, layout.operand.dim], "own") for each in (layout.held.low, layout.held.high))
        with for_loop(*own, name="row") as row, loop_nest(given.sizes) as others:
            value = memref.load(given.buffer, given.indices(row, others))
            memref.store(value, result.buffer, result.indices(row, others))
        build(given, result)
        function.results = function.arguments[1:]
    return function.call(operands).result
