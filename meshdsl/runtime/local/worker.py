"""A local rank: it serves the runs that its parent asks for, and ends when the parent does."""

import dataclasses
import os
import sys
import threading
from multiprocessing.connection import Client, Connection
from pathlib import Path
from queue import SimpleQueue
from typing import NoReturn

from meshdsl.errors import Error
from meshdsl.lowering.native import PROFILED
from meshdsl.runtime.array import box_view, first_owners
from meshdsl.runtime.executable import Executable
from meshdsl.runtime.loader import linker
from meshdsl.runtime.local.crashes import record_crash
from meshdsl.runtime.local.protocol import Reply, Request, receive_request, shared_arrays, with_regions
from meshdsl.runtime.mpi.abort import unlink_shared_memory
from meshdsl.runtime.mpi.init_guard import stop_guarding
from meshdsl.runtime.mpi.world import world
from meshdsl.runtime.profiling import CallTiming, time_calls


class Worker:
    def __init__(self, channel: Connection) -> None:
        self._channel = channel
        self._requests: SimpleQueue[tuple[Request, int] | None] = SimpleQueue()

    def serve(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        world().Barrier()
        unlink_shared_memory()
        self._channel.send(world().rank)
        linker()
        while received := self._requests.get():
            try:
                timing = self._run(*received)
            except MemoryError as error:
                self._fail(f"out of memory. {error}".strip())
            except Exception as error:
                self._fail(str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}")
            self._channel.send(Reply(timing=timing))

    def _listen(self) -> None:
        """A closed channel ends the rank at once, even in the middle of native code."""
        try:
            while received := receive_request(self._channel):
                self._requests.put(received)
            self._requests.put(None)
        except (EOFError, OSError):
            os._exit(1)

    def _fail(self, message: str) -> NoReturn:
        """Live until the parent closes the channel, so that no other rank's death is taken for the cause."""
        self._channel.send(Reply(failure=message))
        while True:
            self._requests.get()

    def _run(self, request: Request, descriptor: int) -> CallTiming | None:
        wholes = with_regions(shared_arrays(request.job.buffers, descriptor), request.regions)
        os.close(descriptor)
        pairs = list(zip(request.job.buffers, wholes, strict=True))
        buffers = [
            dataclasses.replace(each, data=whole) if each.role == "parameter" else each
            for each, whole in pairs
        ]
        job = dataclasses.replace(request.job, buffers=tuple(buffers))
        args = [whole for buffer, whole in pairs if buffer.role in ("input", "mutable")]
        with Executable(job, compiled=request.compiled, on_failure=self._fail) as executable:
            if PROFILED in request.compiled:
                return time_calls(executable, args, request.repeats, profiled=True)
            timing = time_calls(executable, args, request.repeats) if request.repeats else None
            placed = executable.place(*args)
            world().Barrier()  # Every replica has read its mutable arguments before one overwrites them.
            written = [each for each in placed if each.buffer.role == "mutable"] + executable.results(placed)
        targets = [whole for buffer, whole in pairs if buffer.role in ("mutable", "result")]
        for array, whole in zip(written, targets, strict=True):
            if world().rank in first_owners(array.buffer):
                box_view(whole, array.box)[...] = array.local
        return timing


if __name__ == "__main__":
    stop_guarding()  # The parent watches these ranks.
    record_crash(Path(sys.argv[1]).parent, world().rank)
    Worker(Client(sys.argv[1], family="AF_UNIX")).serve()
