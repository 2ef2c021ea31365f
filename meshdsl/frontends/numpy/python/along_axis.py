"""`np.apply_along_axis`, as a loop over the lines of an array."""

from collections.abc import Callable
from typing import Any

import numpy as np

from meshdsl.frontends.numpy.arrays import lift
from meshdsl.frontends.numpy.dispatch import Function, is_traced, record
from meshdsl.frontends.numpy.loop_tracer import LoopTracer


def apply_along_axis(
    rewritten: Callable[[Function], Function],
    func1d: Function,
    axis: int,
    arr: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if not is_traced(arr):
        return np.apply_along_axis(func1d, axis, arr, *args, **kwargs)
    turned, function = np.moveaxis(record("np.apply_along_axis", lift, arr), axis, -1), rewritten(func1d)
    lines = turned.copy().reshape(-1, turned.shape[-1])
    lines.read_only = "a line of np.apply_along_axis. Update a copy"

    def step(index: Any, state: None, lines: Any) -> tuple[None, Any]:
        return None, record("np.apply_along_axis", lift, function(lines[index], *args, **kwargs))

    _, results = LoopTracer("np.apply_along_axis", func1d, None, "line", "state").trace_scan(
        len(lines), step, lines
    )
    first, count = axis % turned.ndim, results.ndim - 1
    results = results.reshape(turned.shape[:-1] + results.shape[1:])
    return np.moveaxis(results, range(-count, 0), range(first, first + count))
