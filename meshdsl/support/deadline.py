"""A user's time limit. Long work checks it as it goes, and no wait for a child or a rank outlasts it."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from meshdsl.errors import Error


class _Deadline(NamedTuple):
    end: float
    seconds: float


_DEADLINE = ContextVar("deadline", default=_Deadline(math.inf, math.inf))  # noqa: B039


@contextmanager
def deadline_in(seconds: float | None) -> Iterator[None]:
    """`None` sets no limit. An enclosing limit that ends earlier stays."""
    check_time_limit(seconds)
    own = _DEADLINE.get() if seconds is None else _Deadline(time.monotonic() + seconds, seconds)
    token = _DEADLINE.set(min(_DEADLINE.get(), own))
    try:
        yield
    finally:
        _DEADLINE.reset(token)


def check_time_limit(seconds: float | None) -> None:
    if seconds is not None and not seconds > 0:
        raise Error(f"The time limit is {seconds} s. Give a positive number of seconds, or None.")


def seconds_left(most: float = math.inf) -> float:
    return max(0.0, min(most, _DEADLINE.get().end - time.monotonic()))


def overrun(state: str) -> Error:
    return Error(f"The run did not finish within {_DEADLINE.get().seconds:g} s. {state}")
