"""Affine maps between a kernel's loops and a tensor's dimensions, which carry a cut from one to the other."""

from collections.abc import Iterator
from typing import NamedTuple

from meshdsl.graph.kernels import Kernel, KernelOutput, Operand, Subscript
from meshdsl.sharding.cuts import Cut


class LoopDimMap(NamedTuple):
    """A cut before iteration `i` is a cut before the index `(scale * i + offset) / divisor`."""

    loop: int
    dim: int
    scale: int
    offset: int
    divisor: int
    centre: int = 0
    """The offset of the middle of an iteration's accesses. The owner of that element runs the iteration."""

    @classmethod
    def through(cls, kernel: Kernel, subscript: Subscript, loop: int, dim: int) -> "LoopDimMap":
        """The map that centres each iteration's accesses in its own interval of the dimension."""
        scale = dict(subscript.terms)[loop]
        others = [(kernel.loops[at].span, factor) for at, factor in subscript.terms if at != loop]
        ends = subscript.low + subscript.high + sum(factor * (span[0] + span[-1]) for span, factor in others)
        ends += subscript.divisor - 1
        offset = -(-(ends + 1 - abs(scale)) // 2) - min(scale, 0)
        if (
            scale > 1
            and subscript.divisor == 1
            and not others
            and subscript.low // scale == subscript.high // scale
        ):
            # So that the odd and the even elements of a tensor agree on its cut.
            offset = subscript.low // scale * scale
        return cls(loop, dim, scale, offset, subscript.divisor, -(-ends // 2) + (scale < 0))

    def to_tensor(self, cut: Cut) -> Cut:
        return cut.mapped(self.scale, self.offset, self.divisor)

    def to_loop(self, cut: Cut) -> Cut:
        return cut.mapped(self.divisor, -self.centre, self.scale)

    @property
    def is_identity(self) -> bool:
        return self.scale == self.divisor and self.offset == 0


def loop_dim_maps(kernel: Kernel, operand: Operand) -> Iterator[LoopDimMap]:
    """The maps from the kernel's splittable loops to the operand's dimensions."""
    if isinstance(operand, KernelOutput):
        for loop, dim in operand.owners.items():
            if kernel.loops[loop].splittable:
                yield LoopDimMap.through(kernel, operand.writes[dim], loop, dim)
        return
    for dim, subscripts in enumerate(zip(*operand.reads, strict=True)):
        for terms, divisor in dict.fromkeys((each.terms, each.divisor) for each in subscripts):
            same = [each for each in subscripts if each.terms == terms]
            hull = Subscript(terms, min(each.low for each in same), max(each.high for each in same), divisor)
            reach = {
                loop: (kernel.loops[loop].kind == "parallel", abs(scale) * (len(kernel.loops[loop].span) - 1))
                for loop, scale in terms
                if kernel.loops[loop].splittable
            }
            if reach:
                yield LoopDimMap.through(kernel, hull, max(reach, key=reach.__getitem__), dim)
