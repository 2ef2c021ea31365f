"""Regions that run at most once: branches, and calls, which are inlined."""

from collections.abc import Callable, Sequence
from functools import partial

from mlir import ir

from meshdsl.errors import Error
from meshdsl.frontends.mlir.reading.attributes import integers
from meshdsl.frontends.mlir.reading.reader import Handler, MlirReader, is_tensor
from meshdsl.frontends.mlir.sharding_attributes import boundary_shardings
from meshdsl.graph.actions import OutputAction
from meshdsl.graph.building.control_flow import branch
from meshdsl.graph.building.views import Irregular, ScalarOrView, View
from meshdsl.graph.routines.routine import RoutineCall, WindowType
from meshdsl.mlir.attributes import OUTPUT, ROUTINE
from meshdsl.mlir.traversal import terminator
from meshdsl.scalar.expressions import Scalar, compare
from meshdsl.support.element_types import DTYPES


def _if(reader: MlirReader, op: ir.Operation) -> list[ScalarOrView]:
    sides = [partial(reader.read_region, region) for region in op.regions]
    return _branch(reader, op, reader.scalar(op.operands[0]), sides)


def _switch(reader: MlirReader, op: ir.Operation, case: int = 0) -> list[ScalarOrView]:
    cases, (default, *regions) = integers(op, "cases"), op.regions
    if case == len(cases):
        return reader.read_region(default)
    sides = partial(reader.read_region, regions[case]), partial(_switch, reader, op, case + 1)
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


def _call(reader: MlirReader, op: ir.Operation) -> list[ScalarOrView]:
    name = op.attributes["callee"].value
    if reader.module.is_output(op):
        _output(reader, op, reader.module.symbols[name].attributes[OUTPUT])
        return []
    if reader.module.is_routine(op):
        return [*_routine(reader, op, reader.module.symbols[name].attributes[ROUTINE])]
    if name in reader.calls:
        raise Irregular(f'"{name}" is recursive')
    reader.calls.append(name)
    function = reader.module.symbols[name]
    arguments = [
        reader.sharded(reader.lowered[each], each, boundary_shardings(function, "arg_attrs", at))
        for at, each in enumerate(op.operands)
    ]
    results = reader.read_region(function.regions[0], arguments)
    reader.calls.pop()
    return [
        reader.sharded(result, op.results[at], boundary_shardings(function, "res_attrs", at))
        for at, result in enumerate(results)
    ]


def _output(reader: MlirReader, op: ir.Operation, action: ir.Attribute) -> None:
    if op.results or not all(map(is_tensor, op.operands)) or not isinstance(action, ir.StringAttr):
        raise Error("this output is damaged. Trace the function again.", reader.location)
    operands = [(reader.module.name(each), reader.view(each)) for each in op.operands]
    types = [DTYPES[view.buffer.element] for _, view in operands]
    reader.write_output(OutputAction.from_json(action.value, types, reader.location), operands)


def _routine(reader: MlirReader, op: ir.Operation, data: ir.Attribute) -> list[View]:
    """The last operands are the starts of the results."""
    damaged = Error("this call is damaged. Trace the function again.", reader.location)
    values, first = list(op.operands), len(op.operands) - len(op.results)
    is_static = all(is_tensor(each) and each.type.has_static_shape for each in values)
    if not is_static or not isinstance(data, ir.StringAttr):
        raise damaged
    types = [WindowType(tuple(each.type.shape) or (1,), str(each.type.element_type)) for each in values]
    call = RoutineCall.from_json(data.value, types, reader.location)
    if first != len(call.inputs) or [x.type for x in values[first:]] != [x.type for x in op.results]:
        raise damaged
    names = map(reader.module.name, [*values[:first], *op.results])
    named = list(zip(names, map(reader.view, values), strict=True))
    return reader.invoke(call, named[:first], named[first:])


HANDLERS: dict[str, Handler] = {
    "scf.if": _if,
    "scf.index_switch": _switch,
    "scf.execute_region": lambda reader, op: reader.read_region(op.regions[0]),
    "memref.alloca_scope": lambda reader, op: reader.read_region(op.regions[0]),
    "func.call": _call,
}
