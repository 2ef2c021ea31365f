"""Build the ops that compute scalar expressions."""

from collections import ChainMap
from collections.abc import Mapping

from mlir import ir

from meshdsl.emit.builders import op
from meshdsl.scalar.expressions import Apply, Attributes, Scalar, post_order


class Scope:
    """The values of the scalars that are in reach. Others are computed where they are first needed."""

    def __init__(self, known: Mapping[Scalar, ir.Value] | None = None, outer: "Scope | None" = None) -> None:
        self.values: ChainMap[Scalar, ir.Value] = (outer.values if outer else ChainMap()).new_child(
            dict(known or {})
        )

    def __call__(self, scalar: Scalar) -> ir.Value:
        for each in post_order([scalar], self.values.__contains__):
            assert isinstance(each, Apply), f"{each} has no value here"
            operands = [self.values[operand] for operand in each.operands]
            types = list(map(ir.Type.parse, each.types))
            self.values[each] = op(each.name, operands, types, parsed(each.attributes)).results[each.position]
        return self.values[scalar]


def parsed(attributes: Attributes) -> dict[str, ir.Attribute]:
    return {name: ir.Attribute.parse(text) for name, text in attributes}
