"""Run a job on whole or distributed arrays: on local ranks, or on those that a launcher started."""

from collections.abc import Sequence
from numbers import Integral
from os import PathLike
from typing import Any

import numpy as np

from meshdsl.errors import Error, caller
from meshdsl.runtime.arguments import (
    Argument,
    argument_buffers,
    as_whole,
    check_arguments,
    check_stored,
    flat_arguments,
)
from meshdsl.runtime.array_base import ArrayOnRanks
from meshdsl.runtime.executable import as_returned
from meshdsl.runtime.job import Job, JobBuffer
from meshdsl.runtime.launched import on_launched_ranks, place_on_launched_ranks, read_on_launched_ranks
from meshdsl.runtime.local.resident import ResidentArray, place_resident, read_resident
from meshdsl.runtime.local.running import on_local_ranks
from meshdsl.runtime.mpi.detect import under_launcher
from meshdsl.runtime.npy import mapped
from meshdsl.runtime.profiling import CallTiming
from meshdsl.runtime.stores.formats import is_stored, reading, store_path
from meshdsl.support.deadline import check_time_limit, deadline_in
from meshdsl.support.progress import activity

Returned = Any
"""Nothing, an array or a tuple of arrays. They are distributed if an argument is."""


def run(job: Job, args: Sequence[object], *, timeout: float | None = None) -> Returned:
    """The program's results. Mutable arguments are updated, but only if the run succeeds.

    `timeout` limits the seconds for all of it, with compiling and starting the ranks.
    """
    return as_returned(results_of(job, args, timeout=timeout))


def results_of(job: Job, args: Sequence[object], *, timeout: float | None = None) -> list[Argument]:
    """Like `run`, but the results are always a list."""
    return _execute(job, args, 0, timeout)[0]


def place(job: Job, args: Sequence[object]) -> tuple[object, ...]:
    """The arguments, with copies on the ranks for the whole arrays among them. Scalars stay as they are."""
    args = flat_arguments(job, args)
    return tuple(map(_placed, argument_buffers(job, len(args)), args))


def _placed(buffer: JobBuffer, value: object) -> object:
    if isinstance(value, ArrayOnRanks):
        return value
    if buffer.shape and under_launcher() and is_stored(value):
        return read_on_launched_ranks(buffer, value)
    if path := store_path(value):
        with reading(value) as stored:
            check_stored(buffer, stored)
            if not buffer.shape:
                return stored.whole()
        return read_resident(buffer, str(path))
    if isinstance(value, str | PathLike):
        value = mapped(value, buffer)
    placing = place_on_launched_ranks if under_launcher() else place_resident
    return placing(buffer, as_whole(buffer, value)) if buffer.shape else value


def timed(
    job: Job, args: Sequence[object], repeats: int, *, timeout: float | None = None
) -> tuple[Returned, float]:
    """What `run` returns, and the best wall time of `repeats` more calls on placed arguments."""
    _check_repeats(repeats)
    results, timing = _execute(job, args, repeats, timeout)
    assert timing
    return as_returned(results), timing.seconds


def profile(
    job: Job, args: Sequence[object], *, repeats: int = 5, timeout: float | None = None
) -> CallTiming:
    """The best of `repeats` calls, with each exchange timed. The arguments are left as they are."""
    _check_repeats(repeats)
    _, timing = _execute(job, args, repeats, timeout, profiled=True)
    assert timing
    return timing


def _check_repeats(repeats: int) -> None:
    if not isinstance(repeats, Integral) or repeats < 1:
        raise Error(f"A run can't be timed {repeats} times. Ask for at least 1.")


def _execute(
    job: Job, args: Sequence[object], repeats: int, timeout: float | None, *, profiled: bool = False
) -> tuple[list[Argument], CallTiming | None]:
    """Time `repeats` calls on copies of the arguments. Then, unless that was a profile, run the job."""
    check_time_limit(timeout)
    if (repeats or profiled) and any(isinstance(each, ArrayOnRanks) for each in args):
        raise Error("Timing repeats a run on the same arguments. Pass each one's gather().", caller())
    if under_launcher():
        with activity("running"):
            arrays, written, timing = on_launched_ranks(job, args, repeats, timeout, profiled)
    else:
        arrays = check_arguments(job, args)
        if any(isinstance(each, ArrayOnRanks) and not isinstance(each, ResidentArray) for each in arrays):
            raise Error("This is an executable's array, and not on local ranks. Pass its gather().", caller())
        with deadline_in(timeout):
            written, timing = on_local_ranks(job, arrays, repeats, profiled)
    mutable = [array for buffer, array in zip(job.buffers, arrays, strict=False) if buffer.role == "mutable"]
    for array, contents in zip(mutable, written, strict=False):
        if isinstance(array, np.ndarray):
            array[...] = contents
    return written[len(mutable) :], timing
