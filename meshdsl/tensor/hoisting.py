"""Loop-invariant code motion: what all iterations of a kernel share is read or checked ahead of it."""

from collections import ChainMap
from functools import partial

from meshdsl.graph.statements import Load
from meshdsl.scalar.expressions import Apply, Scalar, Variable
from meshdsl.tensor.elements import as_read, read, rewritten
from meshdsl.tensor.ir import (
    AssertOp,
    Block,
    Op,
    ScalarOp,
    TensorBuilder,
    TensorFunction,
    TensorRef,
    WhileOp,
    building,
)
from meshdsl.tensor.ops.scalars import CHECKED
from meshdsl.tensor.traversal import map_expressions, regions, results

Hoisted = ChainMap[Scalar, Scalar]
"""What stands for each read and check that has been hoisted, in each of the enclosing blocks."""


def hoist_invariants(function: TensorFunction) -> TensorFunction:
    """A read of a tensor without dimensions becomes a `ScalarOp`, and an invariant check an `AssertOp`."""
    _visit(function.body, ChainMap())
    return function


def _visit(block: Block, hoisted: Hoisted) -> None:
    ops, block.ops = block.ops, []
    with building(TensorBuilder(blocks=[block])) as builder:
        for op in ops:
            builder.location = op.location
            if isinstance(op, WhileOp):
                _visit(op.test, in_test := hoisted.new_child())
                with builder.inside(op.test):
                    op.condition = rewritten(op.condition, partial(_hoisted, op, in_test))
                _visit(op.body, hoisted.new_child())
            else:
                map_expressions(op, partial(rewritten, change=partial(_hoisted, op, hoisted)))
                for region in regions(op):
                    _visit(region, hoisted.new_child())
            block.ops.append(op)


def _hoisted(op: Op, hoisted: Hoisted, part: Scalar) -> Scalar:
    def varies(leaf: Scalar) -> bool:
        if isinstance(leaf, TensorRef):
            return bool(leaf.value.shape) or leaf.value in results(op)
        return isinstance(leaf, Variable | Load)

    found, is_check = as_read(part), isinstance(part, Apply) and part.name == CHECKED
    if not (is_check or (found and not isinstance(found[0], ScalarOp))) or any(map(varies, part.leaves)):
        return part
    if part not in hoisted and found:
        hoisted[part] = read(ScalarOp((), found[0].dtype, part), ())
    elif part not in hoisted and isinstance(part, Apply):
        AssertOp(part.operands[1], part.attributes[0][1])
        hoisted[part] = part.operands[0]
    return hoisted[part]
