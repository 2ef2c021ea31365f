"""Branches: `scf.if` and `scf.index_switch`."""

from collections.abc import Callable, Sequence
from functools import partial

from mlir import ir

from meshdsl.frontends.mlir.reading.attributes import integers
from meshdsl.frontends.mlir.reading.calls import inline
from meshdsl.frontends.mlir.reading.reader import Handler, Meaning, Reader
from meshdsl.frontends.mlir.reading.slots import new_slot, read_slots, write_slots
from meshdsl.frontends.mlir.reading.views import View
from meshdsl.frontends.mlir.source import terminator
from meshdsl.graph.statements import If
from meshdsl.scalar.expressions import (
    Scalar,
    as_integer,
    compare,
    is_total,
    select,
)


def _if(reader: Reader, op: ir.Operation) -> list[Meaning]:
    return _branch(
        reader, op, reader.scalar(op.operands[0]), [partial(inline, reader, region) for region in op.regions]
    )


def _switch(reader: Reader, op: ir.Operation, case: int = 0) -> list[Meaning]:
    cases, (default, *regions) = integers(op, "cases"), op.regions
    if case == len(cases):
        return inline(reader, default)
    sides = partial(inline, reader, regions[case]), partial(_switch, reader, op, case + 1)
    return _branch(reader, op, compare("eq", reader.scalar(op.operands[0]), cases[case]), sides)


def _branch(
    reader: Reader, op: ir.Operation, condition: Scalar, sides: Sequence[Callable[[], list[Meaning]]]
) -> list[Meaning]:
    """Each side reads its region, and gives what that yields."""
    if (taken := as_integer(condition)) is not None:
        return sides[1 - taken]()
    bodies, yields = [], []
    for read in sides:
        with reader.nested() as body:
            yields.append(read())
        bodies.append(body)
    scalars = [[each for each in values if isinstance(each, Scalar) and is_total(each)] for values in yields]
    if not any(bodies) and scalars == yields:
        return [select(condition, *pair) for pair in zip(*scalars, strict=True)]
    slots = [_meeting_place(reader, value, yields) for value in op.results]
    for body, values in zip(bodies, yields, strict=True):
        with reader.nested() as passing:
            write_slots(reader, slots, values)
        body += passing
    reader.emit(If(condition, tuple(bodies[0]), tuple(bodies[1]), reader.location))
    return read_slots(reader, slots, list(op.results))


def _meeting_place(reader: Reader, result: ir.Value, yields: list[list[Meaning]]) -> View:
    """Where the branches leave a result: in a new buffer, unless they update one in place."""
    at = result.result_number
    first, second = (values[at] for values in yields)
    given = [terminator(region.blocks[0]).operands[at] for region in result.owner.regions]
    updates = [
        each
        for each in given
        if each in reader.carried
        and isinstance(each, ir.OpResult)
        and each.owner.operation.parent == result.owner.operation
    ]
    if (
        isinstance(first, View)
        and first is second
        and updates
        and reader.module.name(result) not in reader.kept
    ):
        if sum(isinstance(each, View) and each.buffer is first.buffer for each in yields[0]) == 1:
            reader.carried.add(result)
        return first
    return new_slot(reader, result, first)


HANDLERS: dict[str, Handler] = {"scf.if": _if, "scf.index_switch": _switch}
