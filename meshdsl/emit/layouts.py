"""The casts between a tensor's global type, which the payload has, and the local type that a rank holds."""

from mlir import ir
from mlir.dialects import builtin, memref

from meshdsl.emit.rank_tables import columns, common_shape
from meshdsl.mlir.build import cast, empty, integer, mark, tensor_type
from meshdsl.mlir.indices import slice_arguments
from meshdsl.spmd.ir import SpmdValue


def local_type(local: SpmdValue) -> ir.Type:
    return tensor_type(common_shape(local.storage.boxes.sizes), local.tensor.element)


def global_type(local: SpmdValue) -> ir.Type:
    return tensor_type(local.tensor.shape, local.tensor.element)


def allocate(local: SpmdValue) -> ir.Value:
    return empty(columns(local.storage.boxes.sizes, "size"), local.tensor.element)


def sized_view(buffer: ir.Value, local: SpmdValue) -> ir.Value:
    """A view of all of an argument. Where ranks differ in its shape, this tells lowering each one's."""
    if (type := buffer.type).has_static_shape or 0 in type.shape:  # MLIR has no view of an empty buffer.
        return buffer
    layout = ir.StridedLayoutAttr.get(0, type.get_strides_and_offset()[0])
    whole = slice_arguments([0] * type.rank, columns(local.storage.boxes.sizes, "size"), [1] * type.rank)
    return memref.SubViewOp(ir.MemRefType.get(type.shape, type.element_type, layout), buffer, *whole).result


class LayoutCasts:
    """Each cast carries a token that names its layout, so that only casts between equal layouts cancel."""

    def __init__(self) -> None:
        self._numbers: dict[object, int] = {}

    def to_global(self, value: ir.Value, local: SpmdValue, type: ir.Type | None = None) -> ir.Value:
        token = builtin.unrealized_conversion_cast([self._token(local)], [])
        return _layout_cast([type or global_type(local)], [cast(value, local_type(local)), token])

    def to_local(self, value: ir.Value, local: SpmdValue) -> ir.Value:
        return _layout_cast([local_type(local), self._token(local)], [value])

    def _token(self, local: SpmdValue) -> ir.Type:
        number = self._numbers.setdefault(
            (local.storage.boxes, local.valid, local.partial), len(self._numbers)
        )
        return ir.RankedTensorType.get([0], integer(1), ir.StringAttr.get(f"layout{number}"))


def _layout_cast(types: list[ir.Type], operands: list[ir.Value]) -> ir.Value:
    mark(op := builtin.UnrealizedConversionCastOp(types, operands).operation, "meshdsl.layout")
    return op.results[0]
