"""How an op becomes a loop nest: its loops, and what is computed ahead of them."""

from collections.abc import Sequence
from typing import NamedTuple

from meshdsl.graph.statements import Load
from meshdsl.scalar.expressions import Scalar, Variable, constant, post_order
from meshdsl.tensor.elements import as_read, evaluated, tensors_in, variable
from meshdsl.tensor.ir import GenerateOp, ImperativeOp, Op, PadOp, TensorRef, UpdateOp
from meshdsl.tensor.traversal import expressions, results


class UpdateNest(NamedTuple):
    spans: dict[Variable, int]
    indices: Sequence[Scalar]
    values: Sequence[Scalar]
    guard: Scalar | None
    unguarded: Sequence[Scalar]
    """The reads of other tensors than the results, which come before the guard."""


def nest_of(op: UpdateOp) -> UpdateNest:
    """Without loops of one iteration, which might index nothing, so that linalg couldn't size them."""
    at = [variable(dim) if extent != 1 else constant(0) for dim, extent in enumerate(op.extents)]
    indices, values = ([evaluated(each, at) for each in part] for part in (op.indices, op.expressions))
    unguarded = [
        part
        for part in post_order([*values, *indices] if op.guard else [])
        if as_read(part) and tensors_in([part]).isdisjoint(op.results)
    ]
    spans = {variable(dim): extent for dim, extent in enumerate(op.extents) if extent != 1}
    return UpdateNest(spans, indices, values, op.guard and evaluated(op.guard, at), unguarded)


def invariant_parts(op: Op) -> list[Scalar]:
    """The parts of its expressions that are the same in all iterations. A kernel gets them as scalars."""
    if isinstance(op, UpdateOp):
        nest = nest_of(op)
        scalars: Sequence[Scalar] = [*nest.indices, *nest.values, *filter(None, [nest.guard])]
    else:
        scalars = expressions(op) if isinstance(op, GenerateOp | ImperativeOp | PadOp) else []
    changing = results(op)

    def varies(leaf: Scalar) -> bool:
        if isinstance(leaf, TensorRef):
            return bool(leaf.value.shape) or leaf.value in changing
        return isinstance(leaf, Variable | Load)

    return [part for part in post_order(scalars) if not any(map(varies, part.leaves))]
