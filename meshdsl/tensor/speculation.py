"""Compute a number ahead of its branch, where that is safe and cheap. A select can then pick it."""

from itertools import islice

from meshdsl.scalar.expressions import Scalar, compare, is_op, is_speculatable, post_order
from meshdsl.tensor.elements import as_read, read, reads, rewritten
from meshdsl.tensor.facts import proves
from meshdsl.tensor.ir import GenerateOp, IterArg, TensorBlock, Value, current_builder
from meshdsl.tensor.ops.scalars import CHECKED
from meshdsl.tensor.sizes import length_of

_MOST_OPS = 64


def speculated(number: Value, branch: TensorBlock) -> Scalar | None:
    """The number in terms of what exists at the insertion point, before the branch."""

    def outside(part: Scalar) -> Scalar:
        value, indices = as_read(part) or (None, ())
        if isinstance(value, IterArg) and value.block is branch:
            return read(value.source, indices)
        if isinstance(value, GenerateOp) and value.block is branch and not value.shape:
            return rewritten(value.expression, outside)
        return part

    element = rewritten(read(number, ()), outside)
    parts = list(islice(post_order([element]), _MOST_OPS + 1))
    if len(parts) > _MOST_OPS or any(is_op(each, CHECKED) for each in parts) or not is_speculatable(element):
        return None
    return element if all(_is_safe(*each) for each in reads([element])) else None


def _is_safe(value: Value, indices: tuple[Scalar, ...]) -> bool:
    return value.block in current_builder().blocks and all(
        proves(compare("sge", index, 0)) and proves(compare("slt", index, length_of(size)))
        for index, size in zip(indices, value.shape, strict=True)
    )
