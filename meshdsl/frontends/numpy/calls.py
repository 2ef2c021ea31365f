"""Call a function on traced arrays, and again to verify that it is pure and deterministic."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from meshdsl.errors import Error, Location
from meshdsl.frontends.numpy.arrays import PYTHON_NUMBERS, Traced, check_dtype, with_static_shape, wrap_value
from meshdsl.frontends.numpy.conventions import CallingConvention
from meshdsl.frontends.numpy.dispatch import origins_of
from meshdsl.frontends.numpy.layouts import row_major
from meshdsl.frontends.numpy.library.masks import as_result
from meshdsl.frontends.numpy.output import capturing_output
from meshdsl.frontends.numpy.python.runtime import callee, deeper_stack
from meshdsl.frontends.numpy.recording import (
    DATA,
    current,
    recording_call,
    reraising_uncatchable,
    retrace_with,
)
from meshdsl.frontends.numpy.sparse.matrices import TracedSparse
from meshdsl.frontends.numpy.state.equivalence import effects, first_difference
from meshdsl.frontends.numpy.state.numpy_patching import TRACE_LOCK, patching_numpy
from meshdsl.frontends.numpy.state.side_effects import changes_value, newly_traced, snapshot_of
from meshdsl.frontends.numpy.state.varying_output import reconcile_outputs
from meshdsl.frontends.python_state.closure_scan import Reach
from meshdsl.frontends.python_state.places import UNBOUND
from meshdsl.frontends.python_state.snapshot import Change, Snapshot
from meshdsl.graph.signature import Preconditions, ResultMask, Spec
from meshdsl.scalar.evaluation import wrapped
from meshdsl.scalar.expressions import Symbol
from meshdsl.support.sparse import SparseParts, is_sparse, sparse_parts
from meshdsl.tensor.dtypes import element_type
from meshdsl.tensor.ir import AssertOp, FunctionArgument, GenerateOp, Op, Value
from meshdsl.tensor.ops.scalars import compare_floats, literal

_ENTROPY = ("Random", "SystemRandom", "RandomState", "SeedSequence", "MT19937", "PCG64", "PCG64DXSM",
            "Philox", "SFC64", "urandom", "secrets", "uuid4")  # fmt: skip
"""A function that uses these may be random, and yet agree in two calls. So it is called more often."""
_MOST_REPEATS = 24
_SECONDS_OF_REPEATS = 1.0
_ARITHMETIC_ERRORS = ("ZeroDivisionError", "FloatingPointError", "ArithmeticError", "Exception")


@dataclass
class TracedInput:
    argument: FunctionArgument
    example: Any
    given: Any
    """What the function gets, or the values of that."""
    fixed: int | None = None
    matrix: TracedSparse | None = None
    pattern: str | None = None

    @property
    def final(self) -> Value | None:
        updated = isinstance(self.given, Traced) and self.given.storage.writes
        return self.given.storage.current if updated else None

    def preconditions(self, fixed_layouts: frozenset[str]) -> Preconditions:
        strides = self.given.element_strides if self.argument.name in fixed_layouts else None
        return Preconditions(self.argument.dtype.name, strides, self.fixed, self.pattern)


@dataclass
class TracedCall:
    inputs: list[TracedInput]
    results: list[Value]
    masks: tuple[ResultMask, ...]
    ops: list[Op]

    @property
    def outcome(self) -> list[Any]:
        return [self.results, [each.final for each in self.inputs], effects(self.ops)]


def recorded_call(function: Callable[..., Any], arguments: CallingConvention, where: Location) -> TracedCall:
    """A function that is refused, or must be traced anew, leaves its surroundings as they were."""
    with TRACE_LOCK:
        before = snapshot_of(reach := Reach(function, arguments.statics))
        current().memoized, current().is_users = reach.memoized, reach.is_users
        current().catches_arithmetic = reach.mentions(_ARITHMETIC_ERRORS)
        current().checks_divisions = current().catches_arithmetic or arguments.frees_integers
        try:
            call = _call(function, arguments, where, reach)
            if changes := before.changes():
                _check_kept_arrays(changes, where)
                reach = Reach(function, arguments.statics)
            between = snapshot_of(reach) if changes else before
            deadline = time.process_time() + _SECONDS_OF_REPEATS
            for _ in range(_MOST_REPEATS if reach.mentions(_ENTROPY) else 1):
                _repeat(call, lambda: _call(function, arguments, where, reach), between, where)
                if time.process_time() > deadline:
                    break
        except BaseException:
            before.restore()
            raise
        # Traced arrays are of no use after the trace, and would break the function on plain ones.
        before.restore(newly_traced)
        return call


def _call(
    function: Callable[..., Any], arguments: CallingConvention, where: Location, reach: Reach
) -> TracedCall:
    steps = current().blocks[0].ops
    start = len(steps)
    with recording_call("md.trace", where):
        inputs = [_input(*leaf, arguments.frees_integers) for leaf in arguments.leaves(reach)]
    with arguments.passing([each.given if each.matrix is None else each.matrix for each in inputs]) as (
        given,
        keywords,
    ):
        with patching_numpy(reach), capturing_output(reach), deeper_stack(), reraising_uncatchable():
            returned = callee(function)(*given, **keywords)
        outputs = arguments.results(returned, where)
    with recording_call("result", where):
        results, masks = _results(outputs)
        for each in inputs:
            if isinstance(each.given, Traced):
                each.given.value()  # The caller reads it.
    while current().final_checks:
        current().final_checks.pop()()
    return TracedCall(inputs, results, masks, steps[start:])


def _results(outputs: Sequence[Any]) -> tuple[list[Value], tuple[ResultMask, ...]]:
    """A selection leaves the program whole, and its mask comes after all results."""
    selections = {at: found for at, each in enumerate(outputs) if (found := as_result(each)) is not None}
    arrays = [selections[at].values if at in selections else each for at, each in enumerate(outputs)]
    values = [with_static_shape(x).value() for x in (*arrays, *(each.mask for each in selections.values()))]
    return values, tuple(ResultMask(at, each.place) for at, each in selections.items())


def _repeat(first: TracedCall, call: Callable[[], TracedCall], between: Snapshot, where: Location) -> None:
    """The first call may fill caches. The second must change nothing, and record the same."""
    trace = current()
    block, trace.is_repeating = trace.blocks[0], True
    count = len(block.ops)
    try:
        second = call()
        _check_kept_arrays(changes := between.changes(), where)
        for change in changes:
            if changes_value(change):
                _refuse_change(change.path, where)
    except Error:
        raise
    except Exception as error:
        _refuse_variation(f"fails when it is called again ({error!r})", where)
    finally:
        between.restore()
    reconcile_outputs(first.ops, second.ops)
    if (around := first_difference(first.outcome, second.outcome, block)) is not None:
        _refuse_variation(
            "computes something else each time that it, or a loop's body, is run",
            next((each.location for each in around if each.location), where),
        )
    del block.ops[count:]


def _check_kept_arrays(changes: Sequence[Change], where: Location) -> None:
    """A cache may be given constants, and is emptied afterwards. Anything else must get plain arrays."""
    for change in changes:
        if not (traced := newly_traced(change)):
            continue
        origins = origins_of(traced)
        is_data = any(each == DATA or (isinstance(each, tuple) and each[0] == "argument") for each in origins)
        if is_data or (change.old is not None and change.old is not UNBOUND):
            retrace_with(frozenset() if is_data else origins)
            _refuse_change(change.path, where)


def _refuse_change(name: str, where: Location) -> NoReturn:
    raise Error(
        f'this function changes "{name}", which a program can\'t do, so the change would be lost. '
        "Pass that state as an argument, and return its new value or update it in place. Make scratch "
        "objects inside the function, and draw random numbers with md.random.",
        where,
    )


def _refuse_variation(what: str, where: Location) -> NoReturn:
    raise Error(
        f"this function {what}, but a program would repeat the first time. Pass in what varies, such as "
        "the time or an iterator's items, and draw random numbers with md.random.",
        where,
    )


def _input(name: str, example: Any, frees_integers: bool) -> TracedInput:
    if is_sparse(example):
        return _sparse_input(name, sparse_parts(example, name, current().location))
    trace, like = current(), example if isinstance(example, Spec) else np.asarray(example)
    check_dtype(like.dtype)
    element, is_number = element_type(like.dtype), not isinstance(example, np.ndarray | Spec)
    is_scalar = not like.shape and not isinstance(example, np.ndarray)
    argument = FunctionArgument(
        like.shape, like.dtype.newbyteorder("="), Symbol(element, name) if is_scalar else None
    )
    argument.name, argument.label = name, f"{name}#1"
    origin = ("argument", name) if is_number and like.dtype.kind != "c" else DATA
    if is_number and like.dtype.kind in "biu":
        if like.dtype.kind == "b" or not frees_integers or origin in trace.decisions:
            return TracedInput(argument, example, example, wrapped(int(example), element))
        trace.free_integers |= {origin}
    elif argument.symbol and origin in trace.decisions:
        expected = argument.symbol if np.isnan(example) else literal(example, like.dtype)
        same = compare_floats("une" if np.isnan(example) else "oeq", argument.symbol, expected)
        message = f'the function was traced for "{name}" = {example}, whose value it needs. Trace it again'
        AssertOp(same, message)
        return TracedInput(argument, example, example)
    trace.origins = frozenset([origin])
    if argument.symbol:
        value = GenerateOp((), like.dtype, argument.symbol, inline=True)
        return TracedInput(
            argument, example, wrap_value(value, "python" if type(example) in PYTHON_NUMBERS else "scalar")
        )
    array = wrap_value(argument, "array", _element_strides(example))
    array.storage.name, array.aliases.laid_out_by = name, frozenset([name] if array.size > 1 else [])
    return TracedInput(argument, example, array)


def _sparse_input(name: str, parts: SparseParts) -> TracedInput:
    """Only its values are an argument."""
    values = _input(f"{name}.data", parts.values, frees_integers=False)
    values.given.aliases.laid_out_by = frozenset()
    matrix = TracedSparse.of(replace(parts, values=values.given), name)
    matrix.is_argument = True
    return replace(values, matrix=matrix, pattern=parts.pattern.signature)


def _element_strides(example: Any) -> tuple[int, ...]:
    """The example's layout decides whether reshaping it gives a view."""
    if not isinstance(example, np.ndarray):
        return row_major(example.shape)
    if any(size > 1 and not stride for size, stride in zip(example.shape, example.strides, strict=True)):
        return row_major(example.shape)
    return tuple(stride // example.itemsize for stride in example.strides)
