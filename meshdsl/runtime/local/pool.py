"""Local ranks, kept warm between runs."""

import atexit
import contextlib
import math
import os
import re
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait
from numbers import Integral

from meshdsl.errors import Error, caller
from meshdsl.runtime.local.crashes import recorded_crash
from meshdsl.runtime.local.launcher import LocalLaunch
from meshdsl.runtime.local.protocol import Reply, Request, send_request
from meshdsl.runtime.mpi.detect import under_launcher
from meshdsl.runtime.profiling import CallTiming
from meshdsl.support.child_errors import describe_signal
from meshdsl.support.process_group import memory_file, python_module

MOST_POOLS = 6
"""How many different rank counts are kept warm. Idle ranks take memory, but no processor time."""

_START_SECONDS = 300.0
_STOP_SECONDS = 5.0
_SIGNALLED = re.compile(r"(?:process rank (\d+) with PID \d+ on node \S+ exited on signal|\(signal) (\d+)")
"""How Open MPI's launcher reports a rank's death, and how MPICH's does."""


class RankPool:
    """Starts its ranks at once, and waits for them only when they are first needed."""

    def __init__(self, ranks: int) -> None:
        self._ranks = ranks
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
        return self._launcher.poll() is None and not wait(self._channels, timeout=0)

    def run(self, request: Request, descriptor: int, timeout: float | None) -> CallTiming | None:
        """Have every rank serve the request, and return what it measured."""
        if not self._channels:
            self._connect()
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        for channel in self._channels:
            with contextlib.suppress(OSError):  # A dead rank is reported below.
                send_request(channel, request, descriptor)
        waiting = dict(enumerate(self._channels))
        while waiting:
            ready = wait(list(waiting.values()), timeout=min(deadline - time.monotonic(), 3600))
            if not ready and time.monotonic() >= deadline:
                busy = ", ".join(map(str, waiting))
                raise Error(f"The run did not finish within {timeout:g} s. Ranks still at work: {busy}.")
            for rank in [rank for rank, channel in waiting.items() if channel in ready]:
                reply = self._reply(rank, waiting.pop(rank))
        return reply.timing

    def stop(self, *, graceful: bool) -> str:
        """End the ranks, and return what they and their launcher printed."""
        if self._log.closed:
            return ""
        if graceful:
            for channel in self._channels:
                with contextlib.suppress(OSError):
                    channel.send(None)
        self.disconnect()
        with self._launch, contextlib.suppress(subprocess.TimeoutExpired):
            if self._channels:  # The ranks end by themselves, and the launcher says how.
                self._launcher.wait(_STOP_SECONDS)
        with self._log:
            self._log.seek(0)
            return self._log.read().decode(errors="replace").strip()

    def disconnect(self) -> None:
        self._listener.close()
        for channel in self._channels:
            channel.close()

    def _connect(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        by_rank: dict[int, Connection] = {}
        while len(by_rank) < self._ranks:
            if self._launcher.poll() is not None or time.monotonic() > deadline:
                output = self.stop(graceful=False)
                cause = _death_by_signal(output) or _excerpt(output)
                raise Error(f"{self._ranks} local ranks could not be started.\n{cause}".strip())
            for ready in wait([self._listener, *self._channels], timeout=0.1):
                if isinstance(ready, Connection):
                    with contextlib.suppress(EOFError, OSError):  # The launcher ends too, and says why.
                        by_rank[ready.recv()] = ready
                else:
                    self._channels.append(Connection(self._listener.accept()[0].detach()))
        self._channels = [by_rank[rank] for rank in range(self._ranks)]
        self._listener.close()
        self._address.unlink(missing_ok=True)

    def _reply(self, rank: int, channel: Connection) -> Reply:
        try:
            reply: Reply = channel.recv()
        except (EOFError, OSError):
            crash, output = recorded_crash(self._address.parent), self.stop(graceful=False)
            if crash:
                raise Error(f"Rank {crash[0]} died: {describe_signal(crash[1])}.") from None
            guess = f"Rank {rank} died: it crashed, was killed or ran out of memory.\n{_excerpt(output)}"
            raise Error(_death_by_signal(output, rank) or guess.strip()) from None
        if reply.failure is not None:
            raise Error(f"Rank {rank} failed: {reply.failure}")
        return reply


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
    """Borrow a pool. After any exception its ranks are in an unknown state, so they are ended."""
    with _lock:
        pool = _idle.pop(ranks, None)
        if pool and not pool.healthy:
            pool.stop(graceful=False)
            pool = None
        pool = pool or RankPool(ranks)
        try:
            yield pool
        except BaseException:
            pool.stop(graceful=False)
            raise
        _idle[ranks] = pool
        if len(_idle) > MOST_POOLS:
            _idle.pop(next(iter(_idle))).stop(graceful=True)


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
