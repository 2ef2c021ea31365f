"""Timed patterns of messages. All ranks call each function together, and all get its answer."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from meshdsl.runtime.mpi.world import Communicator
from meshdsl.support.element_types import Floats

Pair = tuple[int, int]

ALL_REDUCE_SIZES = [8**power for power in range(1, 9)]

_STREAM_SECONDS = 0.25
"""Long enough to exhaust a link's buffers and a rate limiter's burst."""
_LARGEST_MESSAGE = 2**22
_LONG_MESSAGE = 0.025
"""In seconds."""
_BURST = 64
_LONGEST_ALL_REDUCE = 0.1
"""In seconds. No larger size is timed after one that takes this long."""


def tournament(ranks: Sequence[int]) -> Iterator[list[Pair]]:
    """A round-robin tournament: rounds of disjoint pairs, in which each rank meets every other once."""
    seats: list[int | None] = [*ranks, *[None] * (len(ranks) % 2)]
    for _ in range(len(seats) - 1 if len(ranks) > 1 else 0):
        facing = zip(seats[: len(seats) // 2], reversed(seats), strict=False)
        yield [(one, other) for one, other in facing if one is not None and other is not None]
        seats.insert(1, seats.pop())


def latencies(comm: Communicator, pairs: Sequence[Pair]) -> Floats:
    """For each of some disjoint pairs, the one-way time of a tiny message."""
    return _one_way_times(comm, pairs, 8, trips=100)


def seconds_a_byte(comm: Communicator, pairs: Sequence[Pair]) -> Floats:
    """For each of some disjoint pairs, with messages that are long beside a scheduler's delays."""
    nbytes = 2**16
    while nbytes < _LARGEST_MESSAGE and _one_way_times(comm, pairs, nbytes, trips=2).min() < _LONG_MESSAGE:
        nbytes *= 4
    return _one_way_times(comm, pairs, nbytes, trips=4) / nbytes


def overheads(comm: Communicator) -> Floats:
    """For each rank, its time for one message in a burst of tiny ones to the next rank."""
    data = np.zeros((2, _BURST, 8), np.uint8)
    sends = [comm.Send_init(each, (comm.rank + 1) % comm.size) for each in data[0]]
    receives = [comm.Recv_init(each, (comm.rank - 1) % comm.size) for each in data[1]]
    batch, times = type(sends[0]), []
    for _ in range(20):
        batch.Startall(receives)
        comm.Barrier()
        began = time.perf_counter()
        batch.Startall(sends)
        times.append(time.perf_counter() - began)
        batch.Waitall([*sends, *receives])
    for request in (*sends, *receives):
        request.Free()
    return _from_all(comm, min(times) / _BURST)


def total_rate(comm: Communicator, flows: Sequence[Pair]) -> float:
    """The bytes a second that these flows, each from a source to a target, carry together."""
    targets = [target for source, target in flows if source == comm.rank]
    sources = [source for source, target in flows if target == comm.rank]
    outgoing, *incoming = np.ones((1 + len(sources), _LARGEST_MESSAGE), np.uint8)

    def stream(nbytes: int) -> None:
        for start in range(0, nbytes, _LARGEST_MESSAGE):
            size = min(nbytes - start, _LARGEST_MESSAGE)
            requests = [comm.Irecv(room[:size], each) for room, each in zip(incoming, sources, strict=True)]
            for request in requests + [comm.Isend(outgoing[:size], each) for each in targets]:
                request.Wait()
        # Every clock runs until the last flow ends. A receiver's alone may have started late.
        _from_all(comm, 0.0)

    nbytes = 2**16
    while (seconds := _slowest(comm, stream, nbytes)) < _STREAM_SECONDS / 2:
        nbytes = int(nbytes * min(_STREAM_SECONDS / seconds, 16))
    return len(flows) * nbytes / min(seconds, *(_slowest(comm, stream, nbytes) for _ in range(2)))


def all_reduce_times(comm: Communicator, sizes: Iterable[int]) -> list[tuple[float, float]]:
    """Bytes and seconds of the library's in-place sum of f32 over all ranks."""
    from mpi4py import MPI

    data, times = np.zeros(ALL_REDUCE_SIZES[-1] // 4, np.float32), []

    def all_reduce(nbytes: int) -> None:
        comm.Allreduce(MPI.IN_PLACE, data[: nbytes // 4])

    too_long = False
    for nbytes in sizes:
        if too_long:  # No `break`, so that a progress bar over the sizes reaches its end.
            continue
        is_long = _slowest(comm, all_reduce, nbytes) > _LONGEST_ALL_REDUCE
        runs = [_slowest(comm, all_reduce, nbytes) for _ in range(3 if is_long else 9)]
        times.append((float(nbytes), float(np.median(runs))))
        too_long = min(runs) > _LONGEST_ALL_REDUCE
    return times


def _one_way_times(comm: Communicator, pairs: Sequence[Pair], nbytes: int, trips: int) -> Floats:
    """Half of each pair's quickest round trip."""
    data, times = np.zeros(nbytes, np.uint8), [np.inf]
    for one, other in pairs:
        for _ in range(trips if comm.rank in (one, other) else 0):
            began = time.perf_counter()
            if comm.rank == one:
                comm.Send(data, other)
                comm.Recv(data, other)
            else:
                comm.Recv(data, one)
                comm.Send(data, one)
            times.append(time.perf_counter() - began)
    return _from_all(comm, min(times) / 2)[[one for one, _ in pairs]]


def _slowest(comm: Communicator, action: Callable[[int], None], nbytes: int) -> float:
    comm.Barrier()
    began = time.perf_counter()
    action(nbytes)
    return float(_from_all(comm, time.perf_counter() - began).max())


def _from_all(comm: Communicator, figure: float) -> Floats:
    """A rank that is done early sleeps, in case it shares a core with one that is still being timed."""
    own, figures = np.array([figure]), np.empty(comm.size)
    request = comm.Iallgather(own, figures)
    while not request.Test():
        time.sleep(0.001)
    return figures
