"""Buffer donation: let the program overwrite the inputs that its caller gives up."""

from collections.abc import Sequence

from mlir import ir

from meshdsl.lowering.native import Donation
from meshdsl.mlir.build import mark
from meshdsl.mlir.rewrite import replace_op
from meshdsl.mlir.traversal import body, users


def donate(entry: ir.Operation, donations: Sequence[Donation]) -> None:
    """A result that takes over an input's buffer makes it an argument that is updated in place."""
    buffers = body(entry).arguments
    for given, result in donations:
        tensor = _to_tensor(buffers[given])
        if tensor is not None:
            mark(tensor, "writable")
        if result is None:
            continue
        if tensor is not None and (replaced := _to_tensor(buffers[result])) is not None:
            replace_op(replaced, tensor.results)
        buffers[result].replace_all_uses_with(buffers[given])


def _to_tensor(buffer: ir.Value) -> ir.Operation | None:
    return next((op for op in users(buffer) if op.name == "bufferization.to_tensor"), None)
