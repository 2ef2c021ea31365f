"""Evaluate the points of a sweep, and turn each result or error into a row."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from meshdsl.api.comparing import cost_row
from meshdsl.api.planning import Plan
from meshdsl.collectives.selection import Exchange
from meshdsl.errors import Error, caller
from meshdsl.report.sweeps.columns import Row
from meshdsl.report.text import axis_sizes
from meshdsl.support.progress import activity, with_progress

Result = TypeVar("Result")


def attempt(make: Callable[[Any], Result], point: object) -> Result | Error:
    try:
        return make(point)
    except Error as refusal:
        return refusal


def swept(work: Callable[[Any], Result], points: Sequence[Any], progress: bool) -> list[Result]:
    with activity("sweeping", shown=progress):
        return [work(each) for each in with_progress(points, "point")]


def attempts(make: Callable[[Any], object], points: Sequence[Any], progress: bool) -> list[object]:
    """Each point's result or error. An error that all points share is raised."""
    results = swept(partial(attempt, make), points, progress)
    messages = {each.message if isinstance(each, Error) else None for each in results}
    if len(results) > 1 and len(messages) == 1 and isinstance(results[0], Error):
        raise results[0]
    return results


def result_row(result: object) -> Row:
    if isinstance(result, Error):
        return {"seconds": None, "reason": result.message}
    return _figures(result) | {"reason": None}


def _figures(result: object) -> Row:
    match result:
        case Plan():
            return {"mesh": axis_sizes(result.mesh.axes), "ranks": result.mesh.size, **cost_row(result)}
        case Exchange():
            return {
                "algorithm": result.algorithm,
                "seconds": result.seconds,
                "lower_bound": result.lower_bound,
                "bytes_sent": result.nbytes,
                "bottleneck": result.bottleneck,
            }
        case Mapping():
            return {str(name): value for name, value in result.items()}
    raise Error(
        f"the function gave {type(result).__name__}. Return a plan, a collective, a search or a dict.",
        caller(),
    )


def without_errors(results: Sequence[object]) -> list[object]:
    return [None if isinstance(each, Error) else each for each in results]


def values_of(name: str, values: object) -> list[Any]:
    """A parameter's values as a list, also if there is only one."""
    is_several = isinstance(values, Iterable) and not isinstance(values, str)
    if not (listed := list(values) if is_several else [values]):  # type: ignore[call-overload]
        raise Error(f"{name}= is empty. List at least one value.", caller())
    return [each.item() if isinstance(each, np.generic) else each for each in listed]
