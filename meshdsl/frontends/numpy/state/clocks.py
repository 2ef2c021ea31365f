"""`time` during a trace. The repeated call sees a much later time, so a program that depends on it shows."""

import time
from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any

from meshdsl.frontends.numpy.recording import active

_SECONDS = 34_567_891
_CLOCKS = ("time", "monotonic", "perf_counter", "process_time", "thread_time")


def _later(clock: Callable[[], float], ticks: int) -> Callable[[], float]:
    return wraps(clock)(lambda: clock() + (ticks if (trace := active()) and trace.is_repeating else 0))


PROXIES: dict[int, Any] = {
    id(clock := getattr(time, name + unit)): _later(clock, _SECONDS * ticks)
    for name in _CLOCKS
    for unit, ticks in (("", 1), ("_ns", 10**9))
}
PROXIES[id(time)] = _module = ModuleType("time")
vars(_module).update({name: PROXIES.get(id(each), each) for name, each in vars(time).items()})
