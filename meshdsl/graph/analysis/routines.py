"""Describe a call of a routine as a kernel with a `RoutineBody`."""

from collections.abc import Callable, Sequence

from meshdsl.graph.analysis.reductions import ARG_REDUCTION, ROUTINE_MERGE, addition
from meshdsl.graph.kernels import (
    AccessMap,
    Kernel,
    KernelOutput,
    Kind,
    Loop,
    Operand,
    RoutineBody,
    Subscript,
    Tensor,
    full_map,
)
from meshdsl.graph.routines.routine import RoutineCall, RoutineDim
from meshdsl.graph.statements import Buffer, Invoke


def as_routine_kernel(statement: Invoke, tensor_of: Callable[[Buffer], Tensor]) -> Kernel:
    call = statement.call
    inputs = tuple(
        Operand(tensor_of(buffer), (_access_map(call, dims),))
        for buffer, dims in zip(statement.inputs, call.inputs, strict=True)
    )
    return Kernel(
        statement.outputs[0].name.partition("#")[0],
        statement.location,
        tuple(_loop(statement, at) for at in range(len(call.loops))),
        inputs,
        tuple(_output(statement, at, tensor_of(buffer)) for at, buffer in enumerate(statement.outputs)),
        call.routine.operations(statement.types),
        RoutineBody(call),
    )


def _access_map(call: RoutineCall, dims: Sequence[RoutineDim]) -> AccessMap:
    """A whole loop that indexes two dimensions, as in `nn`, stands for all of both, and for no diagonal."""
    return tuple(
        Subscript((), 0, call.loops[loop].extent + halo - 1)
        if loop in dict(dims[:at])
        else Subscript(((loop, 1),), 0, halo)
        for at, (loop, halo) in enumerate(dims)
    ) or full_map((1,))


def _loop(statement: Invoke, at: int) -> Loop:
    call, (name, extent, is_whole) = statement.call, statement.call.loops[at]
    if is_whole:
        reason = f"{call.routine.title} needs all of it at once"
        return Loop(name, range(extent), "sequential", statement.location, reason)
    is_kept = all(at in dict(dims) for dims in call.outputs)
    kind: Kind = "coupled" if name == call.routine.coupled else "parallel" if is_kept else "reduction"
    return Loop(name, range(extent), kind, statement.location)


def _output(statement: Invoke, at: int, start: Tensor) -> KernelOutput:
    call, buffer = statement.call, statement.outputs[at]
    access = _access_map(call, dims := call.outputs[at])
    combiner = ROUTINE_MERGE if call.routine.merges else addition(buffer.element)
    lacked = {loop.name for number, loop in enumerate(call.loops) if number not in dict(dims)}
    # The planner prices the merging of what the ranks have found as it does an argmax's.
    selection = ARG_REDUCTION if call.routine.coupled in lacked else None
    return KernelOutput(
        start,
        () if start.undefined else (access,),
        Tensor(buffer),
        access,
        owners={loop: dim for dim, (loop, _) in enumerate(dims) if not call.loops[loop].is_whole},
        overwrites=True,
        combiner=combiner if call.summed_loops(at) else selection,
    )
