"""The function of an all-to-all of runs, which computes its tables from their lengths."""

import math
from collections.abc import Sequence

import numpy as np
from mlir import ir
from mlir.dialects import arith, memref, tensor

from meshdsl.emit.communication.functions import flattened
from meshdsl.emit.communication.interpreter import define_interpreter
from meshdsl.emit.rank_tables import per_rank, table
from meshdsl.emit.symbols import ModuleBuilder
from meshdsl.mlir.attributes import EXCHANGE
from meshdsl.mlir.control import for_loop, for_with_results
from meshdsl.mlir.indices import (
    DYNAMIC,
    Index,
    index,
    is_equal,
    is_nonzero,
    minimum,
    minus,
    plus,
    select,
    times,
)
from meshdsl.mlir.memrefs import allocate
from meshdsl.spmd.communication_steps import RunsExchangeStep

_MOST_MESSAGE_BYTES = 2**30
_SOURCE, _TARGET, _SCRATCH = 0, 1, -1
"""The interpreter's numbers for its buffers."""


def exchange_runs(
    functions: ModuleBuilder, step: RunsExchangeStep, tensors: Sequence[ir.Value]
) -> list[ir.Value]:
    """Emits its function and a call to it. Returns the local value that it defines."""
    name, types = f"{step.name}.{step.kind}.local", [each.type for each in tensors]
    with functions.define(name, types, [x.tensor.name for x in step.operands], inline=False) as function:
        source, sent, received, target = map(flattened, function.arguments, step.operands)
        size = per_rank(step.scratch_bytes() // step.source.tensor.itemsize, "scratch_size")
        scratch = allocate([index(size)], source.type.element_type)
        arguments = [source, target, scratch, *_RunTables(step).computed(sent, received), index(0), index(1)]
        key = (*(str(each.type) for each in arguments[:-2]), None, True, 0)
        if key not in functions.shared:
            functions.shared[key] = define_interpreter(functions, [x.type for x in arguments], None, True, 0)
        functions.shared[key].call(arguments)
        function.results = function.arguments[-1:]
    function.mark_accesses(["read", "read", "read", "write"])
    function.definition.attributes[EXCHANGE] = ir.Attribute.parse(str(next(functions.exchanges)))
    return list(function.call(tensors).results)


class _RunTables:
    """Those of `MessageTables`, for one stage."""

    def __init__(self, step: RunsExchangeStep) -> None:
        assert step.source.sharding
        boxes, groups = step.source.storage.boxes, step.source.sharding.grid.groups(step.along.axes)
        self._groups = groups[:, ::-1] if step.along.descending else groups
        self._count = groups.shape[1]
        group, own = np.divmod(np.argsort(self._groups, axis=None), self._count)
        self._group, self._own = index(per_rank(group, "group")), per_rank(own, "piece")
        rows = boxes.sizes[:, :-1].prod(axis=1)
        self._rows, self._length = per_rank(rows, "rows"), per_rank(boxes.sizes[:, -1], "length")
        self._packs = per_rank((rows > 1).astype(np.int64), "packs")
        self._longest = _MOST_MESSAGE_BYTES // step.source.tensor.itemsize
        self._most_messages = 2 * (self._count + math.ceil(boxes.volumes.max() / self._longest))

    def computed(self, sent: ir.Value, received: ir.Value) -> list[ir.Value]:
        element, copy_count = ir.IndexType.get(), times(times(self._rows, self._count), self._packs)
        copies, messages = (allocate([index(x), 6], element) for x in (copy_count, self._most_messages))
        self._add_copies(copies, sent)
        count = self._add_messages(messages, index(0), received, False, _TARGET)
        count = self._add_messages(
            messages, count, sent, True, select(is_nonzero(self._packs), _SCRATCH, _SOURCE)
        )
        stages = allocate([2, 2], element)
        _write(stages, 0, [0, 0])
        _write(stages, 1, [copy_count, count])
        return [copies, messages, memref.cast(ir.MemRefType.get([DYNAMIC, 2], element), stages)]

    def _length_of(self, lengths: ir.Value, row: Index, piece: Index) -> ir.Value:
        return arith.index_cast(
            ir.IndexType.get(), memref.load(lengths, [index(plus(times(row, self._count), piece))])
        )

    def _add_copies(self, copies: ir.Value, sent: ir.Value) -> None:
        """They pack the runs in the order of their receivers. Each begins where its row's last one ends."""
        rows = times(self._rows, self._packs)
        cursors = allocate([index(rows)], ir.IndexType.get())
        with for_loop(0, rows) as row:
            memref.store(index(times(row, self._length)), cursors, [row])

        def pack(piece: ir.Value, packed: list[ir.Value]) -> list[ir.Value]:
            def pack_row(row: ir.Value, packed: list[ir.Value]) -> list[ir.Value]:
                start, length = memref.load(cursors, [row]), self._length_of(sent, row, piece)
                copied = select(is_equal(piece, self._own), 0, length)
                _write(copies, plus(times(piece, rows), row), [0, _SCRATCH, *packed, _SOURCE, start, copied])
                memref.store(arith.addi(start, length), cursors, [row])
                return [arith.addi(*packed, length)]

            return for_with_results(0, rows, packed, pack_row)

        for_with_results(0, self._count, [index(0)], pack)

    def _add_messages(
        self, messages: ir.Value, count: ir.Value, lengths: ir.Value, sends: bool, buffer: Index
    ) -> ir.Value:
        """Returns how many there are then. Empty ones are left out, and those too long for MPI are cut."""
        peers = table(self._groups, "peers")

        def add_peer(piece: ir.Value, state: list[ir.Value]) -> list[ir.Value]:
            count, begin = state
            (end,) = for_with_results(
                0,
                self._rows,
                [begin],
                lambda row, end: [arith.addi(*end, self._length_of(lengths, row, piece))],
            )
            peer = tensor.extract(peers, [self._group, piece])

            def add(start: ir.Value, count: list[ir.Value]) -> list[ir.Value]:
                _write(
                    messages,
                    count[0],
                    [int(sends), peer, buffer, start, minimum(minus(end, start), self._longest), 0],
                )
                return [index(plus(*count, 1))]

            stop = select(is_equal(piece, self._own), begin, end)
            return [*for_with_results(begin, stop, [count], add, self._longest), end]

        return for_with_results(0, self._count, [count, index(0)], add_peer)[0]


def _write(rows: ir.Value, at: Index, numbers: Sequence[Index]) -> None:
    for column, number in enumerate(numbers):
        memref.store(index(number), rows, [index(at), index(column)])
