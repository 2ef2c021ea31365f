"""How much of the machine this process may use, by either version of Linux's control groups."""

import math
import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

_GROUPS = Path("/sys/fs/cgroup")


def core_quota() -> float:
    """The cores' worth of time that this container is granted."""
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            granted, period = map(int, " ".join((_GROUPS / name).read_text() for name in files).split())
            return granted / period if granted > 0 else math.inf
    return math.inf


def own_cores() -> set[int]:
    """The cores that this process may run on."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def physical_memory() -> int:
    """The machine's memory in bytes, or this container's limit."""
    limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limit = min(limit, int((_GROUPS / name).read_text()))
    return limit


@cache
def memory_limit() -> int:
    """The physical memory and the swap space."""
    swap = 0
    with suppress(OSError):
        swap = 1024 * sum(map(int, re.findall(r"SwapTotal:\s*(\d+)", Path("/proc/meminfo").read_text())))
    return physical_memory() + swap
