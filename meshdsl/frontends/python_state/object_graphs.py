"""Take containers and the user's objects apart into a structure and leaves, and put them together again."""

import dataclasses
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum
from functools import lru_cache
from types import MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from meshdsl.frontends.python_code import is_users_class, is_written_in_python
from meshdsl.frontends.python_state.places import UNBOUND, slot

_CONTAINERS = (object, tuple, list, dict, OrderedDict, defaultdict, SimpleNamespace)
_BY_VALUE = frozenset([type(None), bool, int, str, bytes, np.bool_])
_BY_TEXT = frozenset([float, complex, range])


class Static:
    """Anything that is neither taken apart nor a leaf. It equals only what no code can tell from it."""

    __slots__ = ("_key", "value")

    def __init__(self, value: Any) -> None:
        self.value, kind = value, type(value)
        self._key: object = id(value)
        if kind in _BY_VALUE or isinstance(value, np.dtype):
            self._key = kind, value
        elif kind in _BY_TEXT:
            self._key = kind, repr(value)
        elif kind is MethodType:
            self._key = id(value.__func__), id(value.__self__)
        elif kind is tuple or kind is slice:
            self._key = kind, *map(Static, value if kind is tuple else (value.start, value.stop, value.step))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


class Branch(NamedTuple):
    """A container or an object. Its items follow it in a structure, and then its attributes."""

    kind: Any
    keys: range | tuple[Static, ...]
    attributes: tuple[str, ...]


class Revisit(NamedTuple):
    """A mutable container that has been met before."""

    number: int


Token = Branch | Revisit | Static | None
"""`None` stands for a leaf."""


class Flattened:
    """Some named values. The user's own classes are taken apart, and those of the `package`."""

    def __init__(
        self,
        roots: Iterable[tuple[str, Any]],
        is_leaf: Callable[[Any], bool],
        package: str,
        known: Sequence[Any] = (),
    ) -> None:
        self.structure: list[Token] = []
        """In preorder."""
        self.leaves: list[Any] = []
        self.paths: list[str] = []
        self.attributes: set[int] = set()
        """The positions of the leaves that lie somewhere under an object's attribute."""
        self.containers = list(known)
        """The mutable ones. The `known` come first, and are not looked into."""
        self.statics: dict[str, Any] = {}
        """All else by its path, with the classes of what was taken apart."""
        self._is_leaf, self._package = is_leaf, package
        self._numbers = {id(each): at for at, each in enumerate(known)}
        for name, root in roots:
            self._add(name, root)

    def _add(self, path: str, thing: Any) -> None:
        kind: type = type(thing)
        if self._is_leaf(thing):
            self.structure.append(None)
            self.leaves.append(thing)
            self.paths.append(path)
        elif id(thing) in self._numbers:
            self.structure.append(Revisit(self._numbers[id(thing)]))
        elif not _is_branch(kind, self._package):
            self.structure.append(Static(thing))
            self.statics[path] = thing
            if (
                kind.__dictoffset__
                and _native_base(kind) is object
                and not (_is_ours(kind) or isinstance(thing, Enum))
            ):
                self.statics[f"{path}.__dict__"] = vars(thing)  # So that a change to it is noticed.
        else:
            branch, children = taken_apart(thing)
            self.structure.append(branch)
            self.statics[path] = kind
            if not issubclass(kind, tuple):
                self._numbers[id(thing)] = len(self.containers)
                self.containers.append(thing)
            for key, child in zip(getattr(kind, "_fields", None) or branch.keys, children, strict=False):
                self._add(f"{path}.{key.value if type(key) is Static else key}", child)
            first = len(self.leaves)
            for name, child in zip(branch.attributes, children[len(branch.keys) :], strict=True):
                self._add(f"{path}.{name}", child)
            self.attributes.update(range(first, len(self.leaves)))


