"""Patch the variables through which a function reaches NumPy and closed-over arrays.

`np.zeros(n)` has no traced operand for NumPy to dispatch on. So while a function is traced, the user's own
variables that hold `numpy` hold a proxy namespace. NumPy itself is never changed: compiled
code that calls it must get real arrays.
"""

import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from meshdsl.frontends.numpy.arrays import Traced, lift
from meshdsl.frontends.numpy.namespace import PROXIES
from meshdsl.frontends.numpy.recording import CLOSURES, current, recording_call
from meshdsl.frontends.numpy.scipy_proxies import scipy_proxies
from meshdsl.frontends.numpy.sparse.scipy_patching import patching_sparse
from meshdsl.frontends.numpy.state.np_random import GeneratorProxy
from meshdsl.frontends.python_state.closure_scan import Reach, unwrapped
from meshdsl.frontends.python_state.places import Binding, entry

TRACE_LOCK = threading.RLock()


def code_of(function: Any) -> CodeType | None:
    plain = unwrapped(inspect.unwrap(function))
    return plain.__code__ if plain else None


def parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    """Those of its first parameters."""
    names: list[str] = []
    with suppress(ValueError, TypeError):
        for each in inspect.signature(function).parameters.values():
            names += (
                [f"{each.name}{at}" for at in range(count)]
                if each.kind == each.VAR_POSITIONAL
                else [each.name]
            )
    return [*names, *(f"arg{at}" for at in range(len(names), count))][:count]


@contextmanager
def patching_numpy(reach: Reach) -> Iterator[None]:
    PROXIES.update(scipy_proxies())
    scopes = [vars(each) for each in list(sys.modules.values()) if type(each) is ModuleType]
    far = [
        entry(name, each, name)
        for each in scopes
        if each.get("__file__") and reach.is_users(each)
        for name, held in list(each.items())
        if id(held) in PROXIES
    ]
    with ExitStack() as undo, patching_sparse():
        for variable in reach.variables + far:
            old = variable.get()
            if (new := _proxy(variable)) is not None:
                variable.set(new)
                undo.callback(_restore, variable, old, new)
        yield


def _proxy(variable: Binding) -> Any:
    if type(held := variable.get()) is np.random.Generator:
        return GeneratorProxy(held.bit_generator)
    return PROXIES[id(held)] if id(held) in PROXIES else _lifted(variable)


def _lifted(variable: Binding) -> Traced | None:
    array, trace, origin = variable.get(), current(), ("closure", variable.name)
    is_numbers = type(array) is np.ndarray and array.ndim and array.dtype.kind in "biufc"
    if not is_numbers or CLOSURES.isdisjoint(trace.decisions) or origin in trace.decisions:
        return None
    with recording_call("constant"):
        trace.origins = frozenset([origin])
        lifted: Traced = lift(array)
        lifted.storage.current.name, lifted.storage.is_constant = variable.name, True
    return lifted


def _restore(variable: Binding, old: Any, new: Any) -> None:
    if variable.get() is new:
        variable.set(old)
