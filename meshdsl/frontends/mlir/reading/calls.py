"""Inline calls, and regions that run once."""

from collections.abc import Sequence

from mlir import ir

from meshdsl.frontends.mlir.reading.reader import Handler, MlirReader
from meshdsl.frontends.mlir.sharding_attributes import boundary_shardings
from meshdsl.graph.building.views import Irregular, ScalarOrView


def inline(
    reader: MlirReader, region: ir.Region, arguments: Sequence[ScalarOrView] = ()
) -> list[ScalarOrView]:
    if len(region.blocks) > 1:
        raise Irregular("it jumps between blocks")
    return reader.read_block(region.blocks[0], arguments) if region.blocks else []


def _call(reader: MlirReader, op: ir.Operation) -> list[ScalarOrView]:
    name = op.attributes["callee"].value
    if name in reader.calls:
        raise Irregular(f'"{name}" is recursive')
    reader.calls.append(name)
    function = reader.module.symbols[name]
    arguments = [
        reader.sharded(reader.lowered[each], each, boundary_shardings(function, "arg_attrs", at))
        for at, each in enumerate(op.operands)
    ]
    results = inline(reader, function.regions[0], arguments)
    reader.calls.pop()
    return [
        reader.sharded(result, op.results[at], boundary_shardings(function, "res_attrs", at))
        for at, result in enumerate(results)
    ]


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(
        ("scf.execute_region", "memref.alloca_scope"), lambda reader, op: inline(reader, op.regions[0])
    ),
    "func.call": _call,
}
