"""End the job when a launched rank has left without a step that the ranks must take together.

Ranks count those steps. One that leaves tells its count to the next in a ring, where a thread listens.
To form a ring is itself such a step. Until there is one of the whole job, a rank that leaves posts a notice.
"""

from __future__ import annotations

import atexit
import os
import threading
import time
from functools import cache
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from meshdsl.runtime.mpi import failure_hooks
from meshdsl.runtime.mpi.detect import current_launch
from meshdsl.runtime.mpi.exit_notices import NoticeStore, SlurmStepFolder, notice_store
from meshdsl.runtime.mpi.slurm import cancel_step_on_death
from meshdsl.runtime.mpi.world import abort, world

if TYPE_CHECKING:
    from mpi4py import MPI

_WATCH_SECONDS = 1.0
_LEAVE_SECONDS = 0.002
_FORM_SECONDS = 0.0001


class CallCounter:
    def step(self) -> None:
        """A rank calls this just before it starts one."""


def count_collective_call(comm: MPI.Intracomm) -> CallCounter:
    """Count a step that all of these ranks are about to take."""
    ring = watchdog().ring(comm) if comm.size > 1 else CallCounter()
    ring.step()
    return ring


def _report_absence(rank: int) -> NoReturn:
    abort(f"rank {rank} has ended, without a call that all ranks must make together")


def _check_notice(notices: NoticeStore, rank: int) -> None:
    if status := notices.status_of(rank):
        abort(f"it exited with status {status}", rank=rank, status=status)
    if status == 0:
        _report_absence(rank)


def _duplicate(comm: MPI.Intracomm, neighbour: int) -> MPI.Intracomm:
    """Aborts if the neighbour has left, and so never will."""
    if isinstance(
        notices := notice_store(), SlurmStepFolder
    ):  # Slurm lets a rank end, and a message to it is fatal.
        _check_notice(notices, neighbour)
    private, request = comm.Idup()
    next_look = time.monotonic() + _WATCH_SECONDS
    while not request.Test():
        time.sleep(_FORM_SECONDS)
        if time.monotonic() > next_look:
            _check_notice(notices, neighbour)
            next_look = time.monotonic() + _WATCH_SECONDS
    return private


class _Ring(CallCounter):
    def __init__(self, comm: MPI.Intracomm, members: tuple[int, ...]) -> None:
        self._neighbour = members[comm.rank - 1]
        self._comm = _duplicate(comm, self._neighbour)
        self._steps, self._theirs = 0, np.zeros(1, np.int64)
        self._listen()

    def step(self) -> None:
        self._steps += 1

    def neighbour_has_left(self) -> bool:
        """Aborts if it left too early."""
        has_left = self._notice.Test()
        if has_left and self._theirs[0] < self._steps:
            _report_absence(self._neighbour)
        return has_left

    def tell_count(self) -> None:
        self._comm.Send(np.array([self._steps], np.int64), (self._comm.rank + 1) % self._comm.size)

    def _listen(self) -> None:
        self._notice = self._comm.Irecv(self._theirs, (self._comm.rank - 1) % self._comm.size)


class _LockstepRing(_Ring):
    """Where MPI allows no second thread, ranks compare their counts at every step."""

    def step(self) -> None:
        super().step()
        self.tell_count()
        self._notice.Wait()
        self.neighbour_has_left()
        self._listen()


class _Watchdog:
    def __init__(self) -> None:
        from mpi4py import MPI

        self._everyone = MPI.COMM_WORLD
        self._rings: dict[tuple[int, ...], _Ring] = {}
        self._leaving, self._process = threading.Event(), os.getpid()
        self._thread = threading.Thread(target=self._listen, name="meshdsl attendance", daemon=True)
        self._has_threads = MPI.Query_thread() == MPI.THREAD_MULTIPLE
        self._dismiss_sentinel = cancel_step_on_death(current_launch())
        atexit.register(self.leave)
        # A script may call MPI.Finalize itself, which begins by deleting these attributes.
        MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: self.leave()), True)

    def ring(self, comm: MPI.Intracomm) -> _Ring:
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
        while not self._leaving.wait(_WATCH_SECONDS):
            self._all_have_left()

    def _all_have_left(self) -> bool:
        answers = [ring.neighbour_has_left() for ring in list(self._rings.values())]
        return all(answers)

    def leave(self) -> None:
        if self._leaving.is_set() or os.getpid() != self._process:
            return
        self._leaving.set()
        if self._thread.is_alive():
            self._thread.join()
        for ring in self._rings.values():
            ring.tell_count()
        if all(len(members) < self._everyone.size for members in self._rings):
            notice_store().post(self._everyone.rank, failure_hooks.status)
        while not self._all_have_left():
            time.sleep(_LEAVE_SECONDS)
        self._dismiss_sentinel()


watchdog = cache(_Watchdog)
