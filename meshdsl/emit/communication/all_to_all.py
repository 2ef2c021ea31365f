"""An all-to-all whose sizes are known only at run time. It computes the interpreter's message table."""

from collections.abc import Callable

import numpy as np
from mlir import ir
from mlir.dialects import bufferization, memref, shard

from meshdsl.emit.communication.interpreter import define_post
from meshdsl.emit.rank_tables import per_rank, table
from meshdsl.emit.symbols import ModuleBuilder
from meshdsl.mlir.attributes import GRID
from meshdsl.mlir.control import Counter, for_loop, if_then
from meshdsl.mlir.indices import DYNAMIC, Index, index, is_nonzero, minimum, minus, plus, quotient
from meshdsl.mlir.memrefs import allocate, element_bytes, subview
from meshdsl.support.element_types import Integers

Extents = Callable[[Index], Index]
"""For each position in a group, and for the one after the last: where its part of a buffer begins."""

_LONGEST_MESSAGE = 2**30
"""In bytes. MPI counts them in 32 bits."""


def own_group(groups: Integers) -> ir.Value:
    """A buffer with the row that has this rank."""
    first = per_rank(np.argsort(groups, axis=None) // groups.shape[1] * groups.shape[1], "group")
    type = ir.MemRefType.get([groups.size], ir.IndexType.get())
    ranks = bufferization.to_buffer(type, table(groups.ravel(), "groups"), read_only=True)
    return subview(ranks, [first], [groups.shape[1]])


def all_to_all(
    functions: ModuleBuilder,
    group: ir.Value,
    sent: ir.Value,
    sent_extents: Extents,
    received: ir.Value,
    received_extents: Extents,
) -> None:
    """`group` is a buffer of ranks. A part that is empty, or is this rank's own, makes no message."""
    peers, longest = group.type.shape[0], _LONGEST_MESSAGE // element_bytes(sent.type.element_type)
    most = plus(2 * peers, quotient(plus(sent_extents(peers), received_extents(peers)), longest))
    messages, count = allocate([index(most), 6], ir.IndexType.get()), Counter()
    rank = shard.process_linear_index(GRID)
    for sends, extents in enumerate((received_extents, sent_extents)):
        with for_loop(0, peers, name="position") as position:
            peer, end = memref.load(group, [position]), extents(plus(position, 1))
            with if_then(is_nonzero(minus(peer, rank))), for_loop(extents(position), end, longest) as start:
                row = count.add(1)
                for column, value in enumerate(
                    (sends, peer, sends, start, minimum(minus(end, start), longest), 0)
                ):
                    memref.store(index(value), messages, [row, index(column)])
    flat = ir.MemRefType.get([DYNAMIC], sent.type.element_type)
    arguments = [memref.cast(flat, received), memref.cast(flat, sent), messages, index(0), count.get()]
    define_post(functions, [each.type for each in arguments], width=0).call(arguments)
