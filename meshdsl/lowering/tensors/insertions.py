"""Restore the order of updates to one window of a tensor.

Canonicalisation lets a second update go into the tensor as it was before the first, since it covers the same
elements. That version then outlives the first update, and bufferization copies the whole of it.
"""

from mlir import ir
from mlir.dialects import tensor

from meshdsl.mlir.traversal import nested, uses_of


def chain_insertions(module: ir.Operation) -> None:
    latest: dict[tuple[object, ...], ir.Operation] = {}
    for insertion in nested(module, "tensor.insert_slice"):
        _, *target_and_numbers = insertion.operands
        key = (insertion.block, *target_and_numbers, *_static_numbers(insertion))
        if (earlier := latest.get(key)) is not None:
            insertion.operands[1] = earlier.result
            _read_from_result(earlier)
        latest[key] = insertion


def _static_numbers(insertion: ir.Operation) -> list[ir.Attribute]:
    return [insertion.attributes[f"static_{name}"] for name in ("offsets", "sizes", "strides")]


def _read_from_result(insertion: ir.Operation) -> None:
    """Later users of what was inserted take it from where it now is."""
    view = insertion.opview
    numbers = (view.offsets, view.sizes, view.strides, *_static_numbers(insertion))
    for user, position in uses_of(view.source):
        if user.block == insertion.block and insertion.is_before_in_block(user):
            with ir.InsertionPoint(user):
                user.operands[position] = tensor.extract_slice(view.source.type, view.result, *numbers)
