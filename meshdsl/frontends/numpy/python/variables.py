"""Find the Python variables, attributes and entries that a loop's body or a branch rebinds."""

import inspect
from collections import ChainMap, UserDict, UserList
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain
from operator import is_
from types import FunctionType
from typing import Any

import numpy as np

from meshdsl.frontends.numpy import trees
from meshdsl.frontends.numpy.arrays import PYTHON_NUMBERS, Traced
from meshdsl.frontends.numpy.state.side_effects import changes_value, snapshot_of
from meshdsl.frontends.python_source.syntax import HIDDEN, RESULT
from meshdsl.frontends.python_state.closure_scan import Reach
from meshdsl.frontends.python_state.places import UNBOUND, Binding, entry, member_name, slot

_REFLECTION = ("getattr", "vars", "__dict__", "attrgetter", "methodcaller")


class _WideReach(Reach):
    """It also follows what code can get at without naming it."""

    def _followed(self, thing: Any) -> set[str]:
        names = super()._followed(thing)
        own = getattr(thing, "__dict__", {})
        if isinstance(thing, type):
            return names | {x for x, held in own.items() if x[:2] == "__" and type(held) is FunctionType}
        return names | set(own) if self.mentions(_REFLECTION) and not inspect.ismodule(thing) else names

    def _visit(self, path: str, thing: Any) -> None:
        kind, is_new = type(thing), id(thing) not in self._seen
        super()._visit(path, thing)
        if is_new and issubclass(kind, set | frozenset | dict):
            self._pending += [(path, each) for each in thing]
        elif is_new and kind is np.ndarray and thing.dtype == object:
            self._pending += [(path, each) for each in thing.flat]
        elif is_new and issubclass(kind, UserList | UserDict | ChainMap):
            self._pending.append((path, vars(thing)))

    def _is_object(self, kind: type) -> bool:
        return kind.__module__ == "argparse" or super()._is_object(kind)


class Variables:
    """All that some functions can reach, as it is now."""

    def __init__(self, *functions: Callable[..., Any], dead: Collection[str] = ()) -> None:
        """Nothing reads the `dead` variables of the functions' own closures afterwards."""
        reach = _WideReach(*functions)
        cells = {
            name: cell
            for each in functions
            if getattr(each, "__closure__", None)
            for name, cell in zip(each.__code__.co_freevars, each.__closure__ or (), strict=True)
        }
        self.own = [slot(name, cell, "cell_contents") for name, cell in cells.items()]
        self.first = {each: each.get() for each in (*self.own, *reach.variables)}
        self.iterators = [path for path, thing in reach.things if issubclass(type(thing), Iterator)]
        self._dead = {each for each in self.own if each.name in dead}
        self._containers = [
            (path, thing, _items(thing))
            for path, thing in (*reach.things, *reach.own_attributes)
            if issubclass(type(thing), dict | list)
        ]
        self._snapshot = snapshot_of(reach)

    def reaches(self, containers: Iterable[Any]) -> bool:
        """Whether the functions could get at one of these lists and dictionaries from the start."""
        return not {id(thing) for _, thing, _ in self._containers}.isdisjoint(map(id, containers))

    def path_of(self, container: Any) -> str | None:
        return next((path for path, thing, _ in self._containers if thing is container), None)

    def changed_containers(self) -> set[int]:
        """The `id` of each list or dictionary that has other items now."""
        return {
            id(x) for _, x, old in self._containers if not all(map(is_, _items(x).values(), old.values()))
        }

    def take_rebound(self) -> dict[Binding, Any]:
        """Gives the new values, and puts the first ones back. So two names for one place count once."""
        rebound = {
            each: new for each in list(self.first) if (new := self._take(each)) is not self.first[each]
        }
        for path, container, old in self._containers:
            new = _items(container)
            for key in new if isinstance(container, dict) or len(new) == len(old) else ():
                if not is_same(old.get(key, UNBOUND), new[key]):
                    binding = entry(member_name(path, key), container, key)
                    self.first[binding] = old.get(key, UNBOUND)
                    rebound[binding] = self._take(binding)
        return {each: new for each, new in rebound.items() if each not in self._dead}

    def _take(self, variable: Binding) -> Any:
        first, new = self.first[variable], variable.get()
        if is_same(first, new) or (new is UNBOUND and variable not in self.own):
            return first
        variable.set(first)
        return new

    def other_change(self) -> str | None:
        """After `take_rebound`: what has changed in another way, such as a list that has grown."""
        changed = (each.path for each in self._snapshot.changes() if changes_value(each))
        reordered = (
            path for path, x, old in self._containers if isinstance(x, dict) and list(x) != list(old)
        )
        return next(chain(changed, reordered), None)


def _items(container: Any) -> dict[Any, Any]:
    return dict(container) if isinstance(container, dict) else dict(enumerate(container))


def rebind(variable: Binding, value: Any) -> None:
    if variable.get() is not value:
        variable.set(value)


def is_same(a: Any, b: Any) -> bool:
    is_atom = type(a) is type(b) and issubclass(type(a), (*PYTHON_NUMBERS, str, bytes, range, np.number))
    return a is b or (is_atom and repr(a) == repr(b))


def is_numeric(leaf: Any) -> bool:
    """Whether a program can hold it."""
    is_plain = type(leaf) is np.ndarray or issubclass(type(leaf), np.generic)
    return type(leaf) in (Traced, *PYTHON_NUMBERS) or (is_plain and leaf.dtype.kind in "biufc")


def paired_leaves(name: str, a: Any, b: Any) -> list[tuple[str, Any, Any]] | None:
    """With their paths, if the two trees have one structure, with their keys in one order."""
    if repr(trees.mapped_over(lambda _: 0, a)) != repr(trees.mapped_over(lambda _: 0, b)):
        return None
    pairs = zip(trees.leaves(a, name), trees.leaves(b), strict=True)
    return [(path, ours, theirs) for (path, ours), (_, theirs) in pairs]


def title_of(path: str) -> str:
    return "the result" if not path or path.startswith(RESULT) else f'"{path}"'


def tensor_name(path: str) -> str:
    return "" if path.startswith(HIDDEN) else path


def described(thing: Any) -> str:
    if thing is UNBOUND or thing is None:
        return "undefined" if thing else "None"
    if is_numeric(thing):
        like = thing if hasattr(thing, "dtype") else np.asarray(thing)
        return f"{like.dtype}{list(like.shape)}"
    if isinstance(thing, dict):
        return f"a dict with the keys {list(thing)}"
    return f"a {type(thing).__name__}" + (f" of {len(thing)}" if isinstance(thing, tuple | list) else "")
