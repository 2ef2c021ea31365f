"""Read the entry function of a source."""

from collections.abc import Sequence
from dataclasses import dataclass

from meshdsl.errors import Location
from meshdsl.frontends.mlir.reading import (
    annotations,
    branches,
    calls,
    dma,
    elementwise,
    loops,
    memory,
    movement,
    parallel,
    structured,
)
from meshdsl.frontends.mlir.reading.reader import Meaning, Name, Reader
from meshdsl.frontends.mlir.reading.views import Irregular, View
from meshdsl.frontends.mlir.sharding_attributes import boundary_shardings
from meshdsl.frontends.mlir.source import Module, terminator
from meshdsl.graph.ir import Annotation
from meshdsl.graph.signature import Formal
from meshdsl.graph.statements import Body, Buffer, Declare, written
from meshdsl.graph.transforms.bounds_checks import with_view_checks_settled
from meshdsl.scalar.expressions import constant
from meshdsl.support.element_types import Array

_HANDLERS = (
    branches.HANDLERS
    | calls.HANDLERS
    | dma.HANDLERS
    | elementwise.HANDLERS
    | loops.HANDLERS
    | memory.HANDLERS
    | movement.HANDLERS
    | parallel.HANDLERS
    | structured.HANDLERS
)


@dataclass(frozen=True)
class Function:
    arguments: tuple[Buffer, ...]
    parameters: dict[Buffer, Array]
    body: Body
    results: tuple[Buffer, ...]
    names: tuple[Name, ...]
    annotations: tuple[Annotation, ...]


@dataclass(frozen=True)
class Obstacle:
    """Why a function has no description as kernels."""

    reason: str
    location: Location


def read_function(
    module: Module, formals: Sequence[Formal], kept: frozenset[str], with_shardings: bool
) -> Function | Obstacle:
    handlers = _HANDLERS | (annotations.HANDLERS if with_shardings else annotations.IGNORING_HANDLERS)
    reader = Reader(module, handlers, kept, module.location(module.entry), with_shardings)
    buffers = tuple(formal.buffer() for formal in formals)
    blocks = module.entry.regions[0].blocks
    try:
        if len(blocks) > 1:
            raise Irregular("it jumps between blocks")
        arguments = [_argument(reader, *pair) for pair in zip(formals, buffers, strict=True)]
        for at, buffer in enumerate(buffers):
            reader.annotate(buffer, boundary_shardings(module.entry, "arg_attrs", at), buffer.location)
        meanings = reader.read_block(blocks[0], arguments)
        values = terminator(blocks[0]).operands
        results = tuple(
            _result(reader, meaning, module.name(value))
            for meaning, value in zip(meanings, values, strict=True)
        )
        taken = {*buffers, *reader.parameters, *(each.buffer for each in reader.annotations)}
        results = tuple(
            _annotated(reader, at, buffer, buffer in taken or results.count(buffer) > 1)
            for at, buffer in enumerate(results)
        )
    except Irregular as irregular:
        return Obstacle(str(irregular), reader.location)
    return Function(
        buffers,
        reader.parameters,
        (
            *map(Declare, reader.scratch_globals.values()),
            *with_view_checks_settled(tuple(reader.statements)),
            *reader.epilogue,
        ),
        results,
        tuple(reader.names),
        tuple(reader.annotations),
    )


def _argument(reader: Reader, formal: Formal, buffer: Buffer) -> Meaning:
    if formal.kind != "scalar":
        return View.of(buffer)
    reader.names.append(Name(formal.name, formal.location, buffer))
    return reader.load(View.of(buffer)) if formal.value is None else constant(formal.value, formal.element)


def _annotated(reader: Reader, position: int, result: Buffer, is_shared: bool) -> Buffer:
    """A result's sharding must not bind whatever else has its buffer."""
    shardings = boundary_shardings(reader.module.entry, "res_attrs", position)
    if shardings and is_shared and reader.with_shardings:
        result = reader.duplicate(View.of(result), f"result{position}").buffer
    reader.annotate(result, shardings, reader.location)
    return result


def _result(reader: Reader, meaning: Meaning, name: str) -> Buffer:
    if isinstance(meaning, View) and meaning.plain:
        return (
            reader.duplicate(meaning, name) if meaning.buffer in written(reader.epilogue) else meaning
        ).buffer
    if isinstance(meaning, View):
        result = reader.materialise(meaning.fixed(), name)
        reader.names = [
            each._replace(buffer=result.buffer) if each.name == name and not each.buffer else each
            for each in reader.names
        ]
    else:
        result = reader.declare(name, (), meaning.type)
        reader.store(result, (), meaning)
        reader.names.append(Name(name, reader.location, result.buffer))
    return result.buffer
