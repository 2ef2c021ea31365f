"""Build a `linalg.generic` on tensors that takes another op's place."""

from mlir import ir
from mlir.dialects import linalg

from meshdsl.lowering.building.structured import Access, Structured
from meshdsl.mlir.marks import KEEP, KERNEL


def generic_like(old: Structured, inputs: list[Access], outputs: list[Access]) -> ir.Operation:
    """An op with the old one's loops and an empty body, just before it."""
    kinds = ["reduction" if loop in old.reductions else "parallel" for loop in old.loops]
    op = linalg.GenericOp(
        [each.value.type for each in outputs],
        [each.value for each in inputs],
        [each.value for each in outputs],
        ir.ArrayAttr.get([ir.AffineMapAttr.get(each.map) for each in inputs + outputs]),
        ir.ArrayAttr.get([ir.Attribute.parse(f"#linalg.iterator_type<{kind}>") for kind in kinds]),
        loc=old.op.location,
        ip=ir.InsertionPoint(old.op),
    )
    for mark in (KERNEL, KEEP):
        if mark in old.op.attributes:
            op.attributes[mark] = old.op.attributes[mark]
    types = [each.value.type for each in inputs + outputs]
    op.regions[0].blocks.append(
        *(each.element_type if isinstance(each, ir.ShapedType) else each for each in types)
    )
    return op.operation
