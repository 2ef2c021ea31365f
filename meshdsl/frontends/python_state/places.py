"""Read and write Python's mutable state in one way, be it a variable, a container or a random generator."""

import array
import inspect
import itertools
import pickle
import random
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from operator import length_hint
from types import GeneratorType
from typing import Any, NamedTuple

import numpy as np

UNBOUND: Any = object()
"""The value of a variable or an entry that doesn't exist."""
ITSELF = ""
"""The key of a place that holds one value."""
Contents = dict[Any, Any]


class Place(NamedTuple):
    """Something that holds values by key, such as a list or an object's attributes."""

    path: str
    read: Callable[[], Contents]
    write: Callable[[Contents], object] = lambda _: None
    """Some state, such as an iterator's, can't be put back."""
    is_whole: bool = False
    """Its changes are reported as one, from the list of its old values to that of its new ones."""
    matters: Callable[[Any], bool] = lambda _: True
    """Whether a new value counts as a change."""


class Binding(NamedTuple):
    """A variable, an attribute or an entry."""

    name: str
    get: Callable[[], Any]
    set: Callable[[Any], object] = lambda _: None

    @property
    def place(self) -> Place:
        return Place(self.name, lambda: {ITSELF: self.get()}, lambda old: self.set(old.get(ITSELF, UNBOUND)))


def member_name(path: str, key: Any) -> str:
    return f"{path}.{key}".removeprefix("self.")


def entry(name: str, home: Any, key: Any) -> Binding:
    """Of a dictionary or a list."""

    def get() -> Any:
        if isinstance(home, dict):
            return home.get(key, UNBOUND)
        return home[key] if key < len(home) else UNBOUND

    return Binding(name, get, lambda new: home.pop(key) if new is UNBOUND else home.__setitem__(key, new))


def slot(name: str, home: Any, attribute: str) -> Binding:
    """An attribute that is in no `__dict__`, such as the contents of a closure's cell."""

    def get() -> Any:
        with suppress(ValueError, AttributeError):
            return getattr(home, attribute)
        return UNBOUND

    def set(new: Any) -> None:
        object.__delattr__(home, attribute) if new is UNBOUND else object.__setattr__(home, attribute, new)

    return Binding(name, get, set)


def table(path: str, entries: dict[Any, Any]) -> Place:
    def write(old: Contents) -> None:
        entries.clear()
        for key, value in old.items():
            entries[key] = value

    return Place(path, lambda: dict(entries), write)


def contents_of(path: str, thing: Any) -> Place | None:
    """The state of a container, an array, a generator or an iterator, which no attribute shows."""
    kind = type(thing)  # A traced array passes `isinstance` for a real one.
    if issubclass(kind, dict):
        return table(path, thing)
    if issubclass(kind, list | deque | bytearray):
        return Place(path, lambda: dict(enumerate(thing)), partial(_refill, thing, thing.extend))
    if kind is array.array:
        return Binding(path, thing.tobytes).place
    if issubclass(kind, set):
        return Place(path, lambda: {each: each for each in thing}, partial(_refill, thing, thing.update))
    if kind is np.ndarray:
        return _array(path, thing)
    if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
        return _pickled(path, thing.getstate, thing.setstate)
    if issubclass(kind, np.random.RandomState):
        return _pickled(path, partial(thing.get_state, legacy=False), thing.set_state)
    if issubclass(kind, np.random.Generator):
        bits = thing.bit_generator
        return _pickled(path, lambda: bits.state, partial(setattr, bits, "state"))
    if kind is GeneratorType:
        return Place(path, lambda: dict(inspect.getgeneratorlocals(thing)))
    if issubclass(kind, Iterator) and kind.__module__ in ("builtins", "itertools"):
        return Binding(path, partial(repr if kind is itertools.count else length_hint, thing)).place
    return None


def global_generators() -> dict[str, Any]:
    """Those behind `np.random.random()` and `random.random()`."""
    draws: dict[str, Any] = {"np.random": np.random.random, "random": random.random}
    return {name: draw.__self__ for name, draw in draws.items()}


def _refill(container: Any, add_all: Callable[[Any], object], old: Contents) -> None:
    container.clear()
    add_all(old.values())


def _array(path: str, array: Any) -> Place | None:
    def put_objects(old: Contents) -> None:
        array.flat = np.fromiter(old.values(), object)

    def put_bytes(old: bytes) -> None:
        np.copyto(array, np.frombuffer(old, array.dtype).reshape(array.shape))

    if array.dtype == object:
        return Place(path, lambda: dict(enumerate(array.flat)), put_objects)
    is_plain = array.flags.writeable and not array.dtype.hasobject
    return Binding(path, array.tobytes, put_bytes).place if is_plain else None


def _pickled(path: str, get: Callable[[], Any], set: Callable[[Any], object]) -> Place:
    return Binding(path, lambda: pickle.dumps(get()), lambda old: set(pickle.loads(old))).place
