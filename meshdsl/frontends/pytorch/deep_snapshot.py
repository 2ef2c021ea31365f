"""Snapshot all the Python state that a call can reach, whether or not its code mentions it.

A module's code is mostly PyTorch's, so unlike the closure scan this follows every attribute of an object.
"""

import sys
from collections.abc import Iterable, Iterator
from functools import partial
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from meshdsl.frontends.python_code import codes_in, instructions, is_library
from meshdsl.frontends.python_state.places import ITSELF, Contents, Place, contents_of, entry, slot, table
from meshdsl.frontends.python_state.snapshot import Snapshot

_UNNAMED = (ITSELF, "_modules", "_buffers", "_parameters")


class DeepSnapshot(Snapshot):
    ATOMS = (*Snapshot.ATOMS, np.generic, torch.dtype, torch.device)

    def __init__(self, roots: Iterable[tuple[str, object]], beside: "DeepSnapshot | None" = None) -> None:
        """It leaves out what the snapshot `beside` has."""
        super().__init__([])
        self.leaves: list[tuple[str, Any]] = []
        """The tensors, numbers and strings, by path."""
        self.objects: list[tuple[str, Any]] = []
        """All else, each under the first path that leads to it."""
        self._seen: dict[int, object] = dict(beside._seen) if beside else {}
        pending = list(roots)[::-1]
        while pending:
            path, thing = pending.pop()
            if isinstance(thing, (*self.ATOMS, torch.Tensor)):
                self.leaves.append((path, thing))
            elif id(thing) not in self._seen:
                self._seen[id(thing)] = thing
                self.objects.append((path, thing))
                found = [(place, place.read()) for place in _places(path, thing)]
                self.recorded += found
                pending += [(self.path_of(x, key), held) for x, all in found for key, held in all.items()][
                    ::-1
                ]

    def path_of(self, place: Place, key: object) -> str:
        label = "tensor" if isinstance(key, torch.Tensor) else str(key)  # As in an optimiser's state.
        return ".".join(each for each in (place.path, label) if each not in _UNNAMED)

    @property
    def tensors(self) -> list[tuple[str, torch.Tensor]]:
        return [(path, leaf) for path, leaf in self.leaves if isinstance(leaf, torch.Tensor)]


def _places(path: str, thing: Any) -> Iterator[Place]:
    if isinstance(thing, ModuleType):
        yield from [_namespace(path, thing)] if _is_users(thing) else []
        return
    if isinstance(thing, type):
        if _is_users(sys.modules.get(thing.__module__)):
            yield _namespace(thing.__name__, thing)
            yield _fixed(
                thing.__name__, {**dict(enumerate(thing.__bases__)), "": vars(thing).get("__call__")}
            )
        return
    if place := contents_of(path, np.asarray(thing) if isinstance(thing, np.ndarray) else thing):
        yield place
    elif isinstance(thing, tuple):
        yield _fixed(path, dict(enumerate(thing)))
    elif isinstance(thing, CellType):
        yield slot(path, thing, "cell_contents").place
    elif isinstance(thing, FunctionType):
        yield from _function(path, thing)
    elif isinstance(thing, MethodType):
        yield from _through(path, thing.__self__, thing.__func__)
    elif isinstance(thing, partial):
        yield from _through(path, thing.func, thing.args, thing.keywords)
    elif isinstance(thing, staticmethod | classmethod | property):
        yield from _through(path, thing.fget if isinstance(thing, property) else thing.__func__)
    elif hasattr(type(thing), "cache_clear"):
        # Its entries can't be reached, and a new one may be a tensor of the export's.
        yield Place(path, lambda: {"entries": thing.cache_info().currsize}, lambda _: thing.cache_clear())
        yield from _through(path, thing.__wrapped__)
    package = str(type(thing).__module__).partition(".")[0]
    if isinstance(thing, SimpleNamespace) or package not in (*sys.stdlib_module_names, "numpy", "meshdsl"):
        yield from _instance(path, thing)


def _instance(path: str, thing: Any) -> Iterator[Place]:
    if hasattr(thing, "__dict__"):
        yield table(path, vars(thing))
    for kind in type(thing).__mro__:
        for name, member in vars(kind).items() if "__slots__" in vars(kind) else ():
            if isinstance(member, MemberDescriptorType):
                yield slot(f"{path}.{name}".removeprefix("."), thing, name).place
    yield from _through(path, type(thing))


def _function(path: str, function: FunctionType) -> Iterator[Place]:
    code = function.__code__
    if is_library(code.co_filename):
        yield from _through(path, vars(function).get("__wrapped__"))
        return
    steps = (step for each in codes_in(code) for step in instructions(each))
    for name in dict.fromkeys(step.argval for step in steps if step.opname.endswith(("_GLOBAL", "_NAME"))):
        yield entry(name, function.__globals__, name).place
    yield _fixed("", dict(zip(code.co_freevars, function.__closure__ or (), strict=True)))
    parameters = reversed(code.co_varnames[: code.co_argcount])
    defaults = dict(zip(parameters, reversed(function.__defaults__ or ()), strict=False))
    yield _fixed("", defaults | (function.__kwdefaults__ or {}))
    yield from _through(function.__name__, vars(function))


def _namespace(path: str, thing: ModuleType | type) -> Place:
    """The attributes of a module or a class, but for Python's own."""
    kind = type if isinstance(thing, type) else object

    def read() -> Contents:
        return {name: value for name, value in vars(thing).items() if not name.startswith("__")}

    def write(old: Contents) -> None:
        new = read()
        for name in old | new:
            if name not in old:
                kind.__delattr__(thing, name)
            elif name not in new or new[name] is not old[name]:
                kind.__setattr__(thing, name, old[name])

    return Place(path, read, write)


def _fixed(path: str, contents: Contents) -> Place:
    return Place(path, lambda: contents)


def _through(path: str, *things: object) -> list[Place]:
    """What an object leads to, under its own path."""
    return [_fixed(path, {ITSELF: each}) for each in things]


def _is_users(module: ModuleType | None) -> bool:
    if module is None or module.__name__ == "__main__":
        return True
    return not is_library(vars(module).get("__file__") or __file__)
