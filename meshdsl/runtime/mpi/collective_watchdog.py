"""Abort the job when a launched rank exits without a collective call that the others wait in.

Ranks count their collective calls. One that exits sends its count to the next in a ring, where a thread
listens. Forming a ring is itself collective, so until one spans the job, a rank posts an exit notice.
"""

import atexit
import os
import threading
import time
from collections.abc import Callable
from functools import cache
from typing import NoReturn

import numpy as np

from meshdsl.runtime.mpi import failure_hooks
from meshdsl.runtime.mpi.abort import abort
from meshdsl.runtime.mpi.detect import current_launch
from meshdsl.runtime.mpi.exit_notices import NoticeStore, SlurmStepFolder, notice_store
from meshdsl.runtime.mpi.finalize_fence import is_fence_unsafe
from meshdsl.runtime.mpi.slurm import cancel_step_on_death
from meshdsl.runtime.mpi.world import Communicator, world

_WATCH_SECONDS = 1.0
_EXIT_POLL_SECONDS = 0.002
_DUP_POLL_SECONDS = 0.0001


class CallCounter:
    """Counts nothing, for where no rank can be left waiting. The rings are the counters that do."""

    def count(self) -> None:
        """Call this just before each collective call."""


def count_collective_call(comm: Communicator) -> CallCounter:
    """Count a collective call that all of these ranks are about to make."""
    ring = watchdog().ring(comm) if comm.size > 1 else CallCounter()
    ring.count()
    return ring


def _abort_for_early_exit(rank: int) -> NoReturn:
    abort(f"rank {rank} has ended, without a call that all ranks must make together")


def _check_notice(notices: NoticeStore, rank: int) -> None:
    if status := notices.status_of(rank):
        abort(f"it exited with status {status}", rank=rank, status=status)
    if status == 0:
        _abort_for_early_exit(rank)


def _duplicate(comm: Communicator, neighbour: int) -> Communicator:
    """Aborts if the neighbour has exited, and so never will take part."""
    notices = notice_store()
    if isinstance(notices, SlurmStepFolder):  # Slurm lets a rank end, and a message to it is fatal.
        _check_notice(notices, neighbour)
    private, request = comm.Idup()
    next_look = time.monotonic() + _WATCH_SECONDS
    while not request.Test():
        time.sleep(_DUP_POLL_SECONDS)
        if time.monotonic() > next_look:
            _check_notice(notices, neighbour)
            next_look = time.monotonic() + _WATCH_SECONDS
    return private


def _wait_until(is_done: Callable[[], bool]) -> None:
    while not is_done():
        time.sleep(_EXIT_POLL_SECONDS)


class _Ring(CallCounter):
    def __init__(self, comm: Communicator, members: tuple[int, ...]) -> None:
        self._neighbour = members[comm.rank - 1]
        self._comm = _duplicate(comm, self._neighbour)
        self._calls, self._neighbours_calls = 0, np.zeros(1, np.int64)
        self._listen()

    def count(self) -> None:
        self._calls += 1

    def neighbour_has_exited(self) -> bool:
        """Aborts if it exited too early."""
        has_exited = self._receive.Test()
        if has_exited and self._neighbours_calls[0] < self._calls:
            _abort_for_early_exit(self._neighbour)
        return has_exited

    def send_count(self) -> None:
        self._comm.Send(np.array([self._calls], np.int64), (self._comm.rank + 1) % self._comm.size)

    def wait_for_all(self) -> None:
        barrier = self._comm.Ibarrier()
        _wait_until(barrier.Test)

    def _listen(self) -> None:
        self._receive = self._comm.Irecv(self._neighbours_calls, (self._comm.rank - 1) % self._comm.size)


class _LockstepRing(_Ring):
    """Where MPI allows no second thread, ranks compare their counts at every call."""

    def count(self) -> None:
        super().count()
        self.send_count()
        self._receive.Wait()
        self.neighbour_has_exited()
        self._listen()


class _Watchdog:
    def __init__(self) -> None:
        from mpi4py import MPI

        self._world = MPI.COMM_WORLD
        self._rings: dict[tuple[int, ...], _Ring] = {}
        self._exiting, self._process = threading.Event(), os.getpid()
        self._thread = threading.Thread(target=self._listen, name="meshdsl watchdog", daemon=True)
        self._has_threads = MPI.Query_thread() == MPI.THREAD_MULTIPLE
        self._disarm_step_cancellation = cancel_step_on_death(current_launch())
        atexit.register(self.at_exit)
        # A script may call MPI.Finalize itself, which begins by deleting these attributes.
        MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: self.at_exit()), True)

    def ring(self, comm: Communicator) -> _Ring:
        """Communicators of the same ranks share one."""
        own, everyone = comm.Get_group(), world().Get_group()
        members = tuple(own.Translate_ranks(None, everyone))
        own.Free()
        everyone.Free()
        if members not in self._rings:
            self._rings[members] = (_Ring if self._has_threads else _LockstepRing)(comm, members)
            if self._has_threads and not self._thread.is_alive():
                self._thread.start()
        return self._rings[members]

    def _listen(self) -> None:
        while not self._exiting.wait(_WATCH_SECONDS):
            self._all_have_exited()

    def _all_have_exited(self) -> bool:
        # A list, because `all` would not test the rings after the first whose neighbour is alive.
        answers = [ring.neighbour_has_exited() for ring in list(self._rings.values())]
        return all(answers)

    def at_exit(self) -> None:
        if self._exiting.is_set() or os.getpid() != self._process:
            return
        self._exiting.set()
        if self._thread.is_alive():
            self._thread.join()
        for ring in self._rings.values():
            ring.send_count()
        spanning = [ring for members, ring in self._rings.items() if len(members) == self._world.size]
        if not spanning:
            notice_store().post(self._world.rank, failure_hooks.status)
        _wait_until(self._all_have_exited)
        if is_fence_unsafe():
            self._wait_outside_fence(spanning)
        self._disarm_step_cancellation()

    def _wait_outside_fence(self, spanning: list[_Ring]) -> None:
        """Without a ring, some ranks may never post a notice. Only a rank that fails has a time limit."""
        for ring in spanning:
            ring.wait_for_all()
        if not spanning and failure_hooks.status:
            notices, ranks = notice_store(), range(self._world.size)
            _wait_until(lambda: all(notices.status_of(rank) is not None for rank in ranks))


watchdog = cache(_Watchdog)
