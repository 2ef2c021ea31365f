"""Make the runtime's `Job` from an SPMD program."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from meshdsl.emit.driver import entry_name
from meshdsl.graph.ir import Graph
from meshdsl.graph.signature import Formal
from meshdsl.graph.transforms.dead_code import overwritten_arguments
from meshdsl.runtime.job import Job, JobBuffer, Role, Threads
from meshdsl.spmd.ir import SpmdArgument, SpmdProgram, SpmdValue


def job_of(
    program: SpmdProgram,
    formals: Sequence[Formal],
    graph: Graph,
    spmd: Callable[[], str],
    ranks: int,
    script: str,
    threads: Threads,
) -> Job:
    overwritten = overwritten_arguments(graph)
    buffers = [
        *(
            replace(
                _buffer(port.given, "mutable" if port.final else "input", port),
                preconditions=formal.preconditions,
                is_overwritten=argument.tensor in overwritten,
            )
            for port, formal, argument in zip(program.arguments, formals, graph.arguments, strict=True)
        ),
        *(_buffer(port.given, "parameter", port) for port in program.parameters),
        *(_buffer(result, "result") for result in program.results),
    ]
    return Job(spmd, entry_name(program), tuple(buffers), ranks, script, threads)


def _buffer(local: SpmdValue, role: Role, port: SpmdArgument | None = None) -> JobBuffer:
    assert local.sharding
    source = local.tensor.buffer
    shape, data = () if source.dimensionless else source.shape, port.argument.data if port else None
    return JobBuffer(
        source.name,
        role,
        shape,
        source.element,
        local.sharding.owned,
        local.storage.boxes,
        source.location,
        data,
    )
