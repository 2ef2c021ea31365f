"""A rank's range of a loop, which it takes from the cut that the script writes into the payload."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from mlir import ir
from mlir.dialects import tensor

from meshdsl.emit.rank_tables import per_rank
from meshdsl.emit.scopes import Slot
from meshdsl.mlir.build import tensor_type
from meshdsl.mlir.indices import Index, index, plus
from meshdsl.schedule.script.statements import NamedTable
from meshdsl.spmd.kernel_partition import KernelSplit
from meshdsl.support.element_types import Integers


class LoopRange(NamedTuple):
    begin: ir.Value
    end: ir.Value
    begins: Integers
    """What `begin` is on each rank."""


def loop_range(
    split: KernelSplit, at: int, slots: Sequence[Slot], begins: Integers, ends: Integers
) -> LoopRange:
    """The rank's piece of the cut, moved by margins to these bounds.

    Ghost zones widen a piece, an overlap narrows it, and an idle rank's is empty.
    """
    low: Index = 0
    high: Index = 0
    margins = begins, ends
    if cut := split.stated_cut(at):
        planned = slots[at].planned
        assert isinstance(planned, NamedTable)
        points, positions = np.array(planned.numbers), split.grid.positions(cut.axes)
        first, last = (positions + 1, positions) if cut.descending else (positions, positions + 1)
        # A constant can't be bufferized with the axes in its type.
        table = tensor.collapse_shape(tensor_type(points.shape, "index"), slots[at].value, [[0]])
        low, high = (tensor.extract(table, [index(per_rank(each, "position"))]) for each in (first, last))
        margins = begins - points[first], ends - points[last]
    begin, end = (
        index(plus(x, per_rank(margin, "margin"))) for x, margin in zip((low, high), margins, strict=True)
    )
    return LoopRange(begin, end, begins)
