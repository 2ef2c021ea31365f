"""The state of a trace in progress."""

import logging
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NoReturn

import numpy as np

from meshdsl.errors import Error, Location
from meshdsl.frontends.numpy.frames import here
from meshdsl.frontends.numpy.sites import LoopSite, sites_in
from meshdsl.tensor.ir import TensorBuilder, building

Origins = frozenset[Hashable]
"""The provenance of an array: `DATA`, or sources that plain NumPy could also evaluate while tracing."""
DATA = "data"
CLOSURES: Origins = frozenset(["closures"])
"""Among a trace's decisions, it says that closed-over arrays are traced too."""


class Retrace(BaseException):
    """The function needs a concrete value. It gets one if it is traced again with these decisions added."""

    def __init__(self, decisions: Origins) -> None:
        self.decisions = decisions


@dataclass(eq=False, kw_only=True)
class Trace(TensorBuilder):
    decisions: Origins
    """The origins that are evaluated by plain NumPy, as earlier attempts found necessary."""
    free_integers: Origins = frozenset()
    """The integer arguments that are traced only for as long as that costs no speed."""
    shared: dict[Hashable, Any] = field(default_factory=dict)
    """Masks and single integers, by their expressions."""
    constants: dict[Hashable, Any] = field(default_factory=dict)
    """The `ConstantOp` for each plain array, by its address and layout."""
    size_origins: dict[int, Origins] = field(default_factory=dict)
    """Those of the bounds of each slice whose length is dynamic."""
    lifted: list[Any] = field(default_factory=list)
    """The plain arrays whose contents the program has taken."""
    memoized: set[CodeType] = field(default_factory=set)
    """Cached functions. They get plain arrays, since their results outlive the trace."""
    fixed_layouts: frozenset[str] = frozenset()
    """The arguments whose layouts in memory decide what is computed."""
    catches_arithmetic: bool = False
    """The function may handle the errors of arithmetic, which a program doesn't raise."""
    checks_divisions: bool = False
    """A Python float that is divided by zero stops a run, and not only in a loop."""
    placeholders: list[Any] = field(default_factory=list)
    """For the values that have been turned into text, by their numbers."""
    print_options: Mapping[str, Any] = field(default_factory=np.get_printoptions)
    """NumPy's, as they were before the function ran."""
    written_files: set[str] = field(default_factory=set)
    is_repeating: bool = False
    """The function is being called again, to compare what it records."""
    fatal_error: BaseException | None = None
    """The first refusal or `Retrace` that was raised into the user's code."""
    is_users: Callable[[dict[str, Any]], bool] = lambda _: False
    """Whether the functions with these globals are the user's, whose source is rewritten."""
    handlers: list[Sequence[str]] = field(default_factory=list)
    """For each `try` of the user's that is running, the names of the exceptions that it catches."""
    final_checks: list[Callable[[], None]] = field(default_factory=list)
    """They run when the function has returned."""

    # These are about the user's call that is being recorded.
    call: str = ""
    origins: Origins = frozenset()
    laid_out_by: frozenset[str] = frozenset()
    """The arguments whose layouts those of its operands may follow."""

    @property
    def loop_origins(self) -> Origins:
        """The Python loops whose bodies are being traced."""
        return sites_in(frozenset().union(*(getattr(each, "loop_origins", ()) for each in self.blocks)))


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
def recording_call(name: str, location: Location | None = None) -> Iterator[bool]:
    """Sets the location and label for a NumPy call. Yields whether it is the outermost, the user's own."""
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
        raise uncatchable(Error(f"{name} fails: {reason}. Check its operands.", trace.location)) from error
    except Exception as error:
        uncatchable(error)
        raise
    finally:
        trace.call = trace.label = ""


def uncatchable(error: BaseException) -> BaseException:
    """Marks an exception that plain NumPy wouldn't raise. It ends the trace even if the user catches it."""
    # A message that logging fails to format changes no result.
    is_logged = (where := here()) and where.file == logging.__file__
    if (trace := active()) and trace.fatal_error is None and not is_logged:
        trace.fatal_error = error
    return error


@contextmanager
def reraising_uncatchable() -> Iterator[None]:
    """Re-raises an `uncatchable` exception that the user's code has caught."""
    trace = current()
    try:
        yield
    except Exception:
        if trace.fatal_error is None:
            raise
    if trace.fatal_error is not None:
        raise trace.fatal_error


def retrace_with(decisions: Origins, reason: str = "") -> None:
    """Starts over, unless these decisions have been tried, or would leave data to plain NumPy.

    The reason is for the loops among them, which will be unrolled.
    """
    if DATA in decisions or not (new := decisions - current().decisions):
        return
    line = where.line if (where := here()) else 0
    for each in new:
        if isinstance(each, LoopSite):
            each.reason = reason or f"line {line} needs the value of a number that changes with the iteration"
    raise uncatchable(Retrace(decisions))


def refuse(message: str, origins: Origins = frozenset()) -> NoReturn:
    """Raises an error at the user's line, unless a retrace can leave these origins to plain NumPy."""
    retrace_with(origins)
    trace = current()
    raise uncatchable(Error(message, trace.location if trace.call else here()))
