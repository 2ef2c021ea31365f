"""How many threads each rank runs, and the helper threads that work beside its main one."""

import ctypes
import math
import socket
import threading
from collections import Counter

from meshdsl.errors import Error
from meshdsl.lowering.native import DISMISS_TEAM, FORM_TEAM, HELP
from meshdsl.runtime.job import Threads
from meshdsl.runtime.loader import LoadedObject
from meshdsl.runtime.mpi.world import Communicator
from meshdsl.runtime.quotas import core_quota, own_cores

_TakesNumber = ctypes.CFUNCTYPE(None, ctypes.c_int64)


def thread_count(wanted: Threads, comm: Communicator) -> int:
    """For this rank. All ranks must ask together."""
    if wanted.is_explicit or max(wanted.counts, default=1) == 1:
        return wanted.counts[comm.rank] if wanted.counts else 1
    host, own = socket.gethostname(), own_cores()
    neighbours = [cores for other, cores in comm.allgather((host, own)) if other == host]
    return min(wanted.counts[comm.rank], fair_share(own, neighbours, core_quota()))


def fair_share(own: set[int], ranks: list[set[int]], quota: float) -> int:
    """The host's ranks split each core that several of them may use, and the container's quota."""
    users = Counter(core for cores in ranks for core in cores)
    share = min(sum(1 / users[core] for core in own), quota / len(ranks))
    return max(math.floor(share + 1e-9), 1)


class ThreadTeam:
    """Helper threads, which run only native code. The team keeps that code loaded until they stop."""

    def __init__(self, code: LoadedObject, threads: int) -> None:
        self._code = code
        self._helpers: list[threading.Thread] = []
        if threads > 1:
            _TakesNumber(code.address(FORM_TEAM))(threads)
        for number in range(1, threads):
            helper = threading.Thread(
                target=_TakesNumber(code.address(HELP)), args=[number], name="meshdsl helper", daemon=True
            )
            try:
                helper.start()
            except RuntimeError:
                self.stop()
                raise Error(f"{threads} threads could not be started. Ask mesh.threads for fewer.") from None
            self._helpers.append(helper)

    def stop(self) -> None:
        if self._helpers:
            ctypes.CFUNCTYPE(None)(self._code.address(DISMISS_TEAM))()
        while self._helpers:
            self._helpers.pop().join()
