"""The variables that a function can reach by name, directly or through the user's functions and objects."""

import inspect
import itertools
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property, partial
from operator import length_hint
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from meshdsl.frontends.python_code import codes_in, instructions, is_users_class, is_users_scope
from meshdsl.frontends.python_state.places import (
    UNBOUND,
    Binding,
    Place,
    contents_of,
    entry,
    global_generators,
    member_name,
    slot,
    table,
)

ATOMS = frozenset([bool, int, float, complex, str, bytes, type(None), *np.sctypeDict.values()])


def _class_attribute(name: str, home: type, attribute: str) -> Binding:
    def set(new: Any) -> None:
        delattr(home, attribute) if new is UNBOUND else setattr(home, attribute, new)

    return Binding(name, lambda: vars(home).get(attribute, UNBOUND), set)


def _default(name: str, function: Any, at: int) -> Binding:
    def set(new: Any) -> None:
        function.__defaults__ = (*function.__defaults__[:at], new, *function.__defaults__[at + 1 :])

    return Binding(name, lambda: function.__defaults__[at], set)


def _item(name: str, container: Any, key: Any) -> Binding:
    return (
        Binding(name, lambda: container[key]) if isinstance(container, tuple) else entry(name, container, key)
    )


def _contents(path: str, thing: Any) -> Place | None:
    """The items of a sequence have variables of their own, so it only counts as a whole."""
    kind = type(thing)
    if kind is itertools.cycle:  # It hides its position, so it counts as advanced at every look.
        return Binding(path, itertools.count().__next__).place
    if place := contents_of(path, thing):
        return place._replace(is_whole=not issubclass(kind, dict))
    return Binding(path, partial(length_hint, thing)).place if issubclass(kind, Iterator) else None


def unwrapped(function: Any) -> FunctionType | None:
    while isinstance(function, partial | MethodType):
        function = function.func if isinstance(function, partial) else function.__func__
    if not isinstance(function, FunctionType):
        function = inspect.getattr_static(type(function), "__call__", None)
    return function if isinstance(function, FunctionType) else None


def package_of(function: Any) -> str:
    plain = unwrapped(function)
    return str(plain.__module__).partition(".")[0] if plain else ""


def _attributes(path: str, thing: Any) -> list[tuple[str, dict[str, Any]]]:
    has_some = type(thing).__dictoffset__ and not issubclass(type(thing), ModuleType)
    with suppress(AttributeError):
        return [(path, object.__getattribute__(thing, "__dict__"))] if has_some else []
    return []


