"""Run a job on whole NumPy arrays: on local ranks, or on those that a launcher started."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np

from meshdsl.errors import Error
from meshdsl.graph.signature import Preconditions
from meshdsl.lowering.compiler import compile_spmd
from meshdsl.lowering.native import PLAIN, Variant
from meshdsl.runtime.arguments import check_arguments, parameter_array
from meshdsl.runtime.executable import Executable, as_returned, bound_code
from meshdsl.runtime.job import Job
from meshdsl.runtime.local.pool import local_ranks
from meshdsl.runtime.local.protocol import Request, check_room, shared_arrays
from meshdsl.runtime.mpi.collective_watchdog import count_collective_call
from meshdsl.runtime.mpi.detect import under_launcher
from meshdsl.runtime.mpi.world import on_all_ranks, time_limit, world
from meshdsl.runtime.profiling import CallTiming, time_calls
from meshdsl.support.element_types import Array
from meshdsl.support.process_group import memory_file
from meshdsl.support.weights import FileRegion, copy_in_chunks

Returned = Array | tuple[Array, ...] | None


def run(job: Job, args: Sequence[object], *, timeout: float | None = None) -> Returned:
    """The program's results. Mutable arguments are updated, but only if the run succeeds.

    `timeout` limits the seconds that the ranks may take, not counting compilation or starting them.
    """
    return _execute(job, args, 0, timeout)[0]


def timed(
    job: Job, args: Sequence[object], repeats: int, *, timeout: float | None = None
) -> tuple[Returned, float]:
    """What `run` returns, and the best wall time of `repeats` more calls on placed arguments."""
    _check_repeats(repeats)
    returned, timing = _execute(job, args, repeats, timeout)
    assert timing
    return returned, timing.seconds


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
) -> tuple[Returned, CallTiming | None]:
    """Time `repeats` calls on copies of the arguments. Then, unless that was a profile, run the job."""
    if timeout is not None and not timeout > 0:
        raise Error(f"The time limit is {timeout} s. Give a positive number of seconds, or None.")
    if under_launcher():
        count_collective_call(world())
        arrays = on_all_ranks(world(), lambda: check_arguments(job, args))
        written, timing = _on_launched_ranks(job, arrays, repeats, timeout, profiled)
    else:
        arrays = check_arguments(job, args)
        written, timing = _on_local_ranks(job, arrays, repeats, timeout, profiled)
    mutable = [array for buffer, array in zip(job.buffers, arrays, strict=False) if buffer.role == "mutable"]
    for array, contents in zip(mutable, written, strict=False):
        array[...] = contents
    return as_returned(written[len(mutable) :]), timing


def _on_launched_ranks(
    job: Job, arrays: list[Array], repeats: int, timeout: float | None, profiled: bool
) -> tuple[list[Array], CallTiming | None]:
    """The final contents of the mutable arguments and the results, and the timing."""
    with Executable(job) as executable:
        bound_code(executable, Variant(profiled=profiled))  # Compile before the time limit starts.
        with time_limit(timeout):
            timing = time_calls(executable, arrays, repeats, profiled=profiled) if repeats else None
            if profiled:
                return [], timing
            placed = executable.place(*arrays)
            written = [each for each in placed if each.buffer.role == "mutable"] + executable.results(placed)
            return [array.gather() for array in written], timing


def _on_local_ranks(
    job: Job, arrays: list[Array], repeats: int, timeout: float | None, profiled: bool
) -> tuple[list[Array], CallTiming | None]:
    parameters = [parameter_array(buffer) for buffer in job.with_role("parameter")]
    regions = {at: found for at, each in enumerate(parameters, len(arrays)) if (found := FileRegion.of(each))}
    # The ranks get native code and checked arrays, so they need neither the IR nor the preconditions.
    buffers = tuple(
        replace(each, data=None, preconditions=Preconditions(each.preconditions.dtype))
        for each in job.buffers
    )
    bare = replace(job, spmd="", script=None, origins=dict, buffers=buffers)
    check_room(job.buffers, regions)
    with memory_file() as file:
        wholes = shared_arrays(job.buffers, file.fileno())
        with local_ranks(job.ranks) as pool:  # New ranks start up while the IR is made and compiled.
            variants = (PLAIN, Variant(profiled=profiled))
            compiled = {each: compile_spmd(job.spmd_ir, job.entry, each, job.script) for each in variants}
            for at, array in enumerate(arrays + parameters):
                if at not in regions:
                    copy_in_chunks(wholes[at], array)
            timing = pool.run(Request(bare, compiled, repeats, regions), file.fileno(), timeout)
    if profiled:
        return [], timing
    pairs = list(zip(job.buffers, wholes, strict=True))
    mutable = [whole for buffer, whole in pairs if buffer.role == "mutable"]
    # A result is copied, or it would keep the whole memory file alive.
    return mutable + [np.array(whole) for buffer, whole in pairs if buffer.role == "result"], timing
