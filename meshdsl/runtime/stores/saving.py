"""Save an array into a store. The old contents stay until the new ones have been written and read back."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TypeVar

import numpy as np

from meshdsl.runtime.mpi.world import Communicator, byte_messages, on_all_ranks
from meshdsl.runtime.stores.base import ArrayLayout, Shape, StorePath, failing_as, grown, slices
from meshdsl.runtime.stores.formats import format_of
from meshdsl.sharding.boxes import Box
from meshdsl.support.element_types import Array

T = TypeVar("T")
Pieces = list[tuple[Box, Array]]

_CHUNK_BYTES = 2**22
"""At most, in a new Zarr array."""


def save_whole(path: StorePath, array: Array) -> None:
    format, box = format_of(path), tuple(map(range, array.shape))
    with failing_as("write", path), format.draft(path, _layout(array.shape, array, [box])) as draft:
        _write(path, draft, box, [(box, array)])
        _verify(path, draft, box, array)


def save_by_box(
    path: StorePath, comm: Communicator, shape: Shape, local: Array, boxes: dict[int, Box]
) -> None:
    """`boxes` covers the array once, and has the ranks that hold those. All ranks call this together."""
    format, own = format_of(path), boxes.get(comm.rank)

    def on(ranks: Sequence[int], step: Callable[[], T]) -> T | None:
        def guarded() -> T | None:
            with failing_as("write", path):
                return step() if comm.rank in ranks else None

        return on_all_ranks(comm, guarded)

    with ExitStack() as unfinished:

        def begin() -> tuple[StorePath, Shape]:
            draft = unfinished.enter_context(format.draft(path, _layout(shape, local, [*boxes.values()])))
            with format.open(draft) as array:
                return draft, array.chunks

        draft, chunks = comm.bcast(on([0], begin))
        # Each chunk goes to one rank, so that none undoes another's write, and none is encoded twice.
        aligned = {rank: _aligned(box, chunks, shape) for rank, box in boxes.items()}
        pieces = _realigned(comm, local, boxes, aligned)
        writers = [rank for rank, box in aligned.items() if all(box)]
        for turn in [writers] if format.has_parallel_writes else [[each] for each in writers]:
            on(turn, partial(_write, path, draft, aligned.get(comm.rank, ()), pieces))
        on([*boxes], partial(_verify, path, draft, own or (), local))
        on([0], unfinished.close)


def _layout(shape: Shape, local: Array, boxes: Sequence[Box]) -> ArrayLayout:
    longest = tuple(max((len(box[dim]) for box in boxes), default=1) for dim in range(len(shape)))
    chunks = grown((1,) * len(shape), longest, _CHUNK_BYTES // local.itemsize)
    return ArrayLayout(shape, local.dtype.newbyteorder("="), chunks)


def _aligned(box: Box, chunks: Shape, shape: Shape) -> Box:
    """The chunks whose first elements lie in the box."""
    return tuple(
        range(*(min(-(-end // step) * step, size) for end in (span.start, span.stop)))
        for span, step, size in zip(box, chunks, shape, strict=True)
    )


def _common(one: Box, other: Box) -> Box:
    return tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(one, other, strict=True))


def _realigned(comm: Communicator, local: Array, held: dict[int, Box], wanted: dict[int, Box]) -> Pieces:
    """This rank's box, and what others hold of the box that it wants."""
    private, requests, pieces = comm.Dup(), [], []
    if (own := held.get(comm.rank)) is not None:
        pieces.append((own, local))
        for rank in held.keys() - {comm.rank}:
            if all(part := _common(own, wanted[rank])):
                outgoing = np.ascontiguousarray(local[slices(part, own)])
                requests += [private.Isend(each, rank) for each in byte_messages(outgoing)]
            if all(part := _common(held[rank], wanted[comm.rank])):
                pieces.append((part, incoming := np.empty(list(map(len, part)), local.dtype)))
                requests += [private.Irecv(each, rank) for each in byte_messages(incoming)]
    for each in requests:
        each.Wait()
    private.Free()
    return pieces


def _write(path: StorePath, draft: StorePath, box: Box, pieces: Pieces) -> None:
    with format_of(path).open(draft, writable=True) as array:
        for block in array.blocks(box):
            data = np.empty(list(map(len, block)), pieces[0][1].dtype)
            for where, piece in pieces:
                if all(part := _common(where, block)):
                    data[slices(part, block)] = piece[slices(part, where)]
            array.write(block, data)


def _verify(path: StorePath, draft: StorePath, box: Box, local: Array) -> None:
    """An array that was there before may pack, round or mask its numbers."""
    with format_of(path).open(draft) as array:
        for block in array.blocks(box):
            ours, theirs = local[slices(block, box)], array.read(block)
            if (differs := (ours != theirs) & ((ours == ours) | (theirs == theirs))).any():
                raise path.error(
                    f"{ours[differs][0]} would be read back as {theirs[differs][0]}, as this array packs, "
                    "rounds or masks its numbers. Save under another name."
                )
