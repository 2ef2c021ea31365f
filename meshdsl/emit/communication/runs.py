"""The function of an all-to-all of runs, which takes the sizes of its messages from their lengths."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from mlir import ir
from mlir.dialects import arith, memref

from meshdsl.emit.communication.all_to_all import Extents, all_to_all, own_group
from meshdsl.emit.communication.functions import flattened
from meshdsl.emit.rank_tables import per_rank
from meshdsl.emit.symbols import ModuleBuilder
from meshdsl.mlir.control import Counter, for_loop
from meshdsl.mlir.indices import Index, index, is_nonzero, plus, times
from meshdsl.mlir.memrefs import allocate, load_index, store_index
from meshdsl.spmd.communication_steps import RunsExchangeStep


def exchange_runs(
    functions: ModuleBuilder, step: RunsExchangeStep, tensors: Sequence[ir.Value]
) -> list[ir.Value]:
    """Emits its function and a call to it. Returns the local value that it defines."""
    assert step.source.sharding
    groups, boxes = step.source.sharding.grid.groups(step.along.axes), step.source.storage.boxes
    peers, row_counts = groups.shape[1], boxes.sizes[:, :-1].prod(axis=1)
    name, types = f"{step.name}.{step.kind}.local", [each.type for each in tensors]
    with functions.define(name, types, [x.tensor.name for x in step.operands], inline=False) as function:
        source, sent, received, target = map(flattened, function.arguments, step.operands)
        size = index(per_rank(step.scratch_bytes() // step.source.tensor.itemsize, "scratch_size"))
        packed = allocate([size], source.type.element_type)
        sent_extents, received_extents = (
            _extents(x, per_rank(row_counts, "rows"), peers) for x in (sent, received)
        )
        _pack(
            source,
            sent,
            per_rank(np.where(row_counts > 1, row_counts, 0), "rows"),
            peers,
            packed,
            sent_extents,
        )
        group = own_group(groups[:, ::-1] if step.along.descending else groups)
        source = arith.select(is_nonzero(size), packed, source)
        all_to_all(functions, group, source, sent_extents, target, received_extents)
        function.results = function.arguments[-1:]
    function.mark_accesses(["read", "read", "read", "write"])
    functions.number_exchange(function)
    return list(function.call(tensors).results)


def _extents(lengths: ir.Value, rows: Index, peers: int) -> Extents:
    begins, total = allocate([peers + 1], ir.IndexType.get()), Counter()
    store_index(0, begins, 0)
    with for_loop(0, peers) as peer:
        with for_loop(0, rows) as row:
            total.add(load_index(lengths, plus(times(row, peers), peer)))
        store_index(total.get(), begins, plus(peer, 1))
    return partial(load_index, begins)


def _pack(
    source: ir.Value, lengths: ir.Value, rows: Index, peers: int, packed: ir.Value, extents: Extents
) -> None:
    """Puts the runs in the order of their receivers, and then of their rows."""
    ends, read = allocate([peers], ir.IndexType.get()), Counter()
    with for_loop(0, peers) as peer:
        store_index(extents(peer), ends, peer)
    with for_loop(0, rows) as row, for_loop(0, peers) as peer:
        length = load_index(lengths, plus(times(row, peers), peer))
        start, end = read.add(length), load_index(ends, peer)
        with for_loop(0, length) as at:
            memref.store(memref.load(source, [arith.addi(start, at)]), packed, [arith.addi(end, at)])
        store_index(plus(end, length), ends, peer)
