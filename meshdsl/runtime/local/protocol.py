"""The protocol between a Python process and its local ranks. It imports little, so that they start early."""

from __future__ import annotations

import os
import socket
from collections.abc import Mapping
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from meshdsl.errors import Error
    from meshdsl.lowering.native import NativeCode, Variant
    from meshdsl.runtime.job import Job, JobBuffer
    from meshdsl.runtime.profiling import CallTiming
    from meshdsl.support.weights import FileRegion


class LoadJob(NamedTuple):
    """Keep a job under a key. It comes without its IR, and its parameters are in the memory file."""

    key: int
    job: Job
    compiled: Mapping[Variant, NativeCode]
    regions: Mapping[int, FileRegion]
    """The parameters that are in files of their own, by their positions."""


class RunJob(NamedTuple):
    key: int
    arrays: tuple[int | None, ...]
    """For each argument and result: its key if it stays on the ranks. Otherwise it is in the memory file."""
    repeats: int


class PlaceArray(NamedTuple):
    """Keep the array that is in the memory file."""

    key: int
    buffer: JobBuffer


class GatherArray(NamedTuple):
    """Write an array into the memory file."""

    key: int


class ReadArray(NamedTuple):
    """Keep an array of a store, of which each rank reads its box."""

    key: int
    buffer: JobBuffer
    path: str


class SaveArray(NamedTuple):
    """Write an array into a store."""

    key: int
    path: str


class ReleaseKeys(NamedTuple):
    """Free these jobs and arrays. It has no memory file, and gets no reply."""

    keys: tuple[int, ...]


Request = LoadJob | RunJob | PlaceArray | GatherArray | ReadArray | SaveArray


class Reply(NamedTuple):
    failure: str | None = None
    timing: CallTiming | None = None
    refusal: Error | None = None
    """All ranks gave up the request. Unlike a failure, it leaves them and their arrays alive."""
    results: tuple[JobBuffer, ...] = ()
    """Their shapes and boxes, if data decides some."""


def send_request(channel: Connection, request: Request, descriptor: int) -> None:
    channel.send(request)
    with socket.socket(fileno=os.dup(channel.fileno())) as raw:
        socket.send_fds(raw, [b"\0"], [descriptor])


def receive_request(channel: Connection) -> tuple[Request, int] | ReleaseKeys | None:
    """The next request and its memory file, or `None` when it is time to stop."""
    request: Request | ReleaseKeys | None = channel.recv()
    if not isinstance(request, Request):
        return request
    with socket.socket(fileno=os.dup(channel.fileno())) as raw:
        _, descriptors, _, _ = socket.recv_fds(raw, 1, 1)
    if not descriptors:
        raise EOFError
    return request, descriptors[0]
