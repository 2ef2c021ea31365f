"""Wavefronts: nests whose loops carry dependences, and which can still run tile by tile.

Each iteration of the *row loop* writes one row of the outputs, and no other does. The loops directly inside
it, or else the outermost loop around it, step through the *columns*. A *cell* is one row at one column, and
its *front* is `column + skew * row`. No dependence leads to an earlier row or to an earlier front, so a tile
of rows and fronts can run once those above it and before it have.
"""

from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from meshdsl.graph.statements import Body, Check, Declare, For, Load, Statement, defined, operands, stores
from meshdsl.scalar.expressions import Scalar
from meshdsl.support.element_types import Integers

SLOPES = (-1, 0, 1)
CACHE_BLOCK_ROWS, CACHE_BLOCK_COLUMNS = 96, 32
_MOST_TILES_ACROSS = 2048
"""Each may add a round, and so a row to the tables."""


@dataclass(frozen=True)
class Octagon:
    """Bounds on pairs of a row and an index."""

    rows: range
    offsets: tuple[range, ...]
    """The values of `index - slope * row`, for each of `SLOPES`."""

    def hull(self, first: ArrayLike, last: ArrayLike) -> tuple[Integers, Integers]:
        """The start and the stop of the indices in the rows from `first` to `last`."""
        first, last = np.maximum(first, self.rows.start), np.minimum(last, self.rows.stop - 1)
        ends = [
            (offsets.start + slope * low, offsets.stop + slope * high)
            for slope, offsets, (low, high) in zip(
                SLOPES, self.offsets, [(last, first), (first, last), (first, last)], strict=True
            )
        ]
        start, stop = np.max([x for x, _ in ends], axis=0), np.min([x for _, x in ends], axis=0)
        return start, np.where(first <= last, stop, start)

    def within(self, indices: range) -> "Octagon":
        falling, level, rising = self.offsets
        common = range(max(level.start, indices.start), min(level.stop, indices.stop))
        return Octagon(self.rows, (falling, common, rising))

    @property
    def is_rectangle(self) -> bool:
        ends = [self.rows.start, self.rows.stop - 1]
        return all(first == last for first, last in self.hull(ends, ends))


class InnerProduct(NamedTuple):
    """A loop in a cell that sums products. Its terms up to a tile's start need nothing from that tile."""

    position: int
    """Among the cell's statements. Those before it set the total."""
    before_row: bool
    before_column: bool
    """Whether those terms end at the tile's first row, at its first column, or at the lesser."""


class SegmentCells(NamedTuple):
    """What is known of one of a row's segments."""

    columns: Octagon
    work: tuple[float, float, float]
    """A cell's operations are about this constant, plus these multiples of its row and its column."""
    product: InnerProduct | None


class Outflow(NamedTuple):
    """A store that leaves final values."""

    output: int
    cells: Octagon
    """Where it may be an element's last."""
    subscripts: tuple[tuple[int, int, int, int], ...]
    """Each is a multiple of the row, one of the column, and the least and the most that is added to those."""
    depth: int
    """How many rows later they may be read. It is 0 if no other row reads them."""


class InitialRead(NamedTuple):
    """Elements that other rows read as they were before the nest."""

    output: int
    elements: tuple[Octagon, ...]
    """Each dimension's indices, by the row that the element lies in."""
    distances: range
    """How many rows later the reader is. They are all of one sign."""


@dataclass(frozen=True)
class Wavefront:
    row: int
    """The row loop's position in the kernel. If it isn't the first loop, that one is the column loop."""
    skew: int
    columns: range
    fronts: range
    segments: tuple[SegmentCells, ...]
    outflows: tuple[Outflow, ...]
    """Those that later rows read."""
    initial_reads: tuple[InitialRead, ...]
    lead: int
    """A cell depends on no other row that is later than its own front plus this."""
    has_recurrent_rows: bool
    """Whether a cell depends on earlier ones of its own row."""
    is_cache_blocked: bool
    """Cells go through whole rows or columns, so even one rank gains by small tiles."""
    unread_outflows: tuple[Outflow, ...]
    """The others, if it is cache blocked."""

    @property
    def has_products(self) -> bool:
        return any(each.product for each in self.segments)

    @property
    def narrowest_tile(self) -> int:
        return -(-len(self.fronts) // _MOST_TILES_ACROSS)

    @property
    def is_uniform(self) -> bool:
        """Whether every front has the same work in every row."""
        return not self.skew and all(x.columns.is_rectangle and not any(x.work[1:]) for x in self.segments)


class RowSegment(NamedTuple):
    """A column loop, or a run of statements beside such loops, which is one cell."""

    statements: Body
    column: Scalar

    @property
    def loop(self) -> For | None:
        return first if isinstance(first := self.statements[0], For) else None


def row_segments(row: For) -> tuple[Body, list[RowSegment]]:
    """The statements that every tile of a row repeats, and the segments. There are none without a loop."""
    changed, varying = {store.buffer for store in stores([row])}, defined(row.body)
    repeated: list[Statement] = []
    for each in row.body:
        is_pure = isinstance(each, Declare | Check) or (isinstance(each, Load) and each.buffer not in changed)
        if is_pure and all(varying.isdisjoint(operand.leaves) for operand in operands(each)):
            repeated.append(each)
            varying -= defined([each])
    rest = [each for each in row.body if each not in repeated]
    loops = [each for each in rest if isinstance(each, For)]
    segments: list[RowSegment] = []
    for is_loop, group in groupby(rest if loops else (), lambda each: each in loops):
        if is_loop:
            segments += [RowSegment((each,), each.variable) for each in group if isinstance(each, For)]
        else:
            before = segments[-1].loop if segments else None
            segments.append(RowSegment(tuple(group), before.upper if before else loops[0].lower))
    return tuple(repeated), segments
