"""NumPy's namespace, in which the functions that make arrays make traced ones during a trace."""

from functools import wraps
from types import ModuleType
from typing import Any

import numpy as np

from meshdsl.frontends.numpy import output
from meshdsl.frontends.numpy.arrays import cast, common_type, lift
from meshdsl.frontends.numpy.dispatch import Function, dispatch, implements, is_traced, parameters, record
from meshdsl.frontends.numpy.frames import user_frames
from meshdsl.frontends.numpy.library.creation import CREATORS, converted, grid, ndarray
from meshdsl.frontends.numpy.recording import active
from meshdsl.frontends.numpy.state import clocks, np_random
from meshdsl.support.element_types import custom_semantics

_REDUCTIONS = ("sum", "prod", "max", "min", "mean", "var", "std", "any", "all", "argmax", "argmin", "cumsum")
_ARRAY_PARAMETERS = ("a", "A", "arr", "array", "ary", "condition", "f", "m", "p", "v", "val", "x", "y", "z")
_SCALAR_TYPES = {np.dtype(code).type for code in "?bhilqBHILQefdFD"}


def _creating(plain: Function, traced: Function) -> Function:
    def create(*args: Any, **kwargs: Any) -> Any:
        if (trace := active()) is None:
            return plain(*args, **kwargs)
        stack = [(frame.f_code, frame.f_lineno) for frame in user_frames()]
        origin, is_kept = (plain, *stack), any(code in trace.memoized for code, _ in stack)
        if not is_traced((args, kwargs)) and (is_kept or origin in trace.decisions or custom_semantics(args)):
            return plain(*args, **kwargs)

        def make() -> Any:
            trace.origins |= {origin}
            return traced(*args, **kwargs)

        return record(f"np.{plain.__name__}", make)

    return wraps(plain, updated=())(create)


def lifting(function: Function) -> Function:
    """NumPy doesn't look for traced arrays inside the list of `np.sum([a, b])`."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if args and type(args[0]) in (list, tuple) and is_traced(args[0]):
            args = (record(f"np.{function.__name__}", lift, args[0]), *args[1:])
        return function(*args, **kwargs)

    return call


def _converting(scalar_type: Any) -> Function:
    def convert(*args: Any) -> Any:
        if len(args) != 1 or not is_traced(args):
            return scalar_type(*args)
        return record(f"np.{scalar_type.__name__}", converted, *args, scalar_type)

    return convert


def _takes_an_array(function: Function) -> bool:
    """First, and as opposed to a list of arrays, which NumPy does look into."""
    return isinstance(function, np.ufunc) or next(iter(parameters(function)), "") in _ARRAY_PARAMETERS


class _Grid:
    """`np.mgrid` or `np.ogrid`."""

    def __init__(self, plain: Any) -> None:
        self._create = _creating(plain.__getitem__, lambda key: grid(key, plain.sparse))

    def __getitem__(self, key: Any) -> Any:
        return self._create(key)


class _Joiner:
    """`np.r_` or `np.c_`."""

    def __init__(self, plain: Any, join: Function) -> None:
        self._plain, self._join = plain, join

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        if not is_traced(key) or any(isinstance(each, str) for each in parts):
            return self._plain[key]
        return record("np.concatenate", self._joined, parts)

    def _joined(self, given: tuple[Any, ...]) -> Any:
        parts = [np.r_[each] if isinstance(each, slice) else each for each in given]
        return self._join([cast(each, common_type(*parts)) for each in parts])


def _as_columns(parts: list[Any]) -> Any:
    return np.concatenate([each if each.ndim > 1 else each.reshape(-1, 1) for each in parts], -1)


class _Namespace(ModuleType):
    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)


def _proxy(function: Function) -> Function:
    return _creating(function, lambda *args, **kwargs: dispatch(function, args, kwargs))


PROXIES: dict[int, Any] = {id(each): _proxy(each) for each in CREATORS}
"""By the `id` of the function or module that each replaces."""
PROXIES |= {id(each): _Grid(each) for each in (np.mgrid, np.ogrid)}
PROXIES |= {id(getattr(np, name)): lifting(getattr(np, name)) for name in _REDUCTIONS}
PROXIES[id(np.r_)] = _Joiner(np.r_, lambda parts: np.concatenate(list(map(np.atleast_1d, parts))))
PROXIES[id(np.c_)] = _Joiner(np.c_, _as_columns)
PROXIES |= np_random.PROXIES | output.PROXIES

NAMESPACE: Any = _Namespace("numpy")
vars(NAMESPACE).update({name: PROXIES[id(each)] for name, each in vars(np).items() if id(each) in PROXIES})
PROXIES[id(np)] = NAMESPACE
PROXIES |= clocks.PROXIES

CALL_PROXIES: dict[int, Function] = {id(each): _converting(each) for each in _SCALAR_TYPES}
"""By the `id` of what each replaces only where that is called, so that a type still serves as a dtype."""
CALL_PROXIES[id(np.ndarray)] = _creating(np.ndarray, ndarray)
CALL_PROXIES |= {
    id(each): lifting(each)
    for each in (*vars(np).values(), *vars(np.linalg).values(), *vars(np.fft).values())
    if type(each) in (np.ufunc, type(np.sum)) and id(each) not in PROXIES and _takes_an_array(each)
}


@implements(np.ndarray.__array_namespace__)
def _array_namespace(api_version: Any) -> Any:
    np.empty(0).__array_namespace__(api_version=api_version)  # NumPy checks the version.
    return NAMESPACE
