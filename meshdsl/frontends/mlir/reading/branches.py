"""Branches: `scf.if` and `scf.index_switch`."""

from collections.abc import Callable, Sequence
from functools import partial

from mlir import ir

from meshdsl.frontends.mlir.reading.attributes import integers
from meshdsl.frontends.mlir.reading.calls import inline
from meshdsl.frontends.mlir.reading.reader import Handler, MlirReader
from meshdsl.graph.building.control_flow import branch
from meshdsl.graph.building.views import ScalarOrView, View
from meshdsl.mlir.traversal import terminator
from meshdsl.scalar.expressions import Scalar, compare


def _if(reader: MlirReader, op: ir.Operation) -> list[ScalarOrView]:
    return _branch(
        reader, op, reader.scalar(op.operands[0]), [partial(inline, reader, region) for region in op.regions]
    )


def _switch(reader: MlirReader, op: ir.Operation, case: int = 0) -> list[ScalarOrView]:
    cases, (default, *regions) = integers(op, "cases"), op.regions
    if case == len(cases):
        return inline(reader, default)
    sides = partial(inline, reader, regions[case]), partial(_switch, reader, op, case + 1)
    return _branch(reader, op, compare("eq", reader.scalar(op.operands[0]), cases[case]), sides)


def _branch(
    reader: MlirReader, op: ir.Operation, condition: Scalar, sides: Sequence[Callable[[], list[ScalarOrView]]]
) -> list[ScalarOrView]:
    return branch(reader, condition, sides, lambda at, yields: _result_slot(reader, op.results[at], yields))


def _result_slot(reader: MlirReader, result: ir.Value, yields: list[list[ScalarOrView]]) -> View:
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
    return reader.slot_for(result, first)


HANDLERS: dict[str, Handler] = {"scf.if": _if, "scf.index_switch": _switch}
