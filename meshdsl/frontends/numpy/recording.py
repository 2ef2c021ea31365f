"""The state of a trace in progress."""

import logging
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NoReturn

import numpy as np

from meshdsl.errors import Error, Location
from meshdsl.frontends.numpy.frames import here
from meshdsl.tensor.ir import TensorBuilder, building

Origins = frozenset[Hashable]
"""What an array's contents follow from: `DATA`, or things that could also be computed while tracing."""
DATA = "data"
CLOSURES: Origins = frozenset(["closures"])
"""Among a trace's decisions, it says that closed-over arrays are traced too."""


class Retrace(BaseException):
    """The function needs contents that can be had by tracing it again, with these decisions added."""

    def __init__(self, decisions: Origins) -> None:
        self.decisions = decisions


@dataclass(eq=False, kw_only=True)
class Trace(TensorBuilder):
    decisions: Origins
    """The origins that stay plain NumPy."""
    masks: dict[Hashable, Any] = field(default_factory=dict)
    constants: dict[Hashable, Any] = field(default_factory=dict)
    lifted: list[Any] = field(default_factory=list)
    """The plain arrays whose contents the program has taken."""
    memoized: set[CodeType] = field(default_factory=set)
    """The functions that make plain arrays, since they keep them."""
    fixed_layouts: frozenset[str] = frozenset()
    """The arguments whose layouts in memory decide what is computed."""
    catches_arithmetic: bool = False
    """The function may handle the errors of arithmetic, which a program doesn't raise."""
    is_repeating: bool = False
    """The function is being called again, to compare what it records."""
    interruption: BaseException | None = None
    """The first refusal or `Retrace` that was raised into the user's code."""

    # These are about the user's call that is being recorded.
    call: str = ""
    origins: Origins = frozenset()
    laid_out_by: frozenset[str] = frozenset()
    """The arguments whose layouts those of its operands may follow."""


_ACTIVE: ContextVar[Trace | None] = ContextVar("trace", default=None)


def active() -> Trace | None:
    return _ACTIVE.get()


def current() -> Trace:
    if (trace := active()) is None:
        raise Error("this array belongs to a trace that has ended. Return it from the function.", here())
    return trace


@contextmanager
def recording(trace: Trace) -> Iterator[None]:
    token = _ACTIVE.set(trace)
    try:
        with building(trace):
            yield
    finally:
        _ACTIVE.reset(token)


@contextmanager
def calling(name: str, location: Location | None = None) -> Iterator[bool]:
    """Records a call. Gives whether it is the user's own, and not a part of another."""
    trace = current()
    if trace.call:
        yield False
        return
    trace.call, trace.location, trace.origins = name, location or here(), frozenset()
    trace.label, trace.laid_out_by = name.rpartition(".")[2], frozenset()
    try:
        if trace.catches_arithmetic and location is None and "raise" in np.geterr().values():
            refuse("a program raises no FloatingPointError to catch. Test the result, as with np.isfinite.")
        yield True
    except (ValueError, TypeError, IndexError, OverflowError) as error:
        reason = str(error).strip().rstrip(".")
        raise noted(Error(f"{name} fails: {reason}. Check its operands.", trace.location)) from error
    except Exception as error:
        noted(error)
        raise
    finally:
        trace.call = trace.label = ""


def noted(error: BaseException) -> BaseException:
    """An exception that NumPy wouldn't raise, so that the function must not handle it."""
    # A message that logging fails to format changes no result.
    is_logged = (where := here()) and where.file == logging.__file__
    if (trace := active()) and trace.interruption is None and not is_logged:
        trace.interruption = error
    return error


@contextmanager
def unswallowed() -> Iterator[None]:
    """Raises what the user's code has caught, and whatever its handlers did is void."""
    trace = current()
    try:
        yield
    except Exception:
        if trace.interruption is None:
            raise
    if trace.interruption is not None:
        raise trace.interruption


def retrace_with(decisions: Origins) -> None:
    """Starts over, unless these decisions have been tried, or would leave data to plain NumPy."""
    if DATA not in decisions and decisions - current().decisions:
        raise noted(Retrace(decisions))


def refuse(message: str, origins: Origins = frozenset()) -> NoReturn:
    """Gives up, unless NumPy itself can do what is asked of these origins."""
    retrace_with(origins)
    trace = current()
    raise noted(Error(message, trace.location if trace.call else here()))
