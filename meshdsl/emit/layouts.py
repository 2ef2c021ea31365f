"""The casts between a tensor's global type, which the payload has, and the local type that a rank holds."""

from mlir import ir

from meshdsl.emit.builders import columns, empty, extents, op, tensor_type
from meshdsl.spmd.ir import SpmdValue

CAST = "builtin.unrealized_conversion_cast"


def local_type(local: SpmdValue) -> ir.Type:
    return tensor_type(extents(local.storage.boxes.sizes), local.tensor.element)


def global_type(local: SpmdValue) -> ir.Type:
    return tensor_type(local.tensor.shape, local.tensor.element)


def allocate(local: SpmdValue) -> ir.Value:
    return empty(columns(local.storage.boxes.sizes), local.tensor.element)


class Layouts:
    """Each cast carries a token that names its layout, so that only casts between equal layouts cancel."""

    def __init__(self) -> None:
        self._numbers: dict[object, int] = {}

    def to_global(self, value: ir.Value, local: SpmdValue, type: ir.Type | None = None) -> ir.Value:
        token = op(CAST, (), [self._token(local)]).result
        return op(CAST, [value, token], [type or global_type(local)]).result

    def to_local(self, value: ir.Value, local: SpmdValue) -> ir.Value:
        return op(CAST, [value], [local_type(local), self._token(local)]).results[0]

    def _token(self, local: SpmdValue) -> ir.Type:
        number = self._numbers.setdefault(
            (local.storage.boxes, local.valid, local.partial), len(self._numbers)
        )
        return ir.RankedTensorType.get(
            [0], ir.IntegerType.get_signless(1), ir.StringAttr.get(f"layout{number}")
        )
