"""Record the Python state that a call can reach, find what has changed in it, and put it back."""

import inspect
import pickle
import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from operator import length_hint
from types import (
    CellType,
    FunctionType,
    GeneratorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import numpy as np
import torch

from meshdsl.frontends.numpy.frames import is_library
from meshdsl.frontends.python_code import codes_in

MISSING: Any = object()
_ATOMS = (bool, int, float, complex, str, bytes, type(None), np.generic, torch.dtype, torch.device)
_ITSELF = ""
"""The key of a place that holds one value."""
_UNNAMED = (_ITSELF, "_modules", "_buffers", "_parameters")

Contents = dict[Any, Any]


class Place(NamedTuple):
    """Something that holds values by key, such as a list or an object's attributes."""

    path: str
    read: Callable[[], Contents]
    write: Callable[[Contents], object]

    def path_of(self, key: object) -> str:
        return ".".join(each for each in (self.path, str(key)) if each not in _UNNAMED)


class Change(NamedTuple):
    path: str
    old: Any
    new: Any


class Snapshot:
    def __init__(self, roots: Iterable[tuple[str, object]], beside: "Snapshot | None" = None) -> None:
        """It leaves out what the snapshot `beside` has."""
        self.leaves: list[tuple[str, Any]] = []
        """The tensors, numbers and strings, by path."""
        self._seen: dict[int, object] = dict(beside._seen) if beside else {}
        self._places: list[tuple[Place, Contents]] = []
        pending = list(roots)[::-1]
        while pending:
            path, thing = pending.pop()
            if isinstance(thing, (*_ATOMS, torch.Tensor)):
                self.leaves.append((path, thing))
            elif id(thing) not in self._seen:
                self._seen[id(thing)] = thing
                found = [(place, place.read()) for place in _places(path, thing)]
                self._places += found
                pending += [(x.path_of(key), held) for x, all in found for key, held in all.items()][::-1]

    @property
    def tensors(self) -> list[tuple[str, torch.Tensor]]:
        return [(path, leaf) for path, leaf in self.leaves if isinstance(leaf, torch.Tensor)]

    def changes(self) -> list[Change]:
        return [change for place, old in self._places for change in _changes(place, old)]

    def restore(self) -> None:
        for place, old in self._places:
            if any(_changes(place, old)):
                place.write(old)


def is_same(old: object, new: object) -> bool:
    return old is new or (isinstance(old, _ATOMS) and type(old) is type(new) and bool(old == new))


def _changes(place: Place, old: Contents) -> Iterator[Change]:
    new = place.read()
    for key in old | new:
        if not is_same(before := old.get(key, MISSING), after := new.get(key, MISSING)):
            yield Change(place.path_of(key), before, after)


def _places(path: str, thing: Any) -> Iterator[Place]:
    if isinstance(thing, dict):
        yield Place(path, lambda: dict(thing), partial(_refill, thing))
    elif isinstance(thing, list | deque):
        yield Place(path, lambda: dict(enumerate(thing)), lambda old: _relist(thing, old.values()))
    elif isinstance(thing, set):
        yield Place(path, lambda: {each: each for each in thing}, partial(_refill, thing))
    elif isinstance(thing, tuple):
        yield _fixed(path, dict(enumerate(thing)))
    elif isinstance(thing, CellType):
        yield _attributes(path, thing, lambda: {"cell_contents": _ITSELF})
    elif isinstance(thing, FunctionType):
        yield from _function(path, thing)
    elif isinstance(thing, MethodType):
        yield from (_fixed(path, {_ITSELF: each}) for each in (thing.__self__, thing.__func__))
    elif isinstance(thing, partial):
        yield from (_fixed(path, {_ITSELF: each}) for each in (thing.func, thing.args, thing.keywords))
    elif isinstance(thing, staticmethod | classmethod | property):
        yield _fixed(path, {_ITSELF: thing.fget if isinstance(thing, property) else thing.__func__})
    elif isinstance(thing, ModuleType):
        if _is_users(thing):
            yield _attributes(path, thing, lambda: {x: x for x in vars(thing) if not x.startswith("__")})
    elif isinstance(thing, type):
        if _is_users(sys.modules.get(thing.__module__)):
            yield _attributes(thing.__name__, thing, lambda: {x: x for x in vars(thing) if x[:2] != "__"})
            yield _fixed(
                thing.__name__, {**dict(enumerate(thing.__bases__)), "": vars(thing).get("__call__")}
            )
        return
    else:
        yield from _opaque(path, thing)
    package = str(type(thing).__module__).partition(".")[0]
    if isinstance(thing, SimpleNamespace) or package not in (*sys.stdlib_module_names, "numpy", "meshdsl"):
        yield from () if isinstance(thing, ModuleType) else _instance(path, thing)


def _opaque(path: str, thing: Any) -> Iterator[Place]:
    """State that no attribute shows."""
    if isinstance(thing, np.ndarray) and thing.flags.writeable and not thing.dtype.hasobject:
        yield _encoded(path, thing.tobytes, lambda old: np.copyto(thing, _array_like(thing, old)))
    elif isinstance(thing, random.Random) and not isinstance(thing, random.SystemRandom):
        yield _pickled(path, thing.getstate, thing.setstate)
    elif isinstance(thing, np.random.RandomState):
        yield _pickled(path, thing.get_state, thing.set_state)
    elif isinstance(thing, np.random.Generator):
        yield _pickled(
            path, lambda: thing.bit_generator.state, partial(setattr, thing.bit_generator, "state")
        )
    elif isinstance(thing, GeneratorType):
        yield Place(path, lambda: dict(inspect.getgeneratorlocals(thing)), lambda _: None)
    elif isinstance(thing, Iterator) and type(thing).__module__ in ("builtins", "itertools"):
        # Like a generator, it can't be turned back.
        yield Place(path, lambda: {_ITSELF: f"{thing!r} {length_hint(thing)}"}, lambda _: None)
    elif hasattr(type(thing), "cache_clear"):
        # Its entries can't be reached, and a new one may be a tensor of the export's.
        yield Place(path, lambda: {"entries": thing.cache_info().currsize}, lambda _: thing.cache_clear())
        yield _fixed(path, {_ITSELF: thing.__wrapped__})


def _instance(path: str, thing: Any) -> Iterator[Place]:
    if hasattr(thing, "__dict__"):
        yield Place(path, lambda: dict(vars(thing)), partial(_refill, vars(thing)))
    members = (
        pair for kind in type(thing).__mro__ if "__slots__" in vars(kind) for pair in vars(kind).items()
    )
    slots = {name: name for name, member in members if isinstance(member, MemberDescriptorType)}
    yield _attributes(path, thing, lambda: slots)
    yield _fixed(path, {_ITSELF: type(thing)})


def _function(path: str, function: FunctionType) -> Iterator[Place]:
    code, scope = function.__code__, function.__globals__
    if is_library(code.co_filename):
        yield _fixed(path, {_ITSELF: vars(function).get("__wrapped__")})
        return
    names = [name for each in codes_in(code) for name in each.co_names]

    def write(old: Contents) -> None:
        for name in set(names) - old.keys():
            scope.pop(name, None)
        scope.update(old)

    yield Place("", lambda: {name: scope[name] for name in names if name in scope}, write)
    yield _fixed("", dict(zip(code.co_freevars, function.__closure__ or (), strict=True)))
    parameters = reversed(code.co_varnames[: code.co_argcount])
    defaults = dict(zip(parameters, reversed(function.__defaults__ or ()), strict=False))
    yield _fixed("", defaults | (function.__kwdefaults__ or {}))
    yield _fixed(function.__name__, {_ITSELF: vars(function)})


def _attributes(path: str, thing: Any, keys: Callable[[], Mapping[str, str]]) -> Place:
    """`keys` gives the key of each attribute, by its name."""
    kind = type if isinstance(thing, type) else object

    def read() -> Contents:
        found = {}
        for name, key in keys().items():
            with suppress(AttributeError, ValueError):
                found[key] = vars(thing)[name] if kind is type else getattr(thing, name)
        return found

    def write(old: Contents) -> None:
        new = read()
        for name, key in {**dict(zip(old, old, strict=True)), **keys()}.items():
            if key not in old and key in new:
                kind.__delattr__(thing, name)
            elif name and key in old and old[key] is not new.get(key, MISSING):
                kind.__setattr__(thing, name, old[key])

    return Place(path, read, write)


def _fixed(path: str, contents: Contents) -> Place:
    return Place(path, lambda: contents, lambda _: None)


def _encoded(path: str, get: Callable[[], bytes], set: Callable[[bytes], object]) -> Place:
    return Place(path, lambda: {_ITSELF: get()}, lambda old: set(old[_ITSELF]))


def _pickled(path: str, get: Callable[[], Any], set: Callable[[Any], object]) -> Place:
    return _encoded(path, lambda: pickle.dumps(get()), lambda old: set(pickle.loads(old)))


def _array_like(model: Any, data: bytes) -> Any:
    return np.frombuffer(data, model.dtype).reshape(model.shape)


def _refill(container: Any, contents: Contents) -> None:
    container.clear()
    container.update(contents)


def _relist(container: Any, values: Iterable[object]) -> None:
    container.clear()
    container.extend(values)


def _is_users(module: ModuleType | None) -> bool:
    if module is None or module.__name__ == "__main__":
        return True
    return not is_library(vars(module).get("__file__") or __file__)
