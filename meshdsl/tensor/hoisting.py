"""Loop-invariant code motion: what all iterations of a kernel share is read or checked ahead of it."""

from collections import ChainMap
from functools import partial

from meshdsl.graph.statements import Load
from meshdsl.scalar.expressions import Apply, Scalar, Variable, substitute
from meshdsl.tensor.elements import as_read, read, rewritten
from meshdsl.tensor.ir import (
    AssertOp,
    Op,
    ScalarOp,
    TensorBlock,
    TensorBuilder,
    TensorFunction,
    TensorRef,
    UpdateOp,
    WhileOp,
    building,
)
from meshdsl.tensor.nests import loop_extents
from meshdsl.tensor.ops.scalars import CHECKED
from meshdsl.tensor.traversal import map_expressions, regions, results

Hoisted = ChainMap[Scalar, Scalar]
"""What stands for each read and check that has been hoisted, in each of the enclosing blocks."""


def hoist_invariants(function: TensorFunction) -> TensorFunction:
    """A read of a tensor without dimensions becomes a `ScalarOp`, and an invariant check an `AssertOp`.

    So does an element that is stored on its own, and later reads of it take that scalar.
    """
    _visit(function.body, ChainMap())
    return function


def _visit(block: TensorBlock, hoisted: Hoisted) -> None:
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
            if isinstance(op, UpdateOp) and not loop_extents(op):
                _forward_stores(op, hoisted)
            block.ops.append(op)


def _forward_stores(op: UpdateOp, hoisted: Hoisted) -> None:
    """For an update without loops."""
    starts: dict[Scalar, Scalar] = {
        result.ref: x.ref for result, x in zip(op.results, op.starts, strict=True)
    }
    op.expressions = [
        read(ScalarOp((), result.dtype, substitute(each, starts)), ()) if each.leaves else each
        for result, each in zip(op.results, op.expressions, strict=True)
    ]
    at = [substitute(index, starts) for index in op.indices]
    hoisted.update(zip((read(each, at) for each in op.results), op.expressions, strict=True))


def _hoisted(op: Op, hoisted: Hoisted, part: Scalar) -> Scalar:
    def varies(leaf: Scalar) -> bool:
        if isinstance(leaf, TensorRef):
            return bool(leaf.value.shape) or leaf.value in results(op)
        return isinstance(leaf, Variable | Load)

    if part in hoisted:
        return hoisted[part]
    found, is_check = as_read(part), isinstance(part, Apply) and part.name == CHECKED
    if not (is_check or (found and not isinstance(found[0], ScalarOp))) or any(map(varies, part.leaves)):
        return part
    if found:
        hoisted[part] = read(ScalarOp((), found[0].dtype, part), ())
    elif isinstance(part, Apply):
        AssertOp(part.operands[1], part.attributes[0][1])
        hoisted[part] = part.operands[0]
    return hoisted[part]
