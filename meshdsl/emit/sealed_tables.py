"""Give each of the payload's tables a function, which has it twice so that the script can detect a change.

No transform op computes a checksum, and a changed message or origin would be a silent wrong result.
"""

from mlir import ir
from mlir.dialects import arith

from meshdsl.emit.scopes import REQUIRED
from meshdsl.emit.symbols import EmittedFunction, ModuleBuilder
from meshdsl.mlir.build import mark, named
from meshdsl.mlir.rewrite import replace_op
from meshdsl.mlir.traversal import nested


def seal_tables(functions: ModuleBuilder) -> None:
    sealed: dict[ir.Attribute, EmittedFunction] = {}
    for op in nested(functions.module.operation, "arith.constant"):
        table = op.attributes["value"]
        if isinstance(table, ir.DenseElementsAttr) and isinstance(table.type.element_type, ir.IndexType):
            if table not in sealed:
                sealed[table] = _define(
                    functions, op.location.name_str if op.location.is_a_name() else "table", table
                )
            with ir.InsertionPoint(op), op.location:
                replace_op(op, sealed[table].call([]).results)


def _define(functions: ModuleBuilder, name: str, table: ir.Attribute) -> EmittedFunction:
    with functions.define(name, []) as function:
        mark(function.definition, "meshdsl.table")
        mark(function.definition, REQUIRED)
        with named("table"):
            original = arith.constant(table.type, table)
        with named("copy"):
            copy = arith.constant(table.type, table)
        function.results = [arith.maxsi(original, copy)]
    return function
