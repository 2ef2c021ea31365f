"""Call functions that are declared or defined on first use."""

from collections.abc import Callable, Sequence

from mlir import ir
from mlir.dialects import arith, func

from meshdsl.mlir.traversal import body, module_of


def define_noinline(module: ir.Operation, name: str, types: list[ir.Type]) -> func.FuncOp:
    """A private function without results, which LLVM won't inline. Its entry block is empty."""
    function = func.FuncOp(name, (types, []), visibility="private", ip=ir.InsertionPoint(body(module)))
    add_llvm_attribute(function, "noinline")
    function.add_entry_block()
    return function


def add_llvm_attribute(function: ir.Operation | func.FuncOp, name: str) -> None:
    others = function.attributes["passthrough"] if "passthrough" in function.attributes else ()  # noqa: SIM401
    function.attributes["passthrough"] = ir.ArrayAttr.get([*others, ir.StringAttr.get(name)])


def call_shared(name: str, arguments: Sequence[ir.Value], build: Callable[..., None]) -> None:
    """Calls a function that is never inlined. On first use, `build` makes its body from its arguments."""
    module = module_of(func.CallOp([], name, list(arguments)).operation)
    if name not in ir.SymbolTable(module):
        with ir.InsertionPoint(block := body(define_noinline(module, name, [x.type for x in arguments]))):
            build(*block.arguments)
            func.ReturnOp([])


def call_external(
    module: ir.Operation, name: str, arguments: Sequence[ir.Value], results: Sequence[ir.Type] = ()
) -> list[ir.Value]:
    """Calls a function of a C library or of the runtime library, and declares it on first use."""
    if name not in ir.SymbolTable(module):
        signature = ([argument.type for argument in arguments], list(results))
        func.FuncOp(name, signature, visibility="private", ip=ir.InsertionPoint(body(module)))
    return list(func.CallOp(list(results), name, list(arguments)).results)


def prefetch(pointer: ir.Value) -> None:
    """To the L2 cache. It is a call, because deallocation refuses the op, whose effects it doesn't know."""
    flags = [arith.constant(ir.IntegerType.get_signless(32), each) for each in (0, 2, 1)]
    call_external(module_of(flags[0].owner.operation), "llvm.prefetch.p0", [pointer, *flags])
