"""Pack the values that an op captures into a struct, so that another thread can run the op."""

from mlir import ir
from mlir.dialects import arith, builtin, llvm

from meshdsl.lowering.utils.outlining import split_captures
from meshdsl.mlir.build import integer
from meshdsl.mlir.memrefs import descriptor_type
from meshdsl.mlir.traversal import body, function_of, module_of


class Closure:
    def __init__(self, op: ir.Operation) -> None:
        self._constants, self._passed = split_captures(op)
        self._layout = llvm.StructType.get_literal([_stored_type(value.type) for value in self._passed])
        self._function = function_of(op)

    def define(self, name: str, result: str, *parameters: ir.Type) -> ir.Block:
        """Defines the thread's function, which takes the struct's address first. Returns its empty body."""
        types = [llvm.PointerType.get(), *parameters]
        signature = ir.TypeAttr.get(ir.Type.parse(f"!llvm.func<{result} ({', '.join(map(str, types))})>"))
        function = llvm.LLVMFuncOp(name, signature, ip=ir.InsertionPoint(body(module_of(self._function))))
        return function.regions[0].blocks.append(*types)

    def pack(self) -> ir.Value:
        """Stores the captured values on the stack, and returns the struct's address."""
        # An alloca inside a loop would grow the stack in every iteration.
        with ir.InsertionPoint.at_block_begin(body(self._function)):
            address = llvm.alloca(llvm.PointerType.get(), arith.constant(integer(64), 1), self._layout)
        contents = llvm.mlir_poison(self._layout)
        for at, value in enumerate(self._passed):
            contents = llvm.insertvalue(contents, _cast(value, _stored_type(value.type)), [at])
        llvm.store(contents, address)
        return address

    def unpack(self, address: ir.Value) -> dict[ir.Value, ir.Value]:
        """Loads the struct in another function, and maps each captured value to its copy there."""
        contents = llvm.load(self._layout, address)
        return {each.result: each.clone().result for each in self._constants} | {
            value: _cast(llvm.extractvalue(_stored_type(value.type), contents, [at]), value.type)
            for at, value in enumerate(self._passed)
        }


def _stored_type(type: ir.Type) -> ir.Type:
    if isinstance(type, ir.MemRefType):
        return descriptor_type(type.rank)
    if isinstance(type, ir.ComplexType):
        return llvm.StructType.get_literal([type.element_type] * 2)
    return integer(64) if isinstance(type, ir.IndexType) else type


def _cast(value: ir.Value, type: ir.Type) -> ir.Value:
    return value if value.type == type else builtin.unrealized_conversion_cast([type], [value])
