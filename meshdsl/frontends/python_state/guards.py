"""Tell quickly whether a function would still find what it found when it was traced."""

import dis
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from functools import cached_property, partial
from operator import is_
from types import (
    BuiltinFunctionType,
    EllipsisType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from meshdsl.frontends.python_code import codes_in, instructions, is_written_in_python
from meshdsl.frontends.python_state.closure_scan import ATOMS, Reach
from meshdsl.frontends.python_state.object_graphs import Branch
from meshdsl.support.element_types import Array
from meshdsl.support.sparse import is_sparse
from meshdsl.support.weights import have_equal_bits

_PURE_MODULES = (
    "numpy", "meshdsl", "builtins", "math", "cmath", "operator", "_operator", "itertools", "functools",
    "_functools", "collections", "typing", "abc", "enum", "numbers", "scipy.special", "scipy.linalg",
    "scipy.ndimage", "scipy.signal", "scipy.fft", "scipy.sparse",
)  # fmt: skip
"""Their results follow from their arguments, but for those named below."""
_IMPURE_NAMES = frozenset([
    "open", "input", "eval", "exec", "globals", "vars", "dir", "getattr", "hasattr", "__import__", "__dict__",
    "__globals__", "__subclasses__", "attrgetter", "methodcaller", "base", "load", "loadtxt", "genfromtxt",
    "fromfile", "fromregex", "memmap", "open_memmap", "datetime64", "geterr", "io", "gather", "local", "run",
    "load_npz",
])  # fmt: skip
"""They read files, or state that the code doesn't name."""
_SPECIAL_METHODS = frozenset(name for name in dir(np.ndarray) if name.startswith("__")).union(
    [
        "__getattr__",
        "__get__",
        "__missing__",
        "__next__",
        "__reversed__",
        "__enter__",
        "__exit__",
        "__round__",
    ]
) - {"__class__", "__doc__", "__module__", "__repr__", "__setattr__", "__delattr__"}
_SPARSE_STATE = ("_shape", "data", "indices", "indptr", "coords", "offsets")
_FOLLOWED = (MethodType, partial, property, cached_property, staticmethod, classmethod)
_LIBRARY_FUNCTIONS = (FunctionType, BuiltinFunctionType, type(np.sum))
_IMMUTABLE = (np.dtype, range, Enum, MemberDescriptorType, EllipsisType, type(vars(Branch)["kind"]))
"""The last is the type of a named tuple's fields."""

_copies: WeakValueDictionary[int, Array] = WeakValueDictionary()
"""By the `id` of the original, so that the guards of one array share a copy."""


class Guard(Reach):
    """It doesn't look into the containers among a call's arguments, which are compared anyway."""

    IMPLICIT = Reach.IMPLICIT | _SPECIAL_METHODS

    def __init__(
        self, function: Callable[..., Any], statics: dict[str, Any], containers: Sequence[Any]
    ) -> None:
        self._arguments = {id(each): at for at, each in enumerate(containers)}
        self._shared: dict[int, Any] = {}
        """The containers that the function also reaches by name."""
        self._contents: list[tuple[Callable[[], Iterable[Any]], tuple[Any, ...]]] = []
        self._arrays: list[tuple[Array, Array, tuple[int, ...]]] = []
        self._is_doubtful = self._makes_text = False
        super().__init__(function, statics)
        self._is_doubtful |= bool(self.memoized) or self.mentions(_IMPURE_NAMES)
        self._is_doubtful |= not all(self._watch(thing) for _, thing in self.things)
        for _, thing, _ in self._objects:
            self._record(partial(_class_and_attributes, thing, tuple(self._mentioned)))
        self._values = [(each.get, each.get()) for each in self.variables]

    def holds(self, containers: Sequence[Any], updated: Iterable[Any]) -> bool:
        """Never, if the function may depend on something that can't be watched."""
        shared = {
            at: id(x) for at, x in enumerate(containers) if id(x) in self._seen or id(x) in self._shared
        }
        return (
            not self._is_doubtful
            and shared == {self._arguments[key]: key for key in self._shared}
            and all(get() is old for get, old in self._values)
            and all(
                len(new := tuple(get())) == len(old) and all(map(is_, new, old))
                for get, old in self._contents
            )
            and all(
                now.strides == strides and have_equal_bits(now, old) for now, old, strides in self._arrays
            )
            and not any(np.may_share_memory(each, array) for each in updated for array, _, _ in self._arrays)
        )

    def _visit(self, path: str, thing: Any) -> None:
        if id(thing) in self._arguments:
            self._shared[id(thing)] = thing
        else:
            super()._visit(path, thing)

    def _function(self, function: FunctionType) -> None:
        super()._function(function)
        self._record(lambda: (function.__code__, function.__defaults__, function.__kwdefaults__))
        for code in codes_in(function.__code__):
            self._is_doubtful |= any(map(_hides_state, instructions(code)))
            self._makes_text |= any(map(_makes_text, instructions(code)))

    def _followed(self, thing: Any) -> set[str]:
        """A library's methods use attributes that the user's code doesn't name."""
        kind = type(thing)
        if issubclass(kind, type):
            shows = vars(thing).get("__repr__") if self._makes_text else None
            is_followed = type(shows) is FunctionType and self.is_users(shows.__globals__)
            return self._mentioned | ({"__repr__"} if is_followed else set())
        is_shown = self._makes_text and issubclass(kind, SimpleNamespace)
        if is_shown or any(map(self._keeps_attributes, kind.__mro__)):
            return self._mentioned | set(getattr(thing, "__dict__", ()))
        return self._mentioned

    def _keeps_attributes(self, base: type) -> bool:
        """Whether it is a library's class with a state, as `UserDict` is and `ABC` is not."""
        return is_written_in_python(base) and bool(base.__dictoffset__) and not self._is_users_class(base)

    def _record(self, get: Callable[[], Iterable[Any]]) -> None:
        self._contents.append((get, tuple(get())))

    def _watch(self, thing: Any) -> bool:
        """Record what no variable shows of it. False if that isn't possible."""
        kind = type(thing)
        if kind is np.ndarray and not thing.dtype.hasobject:
            if (copy := _copies.get(id(thing))) is None or not have_equal_bits(thing, copy):
                copy = _copies[id(thing)] = thing.copy("K")
            self._arrays.append((thing, copy, thing.strides))
            return True
        if is_sparse(thing):  # SciPy's flags, such as `_has_sorted_indices`, come and go.
            self._record(partial(_class_and_attributes, thing, _SPARSE_STATE))
            arrays = [*map(vars(thing).get, _SPARSE_STATE), *vars(thing).get("coords", ())]
            is_of_arrays = getattr(thing, "format", "") in ("csr", "csc", "coo", "dia", "bsr")
            return is_of_arrays and all(self._watch(each) for each in arrays if isinstance(each, np.ndarray))
        if issubclass(kind, dict | set | frozenset):
            self._record(lambda: (*thing, *thing.values()) if isinstance(thing, dict) else thing)
            return all(map(_is_inert, thing))
        if issubclass(kind, list | tuple | deque):
            self._record(lambda: thing)
            return True
        if kind is ModuleType:
            self._record(partial(_class_and_attributes, thing, tuple(self._mentioned)))
            return self.is_users(vars(thing)) or _is_pure(thing.__name__)
        if issubclass(kind, type):
            return self._is_users_class(thing) or thing is SimpleNamespace or _is_pure(thing.__module__)
        if kind is FunctionType and self.is_users(thing.__globals__):
            return True
        if kind in _LIBRARY_FUNCTIONS:
            modules = [thing.__module__, getattr(thing, "__globals__", {}).get("__name__")]
            return thing.__name__ not in _IMPURE_NAMES and all(map(_is_pure, filter(None, modules)))
        if self._is_object(kind):
            return not hasattr(thing, "__wrapped__") and not issubclass(kind, np.ndarray | bytearray)
        return (
            kind in _FOLLOWED or kind.__module__.startswith(("meshdsl.", "dataclasses")) or _is_inert(thing)
        )


def _class_and_attributes(thing: Any, names: Sequence[str]) -> Iterable[Any]:
    """Even those that it lacks, since a new one may hide an inherited one."""
    return type(thing), *map((vars(thing) if type(thing).__dictoffset__ else {}).get, names)


def _is_pure(module: str) -> bool:
    return module == "scipy" or any(f"{module}.".startswith(f"{each}.") for each in _PURE_MODULES)


def _is_inert(thing: Any) -> bool:
    """Whether it has no state that could change."""
    if type(thing) is slice:
        thing = thing.start, thing.stop, thing.step
    if type(thing) is tuple:
        return all(map(_is_inert, thing))
    if type(thing) is np.ufunc:  # One of `np.frompyfunc` hides a function.
        return not thing.__name__.endswith("(vectorized)")
    return type(thing) in ATOMS or type(thing) is object or isinstance(thing, _IMMUTABLE)


def _makes_text(instruction: dis.Instruction) -> bool:
    is_call = instruction.argval in ("print", "str", "repr", "format") and "LOAD" in instruction.opname
    return is_call or instruction.opname.startswith("FORMAT_") or instruction.argrepr == "%"


def _hides_state(instruction: dis.Instruction) -> bool:
    is_import = instruction.opname == "IMPORT_NAME" and not _is_pure(instruction.argval)
    return is_import or instruction.opname == "MATCH_CLASS"
