"""Measure a job: its whole call, and each of its exchanges."""

from collections.abc import Sequence

from meshdsl.runtime.job import Job
from meshdsl.runtime.profiling.timing import Timing
from meshdsl.runtime.run import check_repeats, execute


def profile(job: Job, args: Sequence[object], *, repeats: int = 5, timeout: float | None = None) -> Timing:
    """The best of `repeats` calls, on the ranks that `run` would use. The arguments are left as they are."""
    check_repeats(repeats)
    _, timing = execute(job, args, repeats, timeout, profiled=True)
    assert timing
    return timing
