"""What rewritten code calls in the place of each function: a proxy, or that function rewritten too."""

import inspect
import io
import sys
from collections.abc import Callable
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any, NoReturn

import numpy as np

from meshdsl.errors import Location
from meshdsl.frontends.numpy.arrays import Traced
from meshdsl.frontends.numpy.dispatch import is_traced
from meshdsl.frontends.numpy.frames import here
from meshdsl.frontends.numpy.namespace import CALL_PROXIES, PROXIES, lifting
from meshdsl.frontends.numpy.output import writing_text
from meshdsl.frontends.numpy.python.along_axis import apply_along_axis
from meshdsl.frontends.numpy.python.conversions import BUILTINS
from meshdsl.frontends.numpy.python.histories import appending
from meshdsl.frontends.numpy.python.iterations import traced_range
from meshdsl.frontends.numpy.python.loops import warn_of_unrolling
from meshdsl.frontends.numpy.recording import active, current, refuse, retrace_with
from meshdsl.frontends.numpy.sites import LoopSite
from meshdsl.frontends.numpy.sparse.constructors import constructing
from meshdsl.frontends.numpy.sparse.functions import solving
from meshdsl.frontends.numpy.sparse.scipy_patching import is_sparse_class
from meshdsl.frontends.python_code import instructions
from meshdsl.frontends.python_source.conversion import converted

_STATELESS = frozenset([
    "abc", "builtins", "cmath", "collections", "contextlib", "copy", "dataclasses", "enum", "functools",
    "itertools", "logging", "math", "meshdsl", "numpy", "operator", "pathlib", "posixpath", "scipy", "time",
    "types", "typing", "warnings", "_collections", "_functools", "_io", "_operator", "_warnings",
])  # fmt: skip
"""Packages whose results follow from their arguments, or from state that a snapshot sees."""
_MANY_OPS = 500


def _type(*args: Any, **kwargs: Any) -> Any:
    return args[0].__class__ if len(args) == 1 and type(args[0]) is Traced else type(*args, **kwargs)


def _exit(code: object = None) -> NoReturn:
    """The real ones do more, though no run may get here: they close standard input, or end the job."""
    raise SystemExit(code)


_STAND_INS = BUILTINS | {id(range): traced_range, id(type): _type}


def stand_in(function: Any, runtime: ModuleType) -> Any:
    if (trace := active()) is None:
        return function
    for table in (_STAND_INS, CALL_PROXIES, PROXIES):
        if id(function) in table:
            return table[id(function)]
    kind, inner = type(function), partial(stand_in, runtime=runtime)
    if kind is FunctionType and trace.is_users(function.__globals__):
        return converted(function, runtime) or _as_it_is(function)
    if function is sys.exit or kind.__name__ == "Quitter":
        return _exit
    if is_sparse_class(function):
        return constructing(function)
    if kind is BuiltinMethodType and type(function.__self__).__name__ == "SuperLU":
        return solving(function)
    if function is np.apply_along_axis:
        return partial(apply_along_axis, inner)
    if kind is BuiltinMethodType and type(function.__self__) is np.ufunc:
        return lifting(function)
    if kind is MethodType and _is_users(function.__func__):
        return MethodType(inner(function.__func__), function.__self__)
    if kind is BuiltinMethodType and type(function.__self__) is list and function.__name__ == "append":
        return appending(function.__self__)
    if (
        kind is BuiltinMethodType
        and type(function.__self__) is io.TextIOWrapper
        and "write" in function.__name__
    ):
        return writing_text(function)
    if kind is partial:
        return partial(inner(function.func), *function.args, **function.keywords)
    if _is_users(method := inspect.getattr_static(kind, "__call__", None)):
        return MethodType(inner(method), function)
    is_plain_class = (
        issubclass(kind, type) and kind.__call__ is type.__call__ and function.__new__ is object.__new__
    )
    if is_plain_class and _is_users(function.__init__) and not inspect.isabstract(function):
        return partial(_construct, function, inner(function.__init__))
    return function if not trace.loop_origins or _is_stateless(function) else _stateful(function)


def _stateful(function: Any) -> Callable[..., Any]:
    """For a call in a loop's body, which may give something else each time."""
    action = f"calls {getattr(function, '__qualname__', type(function).__name__)}, which may keep state"
    unroll_enclosing_loops(action)

    def call(*args: Any, **kwargs: Any) -> Any:
        if (result := function(*args, **kwargs)) is not None and not is_traced(result):
            refuse(
                f"this {action}, in a loop that ends on data and so is traced once. Call it before the loop."
            )
        return result

    return call


def _as_it_is(function: FunctionType) -> Callable[..., Any]:
    """For a function without source, whose loops unroll unseen."""
    jumps = (each for each in instructions(function.__code__) if "BACKWARD" in each.opname)
    if not (line := min((each.positions.lineno or 0 for each in jumps if each.positions), default=0)):
        return function

    def call(*args: Any, **kwargs: Any) -> Any:
        ops = current().blocks[-1].ops
        first, result = len(ops), function(*args, **kwargs)
        if len(ops) - first > _MANY_OPS:
            where = Location(function.__code__.co_filename, line)
            warn_of_unrolling(where, "its source can't be read. Put it in a file, or use md.loop")
        return result

    return call


def _is_users(function: Any) -> bool:
    return type(function) is FunctionType and current().is_users(function.__globals__)


def _construct(kind: type, initialise: Callable[..., None], /, *args: Any, **kwargs: Any) -> Any:
    instance: object = object.__new__(kind)
    initialise(instance, *args, **kwargs)
    return instance


def _is_stateless(function: Any) -> bool:
    name = getattr(function, "__module__", None) or type(getattr(function, "__self__", function)).__module__
    if name in sys.modules and current().is_users(vars(sys.modules[name])):
        return True
    package = name.partition(".")[0]
    is_sampler = package == "scipy" and type(function) is MethodType  # As those of `scipy.stats` are.
    is_sampler &= not name.startswith("scipy.sparse._")
    return package in _STATELESS and not is_sampler and function is not open and function is not input


def unroll_enclosing_loops(action: str) -> None:
    """Those that can. It returns if the only ones left end on data."""
    where = here()
    for site in current().loop_origins:
        if isinstance(site, LoopSite):
            retrace_with(frozenset([site]), f"line {where.line if where else 0} {action}")
