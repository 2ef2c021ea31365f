"""The interior of a kernel: the iterations that touch nothing in flight, and so can run before the wait."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from meshdsl.graph.kernels import AccessMap
from meshdsl.sharding.boxes import Boxes
from meshdsl.spmd.kernel_partition import KernelSplit

Hazard = tuple[AccessMap, tuple[int, ...], Sequence[Boxes]]
"""An access to a tensor of some shape, and the elements that it must not touch."""

_LEAST_PART = 0.25
"""A smaller interior is not worth a kernel of its own."""


def interior(split: KernelSplit, hazards: Iterable[Hazard]) -> Boxes:
    whole = safe = split.pieces.only(split.active)
    for access, shape, taken in hazards:
        for boxes in taken:
            safe = _clear_of(replace(split, computed=safe), access, shape, boxes)
    if safe.covers(whole) or (
        _divisible_loops(split) and safe.volumes.sum() >= _LEAST_PART * whole.volumes.sum()
    ):
        return safe
    return whole.only(np.zeros(len(whole), bool))


def _divisible_loops(split: KernelSplit) -> list[int]:
    kernel = split.kernel
    if any(each.lastprivate for each in kernel.outputs):
        return []
    parallel = (at for at, loop in enumerate(kernel.loops) if loop.kind == "parallel")
    return [at for at in parallel if all(at in each.owners for each in kernel.outputs)]


def _clear_of(split: KernelSplit, access: AccessMap, shape: tuple[int, ...], taken: Boxes) -> Boxes:
    """Each rank's largest box of iterations that avoids these elements by shortening one loop."""
    pieces, reach = split.pieces, split.reach(access, shape, clipped=False)
    clear = (reach & taken).empty
    best, loops = pieces.only(clear), _divisible_loops(split)
    for dim, subscript in enumerate(access if not clear.all() else ()):
        for loop, scale in subscript.terms:
            if loop not in loops or scale < 0 or subscript.divisor != 1:
                continue
            high, low = pieces.high.copy(), pieces.low.copy()
            high[:, loop] += (taken.low[:, dim] - reach.high[:, dim]) // scale
            low[:, loop] -= (reach.low[:, dim] - taken.high[:, dim]) // scale
            for part in (Boxes(pieces.low, high), Boxes(low, pieces.high)):
                larger = (~clear & (part.volumes > best.volumes))[:, None]
                best = Boxes(np.where(larger, part.low, best.low), np.where(larger, part.high, best.high))
    return best
