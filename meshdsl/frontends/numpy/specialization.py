"""Trace a function for one kind of call, and record what later calls must share with that one."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from meshdsl.frontends.numpy.arrays import Traced
from meshdsl.frontends.numpy.calls import TracedInput
from meshdsl.frontends.numpy.python_calls import NUMBERS, OutcomeTemplate, PythonObjects
from meshdsl.frontends.numpy.tracer import trace_call
from meshdsl.frontends.python_state.closure_scan import package_of
from meshdsl.frontends.python_state.guards import Guard
from meshdsl.frontends.python_state.object_graphs import Flattened
from meshdsl.tensor.elements import tensors_in
from meshdsl.tensor.ir import TensorFunction
from meshdsl.tensor.traversal import expressions, operands, walk


@dataclass(frozen=True, eq=False)
class Specialization:
    """It holds for arguments of the same structure, shapes, types and layouts."""

    positions: list[int]
    """Of the leaves that are the program's arguments."""
    updated: list[int]
    fixed: dict[int, str]
    """The numbers whose values were needed, as texts: those tell -0.0 from 0.0, and NaN from nothing."""
    guard: Guard
    outcome: OutcomeTemplate

    def has_numbers_of(self, arguments: Flattened) -> bool:
        return all(repr(arguments.leaves[at]) == text for at, text in self.fixed.items())

    def is_current(self, arguments: Flattened) -> bool:
        updated = (each for at in self.updated if isinstance(each := arguments.leaves[at], np.ndarray))
        return self.guard.holds(arguments.containers, updated)


def specialized(
    function: Callable[..., Any], arguments: Flattened, examples: Sequence[Any], keywords: Sequence[str]
) -> tuple[TensorFunction, Specialization]:
    """There is an example for each leaf. The last roots of the arguments are passed by the keywords."""
    convention = PythonObjects(arguments, examples, keywords, package_of(function))
    traced, inputs = _with_fewest_fixed(function, convention)
    by_position = dict(zip(convention.positions, inputs, strict=True))
    used = _used(traced)
    # An object may hold much that this function has no use for.
    positions = [
        at
        for at, each in by_position.items()
        if at not in arguments.attributes or each.argument in used or each.argument.symbol in used
    ]
    return replace(traced, arguments=[by_position[at].argument for at in positions]), Specialization(
        positions,
        [at for at, each in by_position.items() if each.argument.final],
        {at: repr(each.given) for at, each in by_position.items() if not isinstance(each.given, Traced)},
        Guard(function, arguments.statics, arguments.containers),
        convention.outcome,
    )


def _with_fewest_fixed(
    function: Callable[..., Any], convention: PythonObjects
) -> tuple[TensorFunction, list[TracedInput]]:
    """A traced number can't do all that a plain one can, and not every failure tells which number it was."""
    *hopeful, last = dict.fromkeys(
        [frozenset(), convention.origins(int, np.integer), convention.origins(*NUMBERS)]
    )
    for fixed in hopeful:
        with suppress(Exception):
            return trace_call(function, convention, fixed)
    return trace_call(function, convention, last)


def _used(function: TensorFunction) -> set[object]:
    used: set[object] = {*function.live_out, *(each for each in function.arguments if each.final)}
    for op in walk(function.body):
        used.update(operands(op), tensors_in(expressions(op)), *(each.leaves for each in expressions(op)))
    return used
