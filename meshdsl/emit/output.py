"""The function of each output, which hands the runtime the addresses of this rank's buffers."""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import bufferization, memref

from meshdsl.emit.symbols import ModuleBuilder
from meshdsl.mlir.attributes import WRITE_OUTPUT
from meshdsl.mlir.calls import call_external
from meshdsl.mlir.indices import index
from meshdsl.mlir.memrefs import address, allocate


def write_output(functions: ModuleBuilder, tensors: Sequence[ir.Value]) -> None:
    """Emit the function and a call to it. Outputs are numbered in the order of the program."""
    number = next(functions.outputs)
    with functions.define(f"output.{number}", [each.type for each in tensors], inline=False) as function:
        table = allocate([max(len(tensors), 1)], ir.IndexType.get(), on_stack=True)
        for at, each in enumerate(function.arguments):
            type = ir.MemRefType.get(each.type.shape, each.type.element_type)
            memref.store(address(bufferization.to_buffer(type, each, read_only=True)), table, [index(at)])
        call_external(functions.module.operation, WRITE_OUTPUT, [index(number), address(table)])
    function.mark_accesses(["read"] * len(tensors))
    function.call(tensors)
