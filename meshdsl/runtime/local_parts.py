"""Copy between the parts of an array that ranks hold, whether they are boxes or are dealt cyclically."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from meshdsl.runtime.mpi.world import Communicator, byte_messages
from meshdsl.sharding.boxes import Box, Boxes
from meshdsl.sharding.cyclic import Order, Runs, shared_runs
from meshdsl.support.element_types import Array
from meshdsl.support.weights import copy_in_chunks


class LocalPart(NamedTuple):
    """A box of an array, with its elements."""

    array: Array
    box: Box
    order: Order = ()

    @classmethod
    def whole(cls, array: Array) -> "LocalPart":
        return cls.at(array, tuple(map(range, array.shape or (1,))))

    @classmethod
    def at(cls, array: Array, box: Box, order: Order = ()) -> "LocalPart":
        """A scalar has a box as if its shape were `(1,)`."""
        return cls(array if array.ndim else array.reshape(1), box, order)

    @classmethod
    def of(cls, local: Array, owned: Boxes, rank: int) -> "LocalPart":
        return cls.at(local, owned[rank], owned.order)

    def view(self, runs: Runs) -> Array:
        """A dimension of it that has several runs becomes two."""
        starts = (span.start - own.start for span, own in zip(runs[::2], self.box, strict=True))
        corner = self.array[tuple(slice(start, None) for start in starts)]
        if all(len(each) == 1 for each in runs[::2]):
            return corner[tuple(slice(len(each)) for each in runs[1::2])]
        dims = [(at, span) for at, span in enumerate(runs) if len(span) > 1]
        strides = [span.step * corner.strides[at // 2] for at, span in dims]
        return as_strided(corner, [len(span) for _, span in dims], strides)

    def copy_from(self, source: "LocalPart") -> None:
        """The elements that both have."""
        for ours, theirs in shared_runs(self.box, self.order, source.box, source.order):
            copy_in_chunks(self.view(ours), source.view(theirs))


def redistribute(comm: Communicator, have: Boxes, source: Array, want: Boxes, target: Array) -> None:
    """A rank gets what it lacks from the first rank that owns it. All ranks call this together."""
    comm, rank, senders = comm.Dup(), comm.rank, first_owners(have)
    held, wanted = LocalPart.of(source, have, rank), LocalPart.of(target, want, rank)

    def moved(sender: int, receiver: int) -> Iterator[tuple[Runs, Runs]]:
        if sender in senders and have[sender] != have[receiver]:
            yield from shared_runs(have[sender], have.order, want[receiver], want.order)

    wanted.copy_from(held)
    requests, arriving = [], []
    for peer in range(comm.size):
        for _, runs in moved(peer, rank):
            arriving.append((window := wanted.view(runs), piece := np.empty(window.shape, window.dtype)))
            requests += [comm.Irecv(each, peer) for each in byte_messages(piece)]
    for peer in range(comm.size):
        for runs, _ in moved(rank, peer):
            requests += [comm.Isend(each, peer) for each in byte_messages(held.view(runs).copy())]
    for request in requests:
        request.Wait()
    comm.Free()
    for window, piece in arriving:
        window[...] = piece


def undealt(comm: Communicator, shape: tuple[int, ...], owned: Boxes, local: Array) -> tuple[Boxes, Array]:
    """The array in boxes of consecutive indices. If it is cyclic, all ranks must call this together."""
    if not owned.order:
        return owned, local
    boxes = owned.end_to_end(tuple(map(range, shape)))
    redistribute(comm, owned, local, boxes, consecutive := np.empty(local.shape, local.dtype))
    return boxes, consecutive


def first_owners(owned: Boxes) -> list[int]:
    """One rank for each distinct box that isn't empty."""
    owners: dict[Box, int] = {}
    for rank, box in enumerate(owned):
        if all(box):
            owners.setdefault(box, rank)
    return list(owners.values())
