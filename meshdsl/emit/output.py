"""The call for each output, which hands the runtime the addresses of this rank's buffers."""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import bufferization, memref

from meshdsl.emit.symbols import EmittedFunction, ModuleBuilder
from meshdsl.mlir.attributes import WRITE_OUTPUT
from meshdsl.mlir.calls import call_external
from meshdsl.mlir.indices import index
from meshdsl.mlir.memrefs import address, allocate


def write_output(functions: ModuleBuilder, tensors: Sequence[ir.Value]) -> None:
    """Outputs are numbered in the order of the program. Those of equal types share a function."""
    types = [each.type for each in tensors]
    if (key := (WRITE_OUTPUT, *map(str, types))) not in functions.shared:
        functions.shared[key] = _define(functions, types)
    functions.shared[key].call([index(next(functions.outputs)), *tensors])


def _define(functions: ModuleBuilder, types: Sequence[ir.Type]) -> EmittedFunction:
    with functions.define("output", [ir.IndexType.get(), *types], inline=False) as function:
        number, *tensors = function.arguments
        table = allocate([max(len(tensors), 1)], ir.IndexType.get(), on_stack=True)
        for at, each in enumerate(tensors):
            type = ir.MemRefType.get(each.type.shape, each.type.element_type)
            memref.store(address(bufferization.to_buffer(type, each, read_only=True)), table, [index(at)])
        call_external(functions.module.operation, WRITE_OUTPUT, [number, address(table)])
    function.mark_accesses(["none", *["read"] * len(types)])
    return function
