"""The string attributes that give shardings to a function's arguments and results, and to an op's results."""

from mlir import ir

from meshdsl.graph.ir import ShardingAttribute
from meshdsl.mlir.rewrite import replace_op

SHARDING_ATTRIBUTES = ("mhlo.sharding", "meshdsl.shardy", "meshdsl.shard")


def shardings(attributes: ir.DictAttr | ir.OpAttributeMap, position: int = 0) -> list[ShardingAttribute]:
    return [
        ShardingAttribute(
            name, each.value if isinstance(each := attributes[name], ir.StringAttr) else str(each), position
        )
        for name in SHARDING_ATTRIBUTES
        if name in attributes
    ]


def boundary_shardings(function: ir.Operation, side: str, position: int) -> list[ShardingAttribute]:
    """Those of one argument or result. `side` is `arg_attrs` or `res_attrs`."""
    return shardings(function.attributes[side][position]) if side in function.attributes else []


def protect_shardings(op: ir.Operation) -> None:
    """Moves an op's shardings to a copy of its result, which no pass folds as it would a cast."""
    if len(op.results) != 1 or not isinstance(op.result.type, ir.RankedTensorType):
        return
    attributes = {name: op.attributes[name] for name in SHARDING_ATTRIBUTES if name in op.attributes}
    if not attributes:
        return
    copy = ir.Operation.create(
        "bufferization.alloc_tensor",
        [op.result.type],
        [op.result],
        attributes | {"operandSegmentSizes": ir.DenseI32ArrayAttr.get([0, 1, 0])},
        loc=op.location,
        ip=ir.InsertionPoint.after(op),
    )
    op.result.replace_all_uses_except(copy.result, copy)
    for name in attributes:
        del op.attributes[name]
    if is_idle_cast(op):
        replace_op(op, [op.operands[0]])


def is_idle_cast(op: ir.Operation) -> bool:
    return bool(op.name == "tensor.cast" and op.operands[0].type == op.result.type)
