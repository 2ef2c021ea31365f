"""Stand-ins for SciPy's modules and functions, which don't dispatch on their operands as NumPy's do."""

import sys
from functools import cache, wraps
from types import ModuleType
from typing import Any

from meshdsl.frontends.numpy.dispatch import SCIPY_IMPLEMENTATIONS, Function, call_implementation, is_traced


class _ModuleProxy(ModuleType):
    def __getattr__(self, name: str) -> Any:
        found = getattr(sys.modules[self.__name__], name)
        return _proxy(f"{self.__name__}.{name}") if f"{self.__name__}.{name}" in _paths() else found


@cache
def _paths() -> frozenset[str]:
    """The full names of the functions that can be traced, and of the modules that lead to them."""
    names = [["scipy", *each.split(".")] for each in SCIPY_IMPLEMENTATIONS]
    return frozenset(".".join(parts[: last + 1]) for parts in names for last in range(len(parts)))


def _imported(path: str) -> Any:
    """None unless the user has imported it."""
    module, _, name = path.rpartition(".")
    return sys.modules.get(path) or getattr(sys.modules.get(module), "__dict__", {}).get(name)


@cache
def _proxy(path: str) -> Any:
    if (implementation := SCIPY_IMPLEMENTATIONS.get(path.removeprefix("scipy."))) is None:
        return _ModuleProxy(path)
    plain: Function = _imported(path)

    @wraps(plain)
    def call(*args: Any, **kwargs: Any) -> Any:
        if is_traced((args, kwargs)):
            return call_implementation(path, plain, implementation, args, kwargs)
        return plain(*args, **kwargs)

    return call


def scipy_proxies() -> dict[int, Any]:
    """By the `id` of what each replaces, for all that has been imported so far."""
    return {id(plain): _proxy(path) for path in _paths() if (plain := _imported(path)) is not None}
