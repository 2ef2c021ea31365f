"""Replace the nests that only reshape a rank's array by views of it."""

import math

from mlir import ir
from mlir.dialects import tensor

from meshdsl.mlir.attributes import RESHAPE
from meshdsl.mlir.rewrite import replace_op
from meshdsl.mlir.traversal import body, callee, ops_in, producer


def fold_reshapes(function: ir.Operation) -> None:
    """Loops are left alone, because a view that one of them carries would be copied into a new buffer."""
    symbols = ir.SymbolTable(function.parent)
    for call in ops_in(body(function)):
        if call.name != "func.call" or RESHAPE not in callee(symbols, call).attributes:
            continue
        source, target = map(_before_casts, list(call.operands)[-2:])
        if source.type.has_static_shape and target.type.has_static_shape:
            with ir.InsertionPoint(call), call.location:
                view = tensor.cast(call.result.type, _reshaped(source, target.type))
            replace_op(call, [view])


def _before_casts(value: ir.Value) -> ir.Value:
    cast = producer(value, "tensor.cast")
    return _before_casts(cast.operands[0]) if cast and not value.type.has_static_shape else value


def _reshaped(value: ir.Value, type: ir.RankedTensorType) -> ir.Value:
    if value.type.rank > 1:
        line = ir.RankedTensorType.get([math.prod(type.shape)], type.element_type)
        value = tensor.collapse_shape(line, value, [list(range(value.type.rank))])
    if type.rank > 1:
        value = tensor.expand_shape(type, value, [list(range(type.rank))], [], type.shape)
    return value
