"""Emit an opaque kernel: a call of the source's own function, on whole tensors."""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import bufferization, func, memref, tensor

from meshdsl.emit.symbols import ModuleBuilder
from meshdsl.graph.kernels import OpaqueBody
from meshdsl.mlir.build import cast, tensor_type
from meshdsl.mlir.indices import index
from meshdsl.mlir.memrefs import is_memref
from meshdsl.mlir.scalars import Scope
from meshdsl.spmd.steps import KernelStep


class OpaqueEmitter:
    def __init__(self, step: KernelStep, body: OpaqueBody, functions: ModuleBuilder) -> None:
        self._kernel, self._body, self._functions = step.split.kernel, body, functions

    def emit(self, tensors: Sequence[ir.Value], scope: Scope) -> tuple[ir.Operation, list[ir.Value]]:
        callee = self._functions.import_source(ir.Module.parse(self._body.module), self._body.entry)
        first_output = len(self._kernel.inputs)
        with self._functions.define(
            f"{self._kernel.name}.whole", [each.type for each in tensors], inline=False
        ) as function:
            signature = callee.attributes["function_type"].value
            given = [function.arguments[at] for at in self._body.arguments]
            arguments = list(map(_as_argument, given, signature.inputs))
            call = func.CallOp(signature.results, callee.attributes["sym_name"].value, arguments)
            values = [*(each for each in arguments if is_memref(each)), *call.results]
            types = [each.type for each in tensors[first_output:]]
            function.results = list(map(_as_tensor, values, types)) or function.arguments[first_output:]
        call = function.call(tensors)
        return call, list(call.results)


def _as_argument(value: ir.Value, type: ir.Type) -> ir.Value:
    if not isinstance(type, ir.ShapedType):
        return tensor.extract(value, [index(0)])
    if type.rank == 0:
        value = tensor.from_elements(tensor_type([], type.element_type), [tensor.extract(value, [index(0)])])
    if isinstance(type, ir.RankedTensorType):
        return cast(value, type)
    own = ir.MemRefType.get(value.type.shape, type.element_type, memory_space=type.memory_space)
    buffer = memref.alloc(own, [], [])
    bufferization.materialize_in_destination(None, value, buffer, writable=True)
    return buffer if own == type else memref.cast(type, buffer)


def _as_tensor(value: ir.Value, type: ir.Type) -> ir.Value:
    if is_memref(value):
        view = ir.RankedTensorType.get(value.type.shape, type.element_type)
        value = bufferization.to_tensor(view, value, restrict=True)
    if isinstance(value.type, ir.ShapedType) and value.type.rank > 0:
        return cast(value, type)
    scalar = tensor.extract(value, []) if isinstance(value.type, ir.ShapedType) else value
    return tensor.from_elements(type, [scalar])
