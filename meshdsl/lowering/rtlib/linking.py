"""Link the program to the runtime: its symbols, its entry point, its assertions and the runtime library."""

import json
from collections.abc import Sequence
from pathlib import Path

from mlir import ir
from mlir.dialects import arith, builtin, func, llvm

from meshdsl.errors import Error, Location, suggest
from meshdsl.graph.routines.user_op import without_code
from meshdsl.lowering.native import MAIN, NativeImport
from meshdsl.lowering.utils.outlining import call_new_function, rebuild_arguments
from meshdsl.mlir.attributes import IMPORT
from meshdsl.mlir.build import integer
from meshdsl.mlir.calls import call_external
from meshdsl.mlir.control import if_then
from meshdsl.mlir.memrefs import descriptor_type
from meshdsl.mlir.rewrite import expand_ops, inline
from meshdsl.mlir.traversal import body, marked, nested

ENTRY = "meshdsl_entry"


def rename_functions(module: ir.Operation, entry: str) -> None:
    """Prefixes the program's functions, so that names such as `exp` or `free` can't hide the C library's."""
    functions = {op.opview.name.value: op for op in nested(module, "func.func") if op.regions[0].blocks}
    if entry not in functions:
        raise Error(f'The SPMD program has no function "{entry}". {suggest(entry, functions)}')
    names = {name: ENTRY if name == entry else f"program.{name}" for name in functions}
    for name, function in functions.items():
        function.attributes["sym_name"] = ir.StringAttr.get(names[name])
        function.attributes["sym_visibility"] = ir.StringAttr.get("public" if name == entry else "private")
    for op in nested(module, "func.call", "func.constant"):
        for key in ("callee", "value"):
            if key in op.attributes and op.attributes[key].value in names:
                op.attributes[key] = ir.FlatSymbolRefAttr.get(names[op.attributes[key].value])


def entry_function(module: ir.Operation) -> ir.Operation:
    return ir.SymbolTable(module)[ENTRY].operation


def lower_assertions(module: ir.Operation) -> tuple[str, ...]:
    """Report a failed `cf.assert` to the runtime by its number, and return the messages in that order."""
    numbers: dict[str, int] = {}

    def build(op: ir.Operation) -> list[ir.Value]:
        number = numbers.setdefault(op.attributes["msg"].value, len(numbers))
        with if_then(arith.xori(op.operands[0], arith.constant(integer(1), 1))):
            call_external(module, "meshdsl_fail", [arith.constant(integer(64), each) for each in (number, 0)])
        return []

    expand_ops(module, ["cf.assert"], build)
    return tuple(numbers)


def take_imports(module: ir.Operation) -> tuple[NativeImport, ...]:
    """The functions of users' libraries that the program calls. It removes their marks."""
    imports = []
    for function in marked(module, "func.func", IMPORT):
        label, library, symbol, file, line = json.loads(function.attributes[IMPORT].value)
        if not library:
            raise without_code(label, Location(file, line))
        imports.append(NativeImport(function.opview.name.value, library, symbol, file, line))
        del function.attributes[IMPORT]
    return tuple(imports)


def add_main(module: ir.Operation) -> None:
    """Wraps the entry function in one that reads its arguments from a table of memref descriptors."""
    entry = entry_function(module)
    pointer = llvm.PointerType.get()
    main = func.FuncOp(MAIN, ([pointer], []), ip=ir.InsertionPoint(body(module))).add_entry_block()
    buffers, position = [], 0
    with ir.InsertionPoint(main):
        for argument in body(entry).arguments:
            start = llvm.getelementptr(pointer, main.arguments[0], [], [position], integer(64), None)
            descriptor = llvm.load(descriptor_type(argument.type.rank), start)
            buffers.append(builtin.unrealized_conversion_cast([argument.type], [descriptor]))
            position += 3 + 2 * argument.type.rank
        end = func.ReturnOp([])
    # The runtime refuses buffers that overlap, unless both are only read.
    block = call_new_function(module, "meshdsl_program", buffers, ir.InsertionPoint(end), noalias=True)
    with ir.InsertionPoint(block):
        inline(body(entry), rebuild_arguments(block, buffers))
        func.ReturnOp([])
    entry.erase()


def link(module: ir.Operation, files: Sequence[str]) -> None:
    """Appends the definitions in these files of this package, and erases their declarations."""
    support = ir.Module.parse("".join(Path(__file__).with_name(name).read_text() for name in files))
    declared = {op.opview.name.value: op for op in nested(module, "func.func")}
    for op in list(support.body.operations):
        if declaration := declared.get(op.attributes["sym_name"].value):
            declaration.erase()
        body(module).append(op)
