"""The functions that rewritten code calls. On plain values, and outside a trace, they do what Python does."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from meshdsl.frontends.numpy.arrays import Traced, lift
from meshdsl.frontends.numpy.dispatch import is_traced, origins_of, record
from meshdsl.frontends.numpy.placeholders import percent_format
from meshdsl.frontends.numpy.python import loops
from meshdsl.frontends.numpy.python.branches import Side, branch
from meshdsl.frontends.numpy.python.calls import stand_in, unroll_enclosing_loops
from meshdsl.frontends.numpy.python.copies import is_identical as is_identical
from meshdsl.frontends.numpy.python.histories import last_item
from meshdsl.frontends.numpy.python.iterations import (
    HEADER_CALLS,
    number_table,
    with_plain_iterators,
    without_progress_bar,
)
from meshdsl.frontends.numpy.python.kept_loops import LoopSource
from meshdsl.frontends.numpy.python.numbers import truth as truth
from meshdsl.frontends.numpy.python.variables import Variables, is_numeric
from meshdsl.frontends.numpy.recording import DATA, active, retrace_with
from meshdsl.frontends.numpy.sites import SHORT, sites_in

Test = Callable[[], Any]
_EXTRA_FRAMES = 6000


def callee(function: Any) -> Any:
    return stand_in(function, sys.modules[__name__])


def iteration_of(function: Any) -> Any:
    """For a call in the header of a `for`."""
    if not active():
        return function
    return (
        HEADER_CALLS.get(id(function))
        or without_progress_bar(function)
        or partial(with_plain_iterators, callee(function))
    )


def if_(test: Any, if_true: Side, if_false: Side, dead: Sequence[str] = ()) -> Any:
    if type(test) is not Traced:
        return if_true() if test else if_false()
    return branch("if", truth(test), [if_true, if_false], partial(Variables, if_true, if_false, dead=dead))


def and_(first: Any, second: Side) -> Any:
    return if_(first, second, lambda: first)


def or_(first: Any, second: Side) -> Any:
    return if_(first, lambda: first, second)


def not_(operand: Any) -> Any:
    return truth(operand) ^ True


def for_(
    iterable: Any,
    body: Callable[[Any], None],
    test: Test | None,
    outputs: Sequence[str],
    dead: Sequence[str],
    names: Sequence[str],
) -> None:
    if active():
        loops.for_loop(
            iterable, LoopSource(body, test, (body, test) if test else (body,), outputs, dead), names
        )
        return
    for item in iterable:
        body(item)
        if test and not test():
            break


def while_(body: Callable[[], None], test: Test, outputs: Sequence[str], dead: Sequence[str]) -> None:
    if active():
        loops.while_loop(LoopSource(body, test, (body, test), outputs, dead))
        return
    while test():
        body()


@contextmanager
def handling(*exceptions: str) -> Iterator[None]:
    """Around the body of a `try`. What a program checks as it runs, no handler can catch."""
    if not (trace := active()):
        yield
        return
    unroll_enclosing_loops("has a `try`")
    trace.handlers.append(exceptions)
    try:
        yield
    finally:
        trace.handlers.pop()


@contextmanager
def deeper_stack() -> Iterator[None]:
    """In rewritten code, each loop and branch takes frames of its own."""
    sys.setrecursionlimit((limit := sys.getrecursionlimit()) + _EXTRA_FRAMES)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def with_plain_flags(subject: Any) -> Any:
    """For a `match` with `True` or `False` in a pattern, which Python compares by identity."""
    if type(subject) is tuple:
        return tuple(map(with_plain_flags, subject))
    return bool(subject) if isinstance(subject, bool) else subject


def is_sum(function: Any) -> bool:
    return function is sum


def modulo(left: Any, right: Any) -> Any:
    return percent_format(left, right) if type(left) is str and is_traced(right) else left % right


def subscripted(container: Any) -> Any:
    kind = type(container)
    return _PlainTable(container) if kind in (list, tuple, np.ndarray) and active() else container


class _PlainTable:
    """A plain array or a list of numbers, which a loop's index or data may be a subscript of."""

    def __init__(self, container: Any) -> None:
        self._container = container

    def __getitem__(self, key: Any) -> Any:
        container, origins = self._container, origins_of(key)
        if type(container) is list and type(key) is int and key == -1:
            return last_item(container)
        # A view such as `edges[i]` has the origins of its table, which are none for a constant.
        if not (DATA in origins or sites_in(origins) or (is_traced(key) and not origins)):
            return container[key]
        if DATA not in origins and sites_in(origins) == sites_in(origins, SHORT):
            retrace_with(sites_in(origins))
        if type(container) is np.ndarray:
            return (
                record("indexing", lambda: lift(container)[key]) if is_numeric(container) else container[key]
            )
        look_up = number_table(container) if is_traced(key) and type(key) is Traced and not key.ndim else None
        return look_up(key) if look_up else container[key]
