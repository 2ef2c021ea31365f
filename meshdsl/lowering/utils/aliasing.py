"""Alias analysis on memrefs, by following views back to their buffers."""

from collections.abc import Sequence

from mlir import ir

from meshdsl.lowering.rtlib.linking import ENTRY
from meshdsl.mlir.memrefs import is_memref
from meshdsl.mlir.traversal import function_with_argument, producer

SHAPE_VIEWS = ("memref.subview", "memref.cast", "memref.expand_shape", "memref.collapse_shape")
"""These can be replayed on another buffer of the same type."""
VIEWS = (*SHAPE_VIEWS, "memref.reinterpret_cast")
ALLOCATIONS = ("memref.alloc", "memref.alloca", "memref.get_global")


def root(buffer: ir.Value, views: Sequence[str] = VIEWS) -> ir.Value:
    """The buffer that this one is a view of, through these ops or the ops of these dialects."""
    view = producer(buffer, *views)
    is_view = view and view.operands and isinstance(view.operands[0].type, ir.ShapedType)
    return root(view.operands[0], views) if view and is_view else buffer


def is_whole_buffer(buffer: ir.Value, *allocations: str) -> bool:
    """Whether it is a function's argument, or comes straight from one of these ops."""
    return bool(function_with_argument(buffer) or producer(buffer, *allocations))


def may_alias(first: ir.Value, second: ir.Value) -> bool:
    """Whether two operands may share memory, given that one of them is written."""
    if not is_memref(first) or not is_memref(second):
        return False
    first, second = root(first), root(second)
    return first == second or not (_is_distinct(first) and _is_distinct(second))


def _is_distinct(buffer: ir.Value) -> bool:
    """The runtime refuses entry arguments that overlap, unless both are only read."""
    if function := function_with_argument(buffer):
        return bool(function.attributes["sym_name"].value == ENTRY)
    return producer(buffer, *ALLOCATIONS) is not None
