"""Merge equal functions, so that each is lowered and compiled once.

Upstream's `duplicate-function-elimination` walks the whole module for each duplicate.
"""

from collections.abc import Iterable

from mlir import ir

from meshdsl.mlir.traversal import nested


def merge_equal_functions(module: ir.Operation, functions: Iterable[ir.Operation]) -> list[ir.Operation]:
    """Keeps the first of each kind, and returns those. Only `func.call` may refer to the functions."""
    kept: dict[str, ir.Operation] = {}
    replacements: dict[str, ir.Attribute] = {}
    for function in functions:
        if (first := kept.setdefault(_text_without_name(function), function)) != function:
            replacements[function.opview.name.value] = ir.FlatSymbolRefAttr.get(first.opview.name.value)
            function.erase()
    for call in nested(module, "func.call") if replacements else ():
        if (name := call.attributes["callee"].value) in replacements:
            call.attributes["callee"] = replacements[name]
    return list(kept.values())


def _text_without_name(function: ir.Operation) -> str:
    text = function.get_asm(print_generic_op_form=True, use_local_scope=True, assume_verified=True)
    return str(text).replace(f"sym_name = {function.attributes['sym_name']}", "", 1)
