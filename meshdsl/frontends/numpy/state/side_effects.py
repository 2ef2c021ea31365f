"""What a function changes in Python alone, which a program can't do."""

import io
import itertools
import operator
import pickle
import random
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import FunctionType, GeneratorType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from meshdsl.frontends.numpy.dispatch import Recorded, recorded_in
from meshdsl.frontends.numpy.state.closure_scan import UNBOUND, Reach, entry, member_name


class Change(NamedTuple):
    name: str
    old: Any
    new: Any
    undo: Callable[[], Any]

    @property
    def is_real(self) -> bool:
        """It is more than a new object with the old value."""
        old, new = _Pickled(self.old), _Pickled(self.new)
        return self.old is UNBOUND or old.data is None or old.data != new.data

    @property
    def traced(self) -> list[Recorded]:
        """Those that the new value holds, and the old one didn't."""
        old = _Pickled(self.old).traced
        return [each for key, each in _Pickled(self.new).traced.items() if key not in old]


_Watch = Callable[[], Iterator[Change]]
"""Gives the changes to one thing since it was made."""


class Snapshot:
    def __init__(self, reach: Reach) -> None:
        self._bindings = [(each, each.get()) for each in reach.variables]
        self._watches = [watch for name, thing in reach.things if (watch := _watch(name, thing))]
        self._watches += [_table(name, table) for name, table in reach.own_attributes]
        self._watches += [
            _state("np.random", np.random.get_state, np.random.set_state),
            _state("random", random.getstate, random.setstate),
        ]
        self._foreign = [_table(name, table) for name, table in reach.foreign_attributes]

    def changes(self) -> Iterator[Change]:
        for each, held in self._bindings:
            if each.get() is not held:
                yield Change(each.name, held, each.get(), partial(each.set, held))
        for watch in self._watches:
            yield from watch()
        # A library may keep its own books, but no traced array.
        yield from (
            each for watch in self._foreign for each in watch() if any(map(id, recorded_in(each.new)))
        )

    def restore(self) -> None:
        for change in self.changes():
            change.undo()

    def drop_traced(self) -> None:
        """Traced arrays are of no use after the trace, and would break the function on plain ones."""
        for change in self.changes():
            if change.traced:
                change.undo()


class _Pickled(pickle.Pickler):
    """Any value in a form that can be compared, with the traced arrays in it."""

    def __init__(self, thing: Any) -> None:
        super().__init__(stream := io.BytesIO())
        self.traced: dict[int, Recorded] = {}
        self.data: bytes | None = None
        with suppress(Exception):  # An object that can't be pickled may raise anything.
            self.dump([*recorded_in(thing), thing])
            self.data = stream.getvalue()

    def persistent_id(self, thing: Any) -> int | None:
        kind = type(thing)
        if issubclass(kind, Recorded):
            self.traced[id(thing)] = thing
        return id(thing) if issubclass(kind, Recorded | type | FunctionType | ModuleType) else None


def _table(name: str, table: dict[Any, Any]) -> _Watch:
    old = dict(table)

    def changes() -> Iterator[Change]:
        if any(key not in table for key in old):
            yield Change(name, old, dict(table), partial(_refill, table, old))
        for key, new in list(table.items()):
            if new is not (held := old.get(key, UNBOUND)):
                yield Change(member_name(name, key), held, new, partial(entry("", table, key).set, held))

    return changes


def _state(
    name: str,
    get: Callable[[], Any],
    put: Callable[[Any], Any],
    same: Callable[[Any, Any], bool] = lambda a, b: pickle.dumps(a) == pickle.dumps(b),
) -> _Watch:
    old = get()

    def changes() -> Iterator[Change]:
        if not same(old, new := get()):
            yield Change(name, old, new, partial(put, old))

    return changes


def _same_members(old: list[Any], new: list[Any]) -> bool:
    return len(old) == len(new) and all(map(operator.is_, old, new))


def _watch(name: str, thing: Any) -> _Watch | None:
    kind = type(thing)
    if kind is np.ndarray and thing.dtype == object:

        def refill(members: list[Any]) -> None:
            thing.flat = np.fromiter(members, object)

        return _state(name, lambda: list(thing.flat), refill, _same_members)
    if kind is np.ndarray and thing.flags.writeable and not thing.dtype.hasobject:

        def put(data: bytes) -> None:
            np.copyto(thing, np.frombuffer(data, thing.dtype).reshape(thing.shape))

        return _state(name, thing.tobytes, put, operator.eq)
    if issubclass(kind, dict):
        return _table(name, thing)
    if issubclass(kind, list | deque | set | bytearray):
        return _state(name, lambda: list(thing), partial(_refill, thing), _same_members)
    if issubclass(kind, np.random.Generator):
        bits = thing.bit_generator
        return _state(name, lambda: bits.state, partial(setattr, bits, "state"))
    if kind is np.random.RandomState:
        return _state(name, lambda: thing.get_state(legacy=False), thing.set_state)
    if kind is random.Random:
        return _state(name, thing.getstate, thing.setstate)
    # An iterator can't be wound back.
    if kind is GeneratorType:

        def variables() -> list[Any]:
            return list(thing.gi_frame.f_locals.values()) if thing.gi_frame else []

        return _state(name, variables, lambda _: None, _same_members)
    if kind is itertools.count:
        return _state(name, thing.__repr__, lambda _: None)
    if kind is itertools.cycle:  # It hides its position, so it counts as advanced at every look.
        return _state(name, itertools.count().__next__, lambda _: None)
    if issubclass(kind, Iterator):
        return _state(name, lambda: operator.length_hint(thing), lambda _: None)
    return None


def _refill(container: Any, members: Any) -> None:
    container.clear()
    container.update(members) if isinstance(container, dict | set) else container.extend(members)
