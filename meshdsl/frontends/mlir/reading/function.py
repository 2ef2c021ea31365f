"""Read the entry function of a source."""

from collections.abc import Sequence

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
from meshdsl.frontends.mlir.reading.reader import MlirReader
from meshdsl.frontends.mlir.sharding_attributes import boundary_shardings
from meshdsl.frontends.mlir.source import SourceModule
from meshdsl.graph.building.views import Irregular
from meshdsl.graph.function import Function
from meshdsl.graph.signature import Formal
from meshdsl.mlir.traversal import terminator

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


def read_function(
    module: SourceModule, formals: Sequence[Formal], kept: frozenset[str], with_shardings: bool
) -> Function:
    """Raises `Irregular`, with a location, if the function has no form as kernels."""
    handlers = _HANDLERS | (annotations.HANDLERS if with_shardings else annotations.IGNORING_HANDLERS)
    reader = MlirReader(
        module.location(module.entry), kept, module=module, handlers=handlers, with_shardings=with_shardings
    )
    arguments = list(map(reader.argument, formals))
    buffers = [buffer for _, buffer in reader.arguments]
    blocks = module.entry.regions[0].blocks
    try:
        if len(blocks) > 1:
            raise Irregular("it jumps between blocks")
        for at, buffer in enumerate(buffers):
            reader.annotate(buffer, boundary_shardings(module.entry, "arg_attrs", at), buffer.location)
        lowered = reader.read_block(blocks[0], arguments)
        values = terminator(blocks[0]).operands
        results = tuple(
            reader.result(module.name(value), item) for item, value in zip(lowered, values, strict=True)
        )
        shardings = [boundary_shardings(module.entry, "res_attrs", at) for at in range(len(results))]
        annotated = reader.annotated_results(results, shardings)
    except Irregular as irregular:
        irregular.location = reader.location
        raise
    return reader.finish(module.entry.attributes["sym_name"].value, annotated)
