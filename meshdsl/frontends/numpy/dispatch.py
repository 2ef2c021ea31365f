"""From a call of NumPy to the function that records it."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NoReturn, TypeVar

import numpy as np

from meshdsl.frontends.numpy.frames import assigned_variable
from meshdsl.frontends.numpy.recording import DATA, Origins, current, recording_call, refuse, retrace_with
from meshdsl.tensor.sizes import fits

Function = Callable[..., Any]
Implementation = TypeVar("Implementation", bound=Function)

IMPLEMENTATIONS: dict[Function, Function] = {}
SCIPY_IMPLEMENTATIONS: dict[str, Function] = {}
"""By name, such as `linalg.solve`, as SciPy need not be installed."""
_TAKING_VALUES = (np.where, np.clip, np.full, np.full_like, np.copyto)
"""Their integers are only computed with."""
_signature = cache(inspect.signature)


class TracedBase:
    """The base of all that stands for an array while tracing: arrays, and selections by a mask."""

    dtype: np.dtype[Any]

    def origins(self) -> Origins:
        raise NotImplementedError

    def as_array(self) -> Any:
        return self

    def as_selection(self) -> Any:
        """What `np.array` makes of it, if its length is data."""

    def parts(self) -> Sequence[Any]:
        """The results of a program that stand for it."""
        return [self]

    def length(self) -> Any:
        """What `len` gives, which may be a traced integer."""
        return len(self)  # type: ignore[arg-type]

    def try_to_fix_shape(self) -> None:
        """Starts the trace over, if that can make its shape static."""

    def set_name(self, name: str) -> None:
        """Names it after the variable that it is assigned to."""

    def note_layout(self, function: Function, options: Mapping[str, Any], result: Any) -> None:
        """Records that a function was called on it, whose result may depend on its memory layout."""


def implements(*functions: Function) -> Callable[[Implementation], Implementation]:
    def register(implementation: Implementation) -> Implementation:
        IMPLEMENTATIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def implements_scipy(name: str) -> Callable[[Implementation], Implementation]:
    def register(implementation: Implementation) -> Implementation:
        SCIPY_IMPLEMENTATIONS[name] = implementation
        return implementation

    return register


def record(name: str, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Runs a function as one call of the user's, whose result gets the name of its variable."""
    with recording_call(name) as outermost:
        try:
            result = function(*args, **kwargs)
        except (ValueError, IndexError):  # Lengths that change at run time may only seem to disagree.
            for each in traced_in((args, kwargs)):
                each.try_to_fix_shape()
            raise
        if outermost and isinstance(result, TracedBase) and (variable := assigned_variable()):
            result.set_name(variable)
        return result


def name_of(function: Function) -> str:
    return f"{getattr(function, '__module__', 'numpy')}.{function.__name__}".replace("numpy", "np", 1)


def dispatch(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    name = name_of(function)
    if (implementation := IMPLEMENTATIONS.get(function)) is None:
        unsupported(name, args, kwargs)
    return call_implementation(name, function, implementation, args, kwargs)


def call_implementation(
    name: str, function: Function, implementation: Function, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    args, options = _normalized(function, implementation, args, kwargs)
    if function not in _TAKING_VALUES and not current().call:
        fix_integer_arguments((args[1:], options))
    out = options.pop("out", None)
    try:
        bound = _signature(implementation).bind(*args, **options)
    except TypeError:
        known = _signature(implementation).parameters
        odd = [f"{key}=" for key in options if key not in known]
        unsupported(f"{name} with {', '.join(odd) or 'these arguments'}", args, kwargs)

    def run(args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        result = implementation(*args, **options)
        if args and isinstance(args[0], TracedBase) and current().call == name:
            bound.apply_defaults()
            args[0].note_layout(function, bound.arguments, result)
        return result if out is None else write_out(out, result)

    return record(name, run, args, options)


def _normalized(
    function: Function, implementation: Function, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Sequence[Any], dict[str, Any]]:
    """Turns `out` and what follows it into keywords, and drops the unknown ones that have NumPy's default."""
    known, theirs = _signature(implementation).parameters, parameters(function)
    names = [name for name, each in theirs.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    count = names.index("out") if "out" in names and len(args) <= len(names) else len(args)
    options = dict(zip(names[count:], args[count:], strict=False)) | dict(kwargs)
    defaults = {name: each.default for name, each in theirs.items() if name not in known}
    return args[:count], {
        name: value
        for name, value in options.items()
        if value is not np._NoValue and value is not defaults.get(name, np._NoValue)
    }


@cache
def parameters(function: Function) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except (ValueError, TypeError):  # Those in C or Fortran may have no signature.
        return {}


def write_out(out: Any, result: Any) -> Any:
    """Writes a result to `out=`."""
    if not fits(result.shape, out.shape):
        raise ValueError(f"a result of shape {result.shape} doesn't fit an output of shape {out.shape}")
    IMPLEMENTATIONS[np.copyto](out, result, casting="unsafe")
    return out


def unsupported(name: str, *operands: Any) -> NoReturn:
    refuse(
        f"{name} can't be traced. Write it with the functions that docs/tracing.md lists, "
        "or compute it outside and pass the result in.",
        origins_of(operands),
    )


def fix_integer_arguments(operands: Any) -> None:
    """For subscripts, shifts and the like, which give far better code as constants."""
    for each in traced_in(operands) if current().free_integers else ():
        if DATA not in (origins := each.origins()) and each.dtype.kind in "iu":
            retrace_with(origins & current().free_integers)


def origins_of(operands: Any) -> Origins:
    return frozenset().union(*(each.origins() for each in traced_in(operands)))


def traced_in(nested: Any) -> Iterator[TracedBase]:
    if isinstance(nested, TracedBase):
        yield nested
    elif isinstance(nested, slice):
        yield from traced_in((nested.start, nested.stop, nested.step))
    elif isinstance(nested, list | tuple | dict):
        for each in nested.values() if isinstance(nested, dict) else nested:
            yield from traced_in(each)


def is_traced(nested: Any) -> bool:
    return any(True for _ in traced_in(nested))
