"""Local ranks, kept warm between runs."""

import atexit
import contextlib
import itertools
import os
import re
import socket
import subprocess
import threading
import time
import weakref
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait
from numbers import Integral

from meshdsl.errors import Error, caller
from meshdsl.runtime.local.crashes import recorded_crash
from meshdsl.runtime.local.launcher import LocalLaunch
from meshdsl.runtime.local.protocol import ReleaseKeys, Reply, Request, send_request
from meshdsl.runtime.mpi.detect import under_launcher
from meshdsl.support.child_errors import describe_signal
from meshdsl.support.deadline import overrun, seconds_left
from meshdsl.support.linalg_errors import failure_error
from meshdsl.support.process_group import memory_file, python_module
from meshdsl.support.progress import activity, check_deadline

MOST_POOLS = 6
"""How many different rank counts stay warm, besides those that hold arrays. Idle ranks take only memory."""

_START_SECONDS = 300.0
_STOP_SECONDS = 5.0
_QUIET_SECONDS = 0.1
"""A request that is served sooner shows no progress."""
_SIGNALLED = re.compile(r"(?:process rank (\d+) with PID \d+ on node \S+ exited on signal|\(signal) (\d+)")
"""How Open MPI's launcher reports a rank's death, and how MPICH's does."""


class RankPool:
    """Starts its ranks at once, and waits for them only when they are first needed."""

    def __init__(self, ranks: int) -> None:
        self.ranks = ranks
        self.arrays: weakref.WeakSet[Lease] = weakref.WeakSet()
        self.released: list[int] = []
        """Keys that the ranks are yet to hear of."""
        self.is_busy = False
        """A request is under way. If that is broken off, the ranks are in an unknown state."""
        self.cause_of_end = ""
        self._channels: list[Connection] = []
        self._launch, self._log = LocalLaunch(ranks), memory_file()
        # Only this user can enter the folder, and the socket is removed as soon as the ranks have connected.
        self._address = self._launch.folder / "ranks"
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(self._address))
        self._listener.listen(ranks)
        worker, variables = python_module("meshdsl.runtime.local.worker")
        self._launcher = self._launch.launch(
            [*worker, str(self._address)], variables, stdout=self._log, stderr=self._log
        )

    @property
    def healthy(self) -> bool:
        """An idle rank says nothing, so a channel that can be read has been closed."""
        return not self.is_busy and self._launcher.poll() is None and not wait(self._channels, timeout=0)

    def run(self, request: Request, descriptor: int) -> Reply:
        """Have every rank serve the request, and return the last reply. Its output is written here."""
        self.send_releases()
        self.is_busy = True
        if not self._channels:
            with activity("starting the ranks"):
                self._connect()
        for channel in self._channels:
            with contextlib.suppress(OSError):  # A dead rank is reported below.
                send_request(channel, request, descriptor)
        waiting = dict(enumerate(self._channels))
        if not (reply := self._last_reply(waiting, min(_QUIET_SECONDS, seconds_left()))):
            with activity("running"):
                if not (reply := self._last_reply(waiting, seconds_left())):
                    raise overrun(f"Ranks still at work: {', '.join(map(str, waiting))}.")
        self.is_busy = False
        return reply

    def _last_reply(self, waiting: dict[int, Connection], seconds: float) -> Reply | None:
        """Ranks leave `waiting` as they reply. There is none if some remain after these seconds."""
        # Not at the top, so that the ranks start before NumPy is imported.
        from meshdsl.runtime.output_writing import ReadyOutput, write_output

        deadline = time.monotonic() + seconds
        while True:
            ready = wait(list(waiting.values()), timeout=min(deadline - time.monotonic(), 3600))
            # The first rank goes first, so that its output comes before a failure that follows it.
            rank = next((rank for rank, channel in waiting.items() if channel in ready), None)
            message = None if rank is None else self._receive(rank)
            if isinstance(message, ReadyOutput):
                write_output(message)
            if rank is not None and isinstance(message, Reply):
                del waiting[rank]
                if not waiting:
                    return message
            elif time.monotonic() >= deadline:
                return None

    def send_releases(self) -> None:
        if keys := tuple(self.released.pop() for _ in range(len(self.released))):
            self.is_busy = True
            for channel in self._channels:
                with contextlib.suppress(OSError):
                    channel.send(ReleaseKeys(keys))
            self.is_busy = False

    def stop(self, *, graceful: bool) -> str:
        """End the ranks, and return what they and their launcher printed."""
        if self._log.closed:
            return ""
        if graceful:
            for channel in self._channels:
                with contextlib.suppress(OSError):
                    channel.send(None)
        else:
            self.cause_of_end = "a run failed or was interrupted, or a rank died"
        self.disconnect()
        with self._launch, contextlib.suppress(subprocess.TimeoutExpired):
            if self._channels:  # The ranks end by themselves, and the launcher says how.
                self._launcher.wait(_STOP_SECONDS)
        with self._log:
            self._log.seek(0)
            return self._log.read().decode(errors="replace").strip()

    def disconnect(self) -> None:
        self.cause_of_end = self.cause_of_end or "they were stopped, or belong to a parent process"
        self._listener.close()
        for channel in self._channels:
            channel.close()

    def _connect(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        by_rank: dict[int, Connection] = {}
        while len(by_rank) < self.ranks:
            check_deadline()
            if self._launcher.poll() is not None or time.monotonic() > deadline:
                output = self.stop(graceful=False)
                cause = _death_by_signal(output) or _excerpt(output)
                raise Error(f"{self.ranks} local ranks could not be started.\n{cause}".strip())
            for ready in wait([self._listener, *self._channels], timeout=0.1):
                if isinstance(ready, Connection):
                    with contextlib.suppress(EOFError, OSError):  # The launcher ends too, and says why.
                        by_rank[ready.recv()] = ready
                else:
                    self._channels.append(Connection(self._listener.accept()[0].detach()))
        self._channels = [by_rank[rank] for rank in range(self.ranks)]
        self._listener.close()
        self._address.unlink(missing_ok=True)

    def _receive(self, rank: int) -> object:
        try:
            reply = self._channels[rank].recv()
        except (EOFError, OSError):
            crash, output = recorded_crash(self._address.parent), self.stop(graceful=False)
            if crash:
                raise Error(f"Rank {crash[0]} died: {describe_signal(crash[1])}.") from None
            guess = f"Rank {rank} died: it crashed, was killed or ran out of memory.\n{_excerpt(output)}"
            raise Error(_death_by_signal(output, rank) or guess.strip()) from None
        if isinstance(reply, Reply) and reply.failure is not None:
            raise failure_error(f"Rank {rank} failed: {reply.failure}")
        return reply


class Lease:
    """The key of a job or an array on a pool's ranks. They free that once the lease is gone."""

    _keys = itertools.count()

    def __init__(self, pool: RankPool) -> None:
        self.pool, self.key = pool, next(self._keys)
        weakref.finalize(self, _release, pool, self.key).atexit = False


def _release(pool: RankPool, key: int) -> None:
    """It may run in any thread, at any time. While a pool is borrowed, the ranks are told later."""
    pool.released.append(key)
    if _lock.acquire(blocking=False):
        try:
            pool.send_releases()
        finally:
            _lock.release()


def _death_by_signal(output: str, suspect: int | None = None) -> str:
    """The launcher knows which rank died first, and of what. It ends the others at once."""
    if not (found := _SIGNALLED.search(" ".join(output.split()))):
        return ""
    rank = found[1] or suspect
    return f"{'A rank' if rank is None else f'Rank {rank}'} died: {describe_signal(int(found[2]))}."


def _excerpt(output: str) -> str:
    return output[-2000:]


_idle: dict[int, RankPool] = {}
"""By rank count, the least recently used first."""
_lock = threading.Lock()


@contextlib.contextmanager
def local_ranks(ranks: int) -> Iterator[RankPool]:
    """Borrow a pool. If a request to it is broken off, its ranks are ended."""
    with _lock:
        pool = _idle.pop(ranks, None)
        if pool and not pool.healthy:
            pool.stop(graceful=False)
            pool = None
        pool = pool or RankPool(ranks)
        try:
            yield pool
        finally:
            if pool.is_busy:
                pool.stop(graceful=False)
            else:
                _idle[ranks] = pool
        for each in _idle.values():
            each.send_releases()
        for spare in [each for each in _idle if not _idle[each].arrays][:-MOST_POOLS]:
            _idle.pop(spare).stop(graceful=True)


def start_ranks(ranks: int) -> None:
    """Start local ranks in the background, so that the first run needn't wait for them.

    Under a launcher it does nothing.

    Args:
        ranks: How many. Only a plan for that many ranks uses them.

    Example:
        >>> md.start_ranks(2)
    """
    if not isinstance(ranks, Integral) or isinstance(ranks, bool) or ranks < 1:
        raise Error(f"{ranks!r} ranks can't be started. Give a whole number from 1 up.", caller())
    if not under_launcher():
        with local_ranks(int(ranks)):
            pass


@atexit.register
def stop_local_ranks() -> None:
    """End all warm ranks. The next run starts new ones."""
    while _idle:
        _idle.popitem()[1].stop(graceful=True)


def _forget_after_fork() -> None:
    """The ranks belong to the parent, and must see their channels close when it ends."""
    global _lock
    _lock = threading.Lock()
    while _idle:
        _idle.popitem()[1].disconnect()


os.register_at_fork(after_in_child=_forget_after_fork)
