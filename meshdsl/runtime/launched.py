"""Run a job on the ranks that a launcher started. All of them call these functions together."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from meshdsl.errors import Error
from meshdsl.runtime.arguments import Argument, check_arguments
from meshdsl.runtime.array import DistributedArray, fill_from_store, own_part
from meshdsl.runtime.executable import Executable, check_size, has_old_libraries
from meshdsl.runtime.job import Job, JobBuffer
from meshdsl.runtime.local_parts import LocalPart
from meshdsl.runtime.mpi.collective_watchdog import count_collective_call
from meshdsl.runtime.mpi.plan_check import box_checksum, whole_checksum
from meshdsl.runtime.mpi.world import on_all_ranks, time_limit, world
from meshdsl.runtime.profiling import CallTiming, time_calls
from meshdsl.runtime.resharding import call_resharding
from meshdsl.runtime.storage import ShardBuffer
from meshdsl.support.element_types import Array

MOST_OPEN = 16
"""Closing an executable is collective, so it can't be left to the garbage collector."""


_open: dict[int, Executable] = {}
"""By serial number, the least recently used first. All ranks have the same numbers in the same order."""
_serial_numbers = itertools.count()


def on_launched_ranks(
    job: Job, args: Sequence[object], repeats: int, timeout: float | None, profiled: bool
) -> tuple[list[Argument], list[Argument], CallTiming | None]:
    """The checked arguments, the final contents of the mutable ones and the results, and the timing."""
    count_collective_call(world())
    arrays = on_all_ranks(world(), lambda: check_arguments(job, args))
    with time_limit(timeout), _executable(job, arrays) as executable:
        timing = time_calls(executable, arrays, repeats, profiled=profiled) if repeats else None
        if profiled:
            return arrays, [], timing
        is_whole = [isinstance(each, np.ndarray) for each in arrays]
        gathers = [
            whole for each, whole in zip(job.buffers, is_whole, strict=False) if each.role == "mutable"
        ]
        gathers += [all(is_whole) or not each.shape for each in job.with_role("result")]
        written = zip(call_resharding(executable, arrays), gathers, strict=True)
        return arrays, [array.gather() if gather else array for array, gather in written], timing


def place_on_launched_ranks(buffer: JobBuffer, whole: Array) -> DistributedArray:
    check_size(len(buffer.owned), comm := world())
    array = DistributedArray(buffer, comm, ShardBuffer(buffer, comm.rank))
    array.checksum = None if buffer.is_overwritten else whole_checksum(whole)
    own_part(array).copy_from(LocalPart.whole(whole))
    return array


def read_on_launched_ranks(buffer: JobBuffer, source: object) -> DistributedArray:
    check_size(len(buffer.owned), comm := world())
    array = DistributedArray(buffer, comm, ShardBuffer(buffer, comm.rank))
    fill_from_store(array, source)
    array.checksum = None if buffer.is_overwritten else box_checksum(buffer, comm.rank, array.local)
    return array


@contextmanager
def _executable(job: Job, arrays: Sequence[Argument]) -> Iterator[Executable]:
    """One whose parameters can't change stays open. It serves again if all ranks come with its job."""
    number = next((at for at in reversed(_open) if _open[at].job is job), None)
    if number is not None and has_old_libraries(_open[number]):
        number = None
    numbers, kinds = zip(
        *world().allgather((number, [isinstance(x, np.ndarray) for x in arrays])), strict=True
    )
    if any(len(each) == len(kinds[0]) and each != kinds[0] for each in kinds):
        raise Error("The ranks were given different kinds of arguments. Distribute the same ones on all.")
    if not job.has_fixed_parameters:
        with Executable(job) as executable:
            yield executable
        return
    if number is None or len(set(numbers)) > 1:
        _open[number := next(_serial_numbers)] = Executable(job)
    _open[number] = _open.pop(number)
    if len(_open) > MOST_OPEN:
        _open.pop(next(iter(_open))).close()
    yield _open[number]
