"""The times at which all ranks went through one profiled call, on one clock."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from meshdsl.support.element_types import Array, Floats, Integers

if TYPE_CHECKING:
    from mpi4py import MPI


@dataclass(frozen=True, eq=False)
class Recording:
    """The last axis of each array of seconds is the rank."""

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


def gather_recording(
    comm: MPI.Intracomm, records: Array, stamps: Array, began: float, ended: float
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