class Reach:
    """What some functions can reach. It follows only the attributes that their code mentions."""

    IMPLICIT = frozenset(["__init__", "__post_init__", "__call__"])
    """The attributes that are used without being mentioned."""

    def __init__(self, *functions: Any) -> None:
        self.variables: list[Binding] = []
        self.things: list[tuple[str, Any]] = []
        """All that the variables hold, and all inside that."""
        self.own_attributes: list[tuple[str, dict[str, Any]]] = []
        """The `__dict__` of each of the user's objects, as `setattr` needs no name in the code."""
        self.foreign_attributes: list[tuple[str, dict[str, Any]]] = []
        self.memoized: set[CodeType] = set()
        """The functions whose results are cached, and so outlive a trace."""
        self.compares_identity = False
        """Whether some code has an `is` with other than a constant."""
        self.asks_types = False
        """Whether some code calls `type` on other than `self`."""
        self._packages = set(map(package_of, functions))
        self._mentioned, self._assigned = set(self.IMPLICIT), set[str]()
        self._objects: list[tuple[str, Any, set[str]]] = []
        self._seen: dict[int, Any] = {}
        self._pending = deque(("self", each) for each in functions)
        while self._pending:
            while self._pending:
                self._visit(*self._pending.popleft())
            # Only now, since any function may mention an attribute of any object.
            for path, thing, done in self._objects:
                for name in sorted(new := self._followed(thing) - done):
                    self._attribute(member_name(path, name), thing, name)
                done |= new

    def places(self) -> list[Place]:
        """The state for a `Snapshot`. It leaves out the attributes of other packages' objects."""
        contents = (_contents(*each) for each in [*self.things, *global_generators().items()])
        tables = (table(*each) for each in self.own_attributes)
        return [*(each.place for each in self.variables), *filter(None, contents), *tables]

    def mentions(self, names: Collection[str]) -> bool:
        """As an attribute or a global."""
        return not self._mentioned.isdisjoint(names) or any(each.name in names for each in self.variables)

    def is_users(self, scope: dict[str, Any]) -> bool:
        return is_users_scope(scope, self._packages)

    def _followed(self, thing: Any) -> set[str]:
        """The attributes of this object that the code may use."""
        return self._mentioned

    def _is_users_class(self, kind: type) -> bool:
        return is_users_class(kind, self._packages)

    def _add(self, variable: Binding) -> None:
        self.variables.append(variable)
        self._pending.append((variable.name, variable.get()))

    def _visit(self, path: str, thing: Any) -> None:
        if (kind := type(thing)) in ATOMS or id(thing) in self._seen:
            return
        self._seen[id(thing)] = thing
        self.things.append((path, thing))
        if kind is FunctionType and self.is_users(thing.__globals__):
            self._function(thing)
            self._objects.append((thing.__name__, thing, set()))
        elif kind is BuiltinMethodType:
            self._pending.append((path, thing.__self__))
        elif kind is MethodType:
            self._pending += [(path, thing.__func__), (path, thing.__self__)]
        elif kind is partial:
            self._pending += [(path, each) for each in (thing.func, thing.args, thing.keywords)]
        elif kind is property or kind is cached_property:
            self._wrapper(path, thing.fget if kind is property else thing.func, kind is cached_property)
        elif issubclass(kind, dict | list | tuple | deque):
            for key, held in list(thing.items() if isinstance(thing, dict) else enumerate(thing)):
                if not ATOMS.issuperset(map(type, held if type(held) is tuple else [held])):
                    name = member_name(path, key)
                    self._add(_item(name, thing, key))
            if self._is_users_class(kind):
                self._objects.append((path, thing, set()))
                self._pending.append((path, kind))
        elif issubclass(kind, type):
            if self._is_users_class(thing):
                self._objects.append((path, thing, set()))
                self._pending += [(path, each) for each in thing.__bases__]
        elif inspect.getattr_static(thing, "__wrapped__", None) is not None:
            self._wrapper(path, getattr(thing, "__wrapped__", None), hasattr(kind, "cache_info"))
        elif self.is_users(vars(thing)) if kind is ModuleType else self._is_object(kind):
            self._objects.append((path, thing, set()))
            self._pending.append((path, kind))
            self.own_attributes += _attributes(path, thing)
        elif not kind.__module__.startswith("meshdsl."):
            self.foreign_attributes += _attributes(path, thing)

    def _is_object(self, kind: type) -> bool:
        return kind is SimpleNamespace or self._is_users_class(kind)

    def _wrapper(self, path: str, function: Any, is_cache: bool) -> None:
        self._pending.append((path, function))
        if is_cache and (plain := unwrapped(function)):
            self.memoized.add(plain.__code__)

    def _function(self, function: FunctionType) -> None:
        code, names = function.__code__, set()
        for before, each in itertools.pairwise(itertools.chain(*map(instructions, codes_in(code)))):
            self.compares_identity |= each.opname == "IS_OP" and before.opname != "LOAD_CONST"
            self.asks_types |= (before.opname, before.argval) == (
                "LOAD_GLOBAL",
                "type",
            ) and each.argval != "self"
            if each.opname.endswith(("_ATTR", "_METHOD")):
                self._mentioned.add(each.argval)
                self._assigned |= {each.argval} if each.opname == "STORE_ATTR" else set()
            elif each.opname.endswith(("_GLOBAL", "_NAME")):
                names.add(each.argval)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._add(slot(name, cell, "cell_contents"))
        for name in sorted(names):
            self._add(entry(name, function.__globals__, name))
        count = len(function.__defaults__ or ())
        for at, name in enumerate(code.co_varnames[code.co_argcount - count : code.co_argcount]):
            self._add(_default(name, function, at))
        for name in function.__kwdefaults__ or ():
            self._add(entry(name, function.__kwdefaults__, name))

    def _attribute(self, path: str, thing: Any, name: str) -> None:
        if isinstance(thing, type):
            if name in vars(thing) or name in self._assigned:
                self._add(_class_attribute(path, thing, name))
        elif isinstance(inspect.getattr_static(type(thing), name, None), MemberDescriptorType):
            self._add(slot(path, thing, name))
        elif hasattr(thing, "__dict__") and (name in vars(thing) or name in self._assigned):
            self._add(entry(path, vars(thing), name))
