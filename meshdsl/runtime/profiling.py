"""Time an executable's calls, and the exchanges inside them."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from meshdsl.lowering.native import PROFILED
from meshdsl.runtime.array import DistributedArray, check_agreement
from meshdsl.runtime.executable import Executable, bound_code, muted
from meshdsl.runtime.mpi.world import Communicator
from meshdsl.support.element_types import Array, Floats, Integers

_MOST_RUNS_STAMPED = 1000
"""Of each exchange."""
_MOST_STAMPS = 2**17
"""On all ranks together."""


@dataclass(frozen=True)
class ExchangeTiming:
    """All the runs of one exchange in one call."""

    runs: int
    nbytes: int
    """What all ranks handed to MPI to be sent."""
    seconds: float
    """On the rank that took longest, from when all ranks had arrived."""
    waiting: float
    """The longest that a rank waited for the others to arrive."""


@dataclass(frozen=True, eq=False)
class Recording:
    """One profiled call of all ranks, on one clock. The last axis of each array of seconds is the rank."""

    hosts: tuple[str, ...]
    began: Floats
    ended: Floats
    waiting: Floats
    exchanging: Floats
    runs: int
    """Of all exchanges. Only the first of each are stamped."""
    exchanges: Integers
    """For each stamped run, in order: the exchange's place in `plan.communication`."""
    orders: Integers
    """How many runs came before it."""
    times: Floats
    """Its arrival, start and end."""


@dataclass(frozen=True)
class CallTiming:
    seconds: float
    """Of the quickest call, on its slowest rank."""
    exchanges: tuple[ExchangeTiming, ...] = ()
    recording: Recording | None = None
    """Of the quickest profiled call."""


def time_calls(
    executable: Executable, args: Sequence[object], repeats: int, *, profiled: bool = False
) -> CallTiming:
    """The whole call is always timed in ordinary code, which has no barriers or counters, and no output."""
    with muted(executable):
        times = []
        for placed in _reset_arguments(executable, args, repeats):
            began = time.perf_counter()
            executable.results(placed)
            times.append(time.perf_counter() - began)
        seconds = float(np.max(executable.comm.allgather(times), axis=0).min())
        return CallTiming(seconds, *_profile(executable, args, repeats)) if profiled else CallTiming(seconds)


def _profile(
    executable: Executable, args: Sequence[object], repeats: int
) -> tuple[tuple[ExchangeTiming, ...], Recording]:
    from mpi4py import MPI

    code, comm = bound_code(executable, PROFILED), executable.comm
    runs = min(max(_MOST_STAMPS // max(code.exchanges * comm.size, 1), 1), _MOST_RUNS_STAMPED)
    calls, quickest = [], math.inf
    for placed in _reset_arguments(executable, args, repeats):
        records, stamps = code.start_recording(runs)
        began = MPI.Wtime()
        executable.results(placed, profiled=True)
        ended = MPI.Wtime()
        calls.append(records)
        if (seconds := comm.allreduce(ended - began, MPI.MAX)) < quickest:
            quickest, kept = seconds, (records, stamps, began, ended)
    by_exchange = np.array(comm.allgather(np.array(calls))).transpose(2, 1, 0)
    return tuple(map(_exchange_timing, by_exchange)), _gather_recording(comm, *kept)


def _exchange_timing(records: Array) -> ExchangeTiming:
    """From a record for each call and rank."""
    return ExchangeTiming(
        runs=int(records["runs"].max()),
        nbytes=int(records["nbytes"][-1].sum()),
        seconds=float(records["seconds"].max(axis=1).min()),
        waiting=float(records["waiting"].max(axis=1).min()),
    )


def _gather_recording(
    comm: Communicator, records: Array, stamps: Array, began: float, ended: float
) -> Recording:
    """The ranks of a host share its clock. Hosts are aligned by the barrier before the call."""
    from mpi4py import MPI

    exchanges, runs = np.nonzero(np.arange(stamps.shape[1]) < records["runs"][:, None])
    in_order = np.argsort(stamps[exchanges, runs]["order"])
    stamped = stamps[exchanges, runs][in_order]
    # MPI's clock may start anew in each process. Being put to sleep between two readings only adds.
    to_host = min(-MPI.Wtime() + time.monotonic() for _ in range(5))
    starts = comm.allgather((host := MPI.Get_processor_name(), began + to_host))
    origin = min(start for name, start in starts if name == host) - to_host
    origin = min(origin, began)  # Against rounding.

    def gathered(seconds: float | Floats) -> Floats:
        return np.stack(comm.allgather(seconds), axis=-1)

    return Recording(
        hosts=tuple(name for name, _ in starts),
        began=gathered(began - origin),
        ended=gathered(ended - origin),
        waiting=gathered(records["waiting"].sum()),
        exchanging=gathered(records["seconds"].sum()),
        runs=int(records["runs"].sum()),
        exchanges=exchanges[in_order],
        orders=stamped["order"],
        times=gathered(np.column_stack([stamped[each] for each in ("arrival", "start", "end")]) - origin),
    )


def _reset_arguments(
    executable: Executable, args: Sequence[object], repeats: int
) -> Iterator[tuple[DistributedArray, ...]]:
    """The same arguments for every call, once all ranks are ready for it."""
    placed = executable.place(*args)
    check_agreement(placed, executable.comm)  # Not in the first timed call.
    changed = [(array, array.local.copy()) for array in placed if array.buffer.role == "mutable"]
    for _ in range(repeats):
        for array, start in changed:
            array.local[...] = start
        executable.comm.Barrier()
        yield placed