def assembled(
    structure: Iterable[Token], leaves: Iterable[Any], known: Sequence[Any] = (), reused: Iterable[Any] = ()
) -> list[Any]:
    """The roots of a structure. The `reused` containers are refilled, in place of making new ones."""
    assembler = _Assembler(iter(structure), iter(leaves), list(known), iter(reused))
    return list(map(assembler.build, assembler.tokens))


class _Assembler(NamedTuple):
    """A recursive closure would be a reference cycle, and keep large arrays alive until a collection."""

    tokens: Iterator[Token]
    leaves: Iterator[Any]
    containers: list[Any]
    reused: Iterator[Any]

    def build(self, token: Token) -> Any:
        if token is None:
            return next(self.leaves)
        if isinstance(token, Static):
            return token.value
        if isinstance(token, Revisit):
            return self.containers[token.number]
        if issubclass(token.kind, tuple):
            return tuple.__new__(token.kind, self._children(token))
        if (container := next(self.reused, None)) is None:
            container = _native_base(token.kind).__new__(token.kind)
        self.containers.append(container)
        refill(container, token, self._children(token))
        return container

    def _children(self, branch: Branch) -> list[Any]:
        return [self.build(next(self.tokens)) for _ in range(len(branch.keys) + len(branch.attributes))]


def taken_apart(thing: Any) -> tuple[Branch, list[Any]]:
    """Without running any of the user's code, such as a property."""
    kind: type = type(thing)
    base = _native_base(kind)
    keys: range | tuple[Static, ...]
    if issubclass(base, dict):
        keys, items = tuple(map(Static, base.keys(thing))), list(base.values(thing))
    else:
        items = list(base.__iter__(thing)) if issubclass(base, list | tuple) else []
        keys = range(len(items))
    attributes = dict(_attributes(thing)) if base is not tuple else {}
    return Branch(kind, keys, tuple(attributes)), [*items, *attributes.values()]


def refill(container: Any, branch: Branch, children: Sequence[Any]) -> None:
    """The reverse of `taken_apart`. It works on a frozen dataclass too."""
    base, count = _native_base(branch.kind), len(branch.keys)
    if issubclass(base, dict):
        base.clear(container)
        for key, child in zip(branch.keys, children, strict=False):
            assert isinstance(key, Static)
            base.__setitem__(container, key.value, child)
    elif issubclass(base, list):
        base.__setitem__(container, slice(None), children[:count])
    attributes = dict(zip(branch.attributes, children[count:], strict=True))
    for name in _slots(branch.kind):
        if (binding := slot(name, container, name)).get() is not (new := attributes.pop(name, UNBOUND)):
            binding.set(new)
    if branch.kind.__dictoffset__:
        for name in vars(container).keys() - attributes.keys():
            del vars(container)[name]
        vars(container).update(attributes)


def _attributes(thing: Any) -> Iterator[tuple[str, Any]]:
    kind: type = type(thing)
    for name in _slots(kind):
        if (value := slot(name, thing, name).get()) is not UNBOUND:
            yield name, value
    if kind.__dictoffset__:
        yield from vars(thing).items()


@lru_cache(maxsize=1024)
def _slots(kind: type) -> list[str]:
    members = {name: each for base in kind.__mro__ for name, each in vars(base).items()}
    return [
        name for name, each in members.items() if type(each) is MemberDescriptorType and name != "__dict__"
    ]


@lru_cache(maxsize=1024)
def _native_base(kind: type) -> Any:
    return next(each for each in kind.__mro__ if not is_written_in_python(each))


@lru_cache(maxsize=1024)
def _is_branch(kind: type, package: str) -> bool:
    if _native_base(kind) not in _CONTAINERS or kind is object or issubclass(kind, Enum):
        return False
    is_record = hasattr(kind, "_fields") if issubclass(kind, tuple) else dataclasses.is_dataclass(kind)
    return kind in _CONTAINERS or (is_record and not _is_ours(kind)) or is_users_class(kind, [package])


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("meshdsl.")
