"""Outline code into functions, because only a function's arguments can be marked `noalias`.

With that, LLVM vectorises without run-time checks and keeps accumulators in registers. MLIR drops the
attribute from a memref that expands to several arguments, so each memref is passed as a bare pointer and its
layout.
"""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import func, memref

from meshdsl.mlir.build import mark
from meshdsl.mlir.calls import define_noinline
from meshdsl.mlir.indices import DYNAMIC
from meshdsl.mlir.memrefs import is_memref
from meshdsl.mlir.rewrite import substitute
from meshdsl.mlir.traversal import body, defined_values, nested, producer


def outline(module: ir.Operation, op: ir.Operation, name: str, *, noalias: bool) -> ir.Operation:
    """Replace an op without results by a call of a new function that holds it, and return the function."""
    constants, passed = split_captures(op)
    block = call_new_function(module, name, passed, ir.InsertionPoint(op), noalias=noalias)
    with ir.InsertionPoint(block):
        inside = dict(zip(passed, rebuild_arguments(block, passed), strict=True))
        inside |= {constant.result: constant.clone().result for constant in constants}
        op.move_before(func.ReturnOp([]))
    substitute(op, inside)
    return block.owner.operation


def call_new_function(
    module: ir.Operation, name: str, values: Sequence[ir.Value], at: ir.InsertionPoint, *, noalias: bool
) -> ir.Block:
    """Call a new function with `values`, and return its empty body."""
    with at:
        arguments = [part for value in values for part in _take_apart(value)]
        func.CallOp([], name, arguments)
    types = [argument.type for argument in arguments]
    # Without inlining, equal kernels are compiled once, and a long program is not one huge function.
    function = define_noinline(module, name, types)
    mark(function, "llvm.bareptr")
    if noalias:
        attributes = {"llvm.noalias": ir.UnitAttr.get()}
        function.arg_attrs = [
            ir.DictAttr.get(attributes if isinstance(x, ir.MemRefType) else {}) for x in types
        ]
    return body(function)


def rebuild_arguments(block: ir.Block, values: Sequence[ir.Value]) -> list[ir.Value]:
    """The counterparts of `values` inside the function that `call_new_function` made."""
    parts = iter(block.arguments)
    rebuilt = []
    for value in values:
        argument = next(parts)
        if is_memref(value):
            layout = _layout(value.type)
            dynamic = [[next(parts) for entry in entries if entry == DYNAMIC] for entries in layout]
            argument = memref.reinterpret_cast(value.type, argument, *dynamic, *layout)
        rebuilt.append(argument)
    return rebuilt


def _take_apart(value: ir.Value) -> list[ir.Value]:
    if not is_memref(value):
        return [value]
    base, *numbers = memref.ExtractStridedMetadataOp(value).results
    entries = [entry for entries in _layout(value.type) for entry in entries]
    return [base, *(number for number, entry in zip(numbers, entries, strict=True) if entry == DYNAMIC)]


def _layout(buffer: ir.MemRefType) -> tuple[list[int], list[int], list[int]]:
    strides, offset = buffer.get_strides_and_offset()
    return [offset], buffer.shape, strides


def split_captures(op: ir.Operation) -> tuple[list[ir.Operation], list[ir.Value]]:
    """What an op uses from outside: the constant ops, which can be cloned, and all other values."""
    captured = captured_values(op)
    constants = [constant for value in captured if (constant := producer(value, "arith.constant"))]
    return constants, [value for value in captured if not producer(value, "arith.constant")]


def captured_values(root: ir.Operation) -> list[ir.Value]:
    """The values that an op, or the ops inside it, use from outside."""
    ops = [root, *nested(root)]
    inner = {value for op in ops for value in defined_values(op)}
    return list(dict.fromkeys(value for op in ops for value in op.operands if value not in inner))


def captured_memrefs(op: ir.Operation) -> list[ir.Value]:
    return list(filter(is_memref, captured_values(op)))
