"""Convert scalar expressions to MLIR ops."""

from collections import ChainMap
from collections.abc import Mapping

from mlir import ir

from meshdsl.mlir.build import create
from meshdsl.scalar.expressions import Apply, Attributes, Scalar, post_order


class Scope:
    """Maps scalars to the SSA values that dominate the insertion point. Make a nested one for each region.

    Calling it returns a scalar's value, after building the ops that are missing. Leaves must be in `values`.
    """

    def __init__(self, known: Mapping[Scalar, ir.Value] | None = None, outer: "Scope | None" = None) -> None:
        self.values: ChainMap[Scalar, ir.Value] = (outer.values if outer else ChainMap()).new_child(
            dict(known or {})
        )

    def __call__(self, scalar: Scalar) -> ir.Value:
        for each in post_order([scalar], self.values.__contains__):
            assert isinstance(each, Apply), f"{each} has no value here"
            self.values[each] = self.build(each, [self.values[operand] for operand in each.operands])
        return self.values[scalar]

    def build(self, op: Apply, operands: list[ir.Value]) -> ir.Value:
        """Builds one op. A subclass may override it for pseudo-ops of its own."""
        types = list(map(ir.Type.parse, op.types))
        return create(op.name, operands, types, **parse_attributes(op.attributes)).results[op.position]


def parse_attributes(attributes: Attributes) -> dict[str, ir.Attribute]:
    return {name: ir.Attribute.parse(text) for name, text in attributes}
