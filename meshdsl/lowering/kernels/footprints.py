"""Which elements of a buffer an op on memrefs touches, where all sizes and strides are known."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from mlir import ir

from meshdsl.lowering.utils.aliasing import root
from meshdsl.lowering.utils.linalg_ops import LinalgOp, OpOperand, linear_terms
from meshdsl.mlir.memrefs import element_bytes


class Footprint(NamedTuple):
    """Iteration `i` touches the buffer's element number `start + sum(i * strides)`."""

    buffer: ir.Value
    start: int
    """Negative if it is known only at run time."""
    sizes: list[int]
    strides: list[int]

    @classmethod
    def of(cls, op: LinalgOp, access: OpOperand) -> Self | None:
        strides, start = access.value.type.get_strides_and_offset()
        terms = [linear_terms(subscript) for subscript in access.map.results]
        sizes = [op.static_size(loop) or 0 for loop in op.loops]
        factors = [each for each in terms if each is not None and min(each.values()) >= 0]
        if len(factors) < len(terms) or min([*sizes, *strides, *access.value.type.shape], default=0) <= 0:
            return None
        shift, *steps = (
            sum(each.get(loop, 0) * stride for each, stride in zip(factors, strides, strict=True))
            for loop in (None, *op.loops)
        )
        return cls(root(access.value), start + shift, sizes, steps)

    def span(self, fixed: Sequence[int] = ()) -> int:
        """The number of elements from the first to the last that it touches, with some loops held fixed."""
        return 1 + sum(
            (self.sizes[x] - 1) * stride for x, stride in enumerate(self.strides) if x not in fixed
        )

    def nbytes(self, fixed: Sequence[int] = ()) -> int:
        return self.span(fixed) * element_bytes(self.buffer.type.element_type)

    def is_partitioned_by(self, loops: Sequence[int]) -> bool:
        """Whether the strides prove that different iterations of these loops touch disjoint elements."""
        outermost_first = sorted(loops, key=lambda loop: -self.strides[loop])
        return self.start >= 0 and all(
            self.strides[loop] >= self.span(outermost_first[: depth + 1])
            for depth, loop in enumerate(outermost_first)
        )
