"""The casts between a tensor's global type, which the payload has, and the local type that a rank holds."""

from mlir import ir
from mlir.dialects import builtin

from meshdsl.emit.rank_tables import columns, common_shape
from meshdsl.mlir.build import empty, integer, tensor_type
from meshdsl.spmd.ir import SpmdValue


def local_type(local: SpmdValue) -> ir.Type:
    return tensor_type(common_shape(local.storage.boxes.sizes), local.tensor.element)


def allocate(local: SpmdValue) -> ir.Value:
    return empty(columns(local.storage.boxes.sizes), local.tensor.element)


class LayoutCasts:
    """Each cast carries a token that names its layout, so that only casts between equal layouts cancel."""

    def __init__(self) -> None:
        self._numbers: dict[object, int] = {}

    def to_global(self, value: ir.Value, local: SpmdValue, type: ir.Type | None = None) -> ir.Value:
        token = builtin.unrealized_conversion_cast([self._token(local)], [])
        type = type or tensor_type(local.tensor.shape, local.tensor.element)
        return builtin.unrealized_conversion_cast([type], [value, token])

    def to_local(self, value: ir.Value, local: SpmdValue) -> ir.Value:
        return builtin.unrealized_conversion_cast([local_type(local), self._token(local)], [value])[0]

    def _token(self, local: SpmdValue) -> ir.Type:
        number = self._numbers.setdefault(
            (local.storage.boxes, local.valid, local.partial), len(self._numbers)
        )
        return ir.RankedTensorType.get([0], integer(1), ir.StringAttr.get(f"layout{number}"))
