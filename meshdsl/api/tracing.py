"""Programs from NumPy code."""

import json
from collections.abc import Callable
from typing import Any

from meshdsl.api.program import Program
from meshdsl.errors import Error, caller
from meshdsl.frontends.numpy.arrays import Traced
from meshdsl.frontends.numpy.dispatch import record
from meshdsl.frontends.numpy.recording import refuse
from meshdsl.frontends.numpy.sharding import annotated
from meshdsl.frontends.numpy.tracer import traced_function
from meshdsl.schedule.directives import AUTO, Shard


def trace(function: Callable[..., Any], *args: Any) -> Program:
    """Make a program of a NumPy function, by calling it on arrays that record what is done to them.

    Args:
        function: It returns its results, or updates its arguments in place.
        *args: An example of each argument: an array, `md.spec(shape, dtype)` or a number, or a tuple, list or
            dictionary of them. Integers are fixed to their values, as by `program.specialize`.

    Returns:
        The program for arguments of these shapes and types.

    Example:
        >>> def energy(u):
        ...     return (u * u).sum()
        >>> md.trace(energy, md.spec((1000,), "float32"))
        <Program energy(u) from ...>
    """
    if not callable(function):
        raise Error(
            f"md.trace takes a function, not {type(function).__name__}. Write md.trace(f, x).", caller()
        )
    return Program(traced_function(function, args))


def shard_traced(array: Traced, directive: Shard) -> Any:
    if directive.at is not None:
        refuse("at= is for a named tensor. Shard the array just before its use instead.")
    if len(directive.dims) != array.ndim:
        refuse(
            f"this array has {array.ndim} dimensions, but shard() was given {len(directive.dims)}. "
            "Give one entry for each, with None for unsplit."
        )
    dims = [None if entry is AUTO else list(entry) for entry in directive.dims]
    sharding = {"dims": dims, "sizes": dict(directive.sizes), "reverse": directive.reverse}
    return record("mesh.shard", annotated, array, json.dumps(sharding))
