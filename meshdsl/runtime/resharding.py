"""Call an executable on distributed arrays of any sharding. All ranks call these functions together."""

from collections.abc import Sequence

import numpy as np

from meshdsl.runtime.array import DistributedArray, check_agreement, first_owners
from meshdsl.runtime.executable import Executable
from meshdsl.runtime.job import JobBuffer
from meshdsl.runtime.mpi.collective_watchdog import count_collective_call
from meshdsl.runtime.mpi.world import byte_messages
from meshdsl.runtime.storage import ShardBuffer
from meshdsl.sharding.boxes import Box
from meshdsl.support.element_types import Array


def place_resharding(executable: Executable, args: Sequence[object]) -> tuple[DistributedArray, ...]:
    """As `executable.place`, but an array that has another sharding is copied into the one that is needed."""
    buffers = executable.job.with_role("input", "mutable")
    return executable.place(*map(_resharded, buffers, args))


def call_resharding(executable: Executable, args: Sequence[object]) -> list[DistributedArray]:
    """The mutable arguments after the call, and then the results."""
    placed = place_resharding(executable, args)
    results, updated = executable.results(placed), []
    for buffer, given, array in zip(executable.job.buffers, args, placed, strict=False):
        if buffer.role == "mutable":
            updated.append(array)
            if isinstance(given, DistributedArray) and given is not array:
                _copy(array, given)
    return updated + results


def _resharded(buffer: JobBuffer, given: object) -> object:
    if not isinstance(given, DistributedArray) or given.buffer.owned == buffer.owned:
        return given
    _copy(given, array := DistributedArray(buffer, given.comm, ShardBuffer(buffer, given.comm.rank)))
    return array


def _copy(source: DistributedArray, target: DistributedArray) -> None:
    """A rank gets what it doesn't own already from the first rank that does."""
    have, want, rank = source.buffer.owned, target.buffer.owned, source.comm.rank
    if common := _overlap(have[rank], want[rank]):
        _window(target, common)[...] = _window(source, common)
    if have.covers(want):
        return
    count_collective_call(source.comm)
    check_agreement([source], source.comm)
    comm, senders = source.comm.Dup(), first_owners(source.buffer)
    requests, arriving = [], []
    for peer in senders:
        if have[peer] != have[rank] and (box := _overlap(have[peer], want[rank])):
            arriving.append((box, piece := np.empty([len(span) for span in box], target.dtype)))
            requests += [comm.Irecv(each, peer) for each in byte_messages(piece)]
    for peer in range(comm.size) if rank in senders else ():
        if have[peer] != have[rank] and (box := _overlap(have[rank], want[peer])):
            requests += [comm.Isend(each, peer) for each in byte_messages(_window(source, box).copy())]
    for request in requests:
        request.Wait()
    comm.Free()
    for box, piece in arriving:
        _window(target, box)[...] = piece


def _overlap(one: Box, other: Box) -> Box | None:
    box = tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(one, other, strict=True))
    return box if all(box) else None


def _window(array: DistributedArray, box: Box) -> Array:
    """A view of a part of this rank's box."""
    spans = zip(box, array.buffer.stored[array.comm.rank], strict=True)
    return array.storage[
        tuple(slice(span.start - held.start, span.stop - held.start) for span, held in spans)
    ]
