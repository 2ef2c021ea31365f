"""A local rank: it serves the runs that its parent asks for, and ends when the parent does."""

import os
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Client, Connection
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import NoReturn

from meshdsl.errors import Error
from meshdsl.lowering.native import PROFILED
from meshdsl.runtime.array import DistributedArray, fill_from_store, own_part
from meshdsl.runtime.executable import Executable, free_spare_memory
from meshdsl.runtime.loader import linker
from meshdsl.runtime.local.crashes import record_crash
from meshdsl.runtime.local.memory_files import shared_arrays, with_regions
from meshdsl.runtime.local.protocol import (
    GatherArray,
    LoadJob,
    PlaceArray,
    ReadArray,
    ReleaseKeys,
    Reply,
    Request,
    RunJob,
    SaveArray,
    receive_request,
)
from meshdsl.runtime.local_parts import LocalPart, first_owners
from meshdsl.runtime.mpi.abort import unlink_shared_memory
from meshdsl.runtime.mpi.init_guard import stop_guarding
from meshdsl.runtime.mpi.world import on_all_ranks, world
from meshdsl.runtime.profiling import time_calls
from meshdsl.runtime.resharding import call_resharding
from meshdsl.runtime.storage import ShardBuffer
from meshdsl.support.element_types import Array

_IDLE_SECONDS = 1.0


class Worker:
    def __init__(self, channel: Connection) -> None:
        self._channel = channel
        self._requests: SimpleQueue[tuple[Request, int] | ReleaseKeys | None] = SimpleQueue()
        self._jobs: dict[int, tuple[Executable, bool]] = {}
        """Each with whether it is profiled."""
        self._arrays: dict[int, DistributedArray] = {}

    def serve(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        world().Barrier()
        unlink_shared_memory()
        self._channel.send(world().rank)
        linker()
        while received := self._next_request():
            if isinstance(received, ReleaseKeys):
                self._release(received.keys)
                continue
            try:
                reply = self._serve(*received)
            except MemoryError as error:
                self._fail(f"out of memory. {error}".strip())
            except Exception as error:
                self._fail(str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}")
            self._channel.send(reply)
            os.close(received[1])
        self._release(list(self._jobs))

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

    def _next_request(self) -> tuple[Request, int] | ReleaseKeys | None:
        """Spare memory is kept for the next run only while runs follow each other closely."""
        with suppress(Empty):
            return self._requests.get(timeout=_IDLE_SECONDS)
        for executable, _ in self._jobs.values():
            free_spare_memory(executable)
        return self._requests.get()

    def _release(self, keys: Sequence[int]) -> None:
        for key in keys:
            self._arrays.pop(key, None)
            if key in self._jobs:
                self._jobs.pop(key)[0].close()

    def _serve(self, request: Request, descriptor: int) -> Reply:
        match request:
            case RunJob():
                return self._run(request, descriptor)
            case ReadArray() | SaveArray():
                try:
                    self._use_store(request)
                except Error as error:
                    return Reply(refusal=error)
            case LoadJob(key, job, compiled, regions):
                wholes = with_regions(shared_arrays(job.with_role("parameter"), descriptor), regions)
                executable = Executable(
                    job,
                    compiled=compiled,
                    parameters=wholes,
                    on_failure=self._fail,
                    on_output=self._channel.send,
                )
                self._jobs[key] = executable, PROFILED in compiled
            case PlaceArray(key, buffer):
                array = self._arrays[key] = DistributedArray(
                    buffer, world(), ShardBuffer(buffer, world().rank)
                )
                own_part(array).copy_from(LocalPart.whole(*shared_arrays([buffer], descriptor)))
            case GatherArray(key):
                _write(self._arrays[key], *shared_arrays([self._arrays[key].buffer], descriptor))
        return Reply()

    def _use_store(self, request: ReadArray | SaveArray) -> None:
        """It raises an `Error` on all ranks or on none."""
        if isinstance(request, SaveArray):
            self._arrays[request.key].save(request.path)
            return
        array = DistributedArray(request.buffer, world(), ShardBuffer(request.buffer, world().rank))
        on_all_ranks(world(), lambda: fill_from_store(array, request.path))
        self._arrays[request.key] = array

    def _run(self, request: RunJob, descriptor: int) -> Reply:
        executable, is_profiled = self._jobs[request.key]
        buffers = executable.job.with_role("input", "mutable", "result")
        slots = list(zip(buffers, request.arrays, shared_arrays(buffers, descriptor), strict=True))
        args = [x if key is None else self._arrays[key] for each, key, x in slots if each.role != "result"]
        timing = None
        if request.repeats:
            timing = time_calls(executable, args, request.repeats, profiled=is_profiled)
        if is_profiled:
            return Reply(timing=timing)
        written = call_resharding(executable, args)
        if any(each.role == "mutable" and key is None for each, key, _ in slots):
            world().Barrier()  # Every replica has read its mutable arguments before one overwrites them.
        for array, (_, key, whole) in zip(written, (x for x in slots if x[0].role != "input"), strict=True):
            if key is None:
                _write(array, whole)
            else:
                self._arrays.setdefault(key, array)
        results = (
            written[len(executable.job.with_role("mutable")) :] if executable.job.with_role("mask") else []
        )
        return Reply(timing=timing, results=tuple(each.buffer for each in results))


def _write(array: DistributedArray, whole: Array) -> None:
    if world().rank in first_owners(array.buffer.owned):
        LocalPart.whole(whole).copy_from(own_part(array))


if __name__ == "__main__":
    stop_guarding()  # The parent watches these ranks.
    record_crash(Path(sys.argv[1]).parent, world().rank)
    Worker(Client(sys.argv[1], family="AF_UNIX")).serve()
