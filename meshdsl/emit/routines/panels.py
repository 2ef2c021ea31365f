"""Find a panel in the matrix, and among the columns that a rank stores."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from mlir import ir
from mlir.dialects import tensor

from meshdsl.emit.rank_tables import table
from meshdsl.emit.routines.building import RoutineFrame, build_routine
from meshdsl.mlir.build import copy_into
from meshdsl.mlir.control import Counter, for_loop, if_then
from meshdsl.mlir.indices import Index, index, is_equal, minus, plus, select
from meshdsl.spmd.phases.panels import ColumnPanels, CopyOperand


class Slice(NamedTuple):
    start: Index
    size: Index

    @classmethod
    def between(cls, start: Index, end: Index) -> "Slice":
        return cls(start, minus(end, start))

    @property
    def end(self) -> Index:
        return plus(self.start, self.size)


class Panel(NamedTuple):
    diagonal: Slice
    """The rows of its diagonal block, which are also its columns in the whole matrix."""
    local: Slice
    """Its columns among the rank's. They are none if it is another rank's."""
    is_own: ir.Value


class LocalPanels:
    """One rank's view of the panels."""

    def __init__(self, panels: ColumnPanels, position: Index) -> None:
        self._count, self._position = len(panels), position
        self._bounds, self._owners = table(np.array(panels.bounds), "bounds"), table(panels.owners, "owners")

    def find(self, number: ir.Value) -> Panel:
        columns = Counter()
        with for_loop(0, number) as earlier:
            columns.add(self._panel(earlier, 0).local.size)
        return self._panel(number, columns.get())

    @contextmanager
    def own(self, first: Index = 0, column: Index = 0) -> Iterator[Panel]:
        """Loops over the rank's panels from this number on, which begin at this local column."""
        columns = Counter()
        columns.set(column)
        with for_loop(first, self._count) as number:
            panel = self._panel(number, columns.get())
            columns.add(panel.local.size)
            with if_then(panel.is_own):
                yield panel

    def _panel(self, number: ir.Value, column: Index) -> Panel:
        diagonal = Slice.between(*(tensor.extract(self._bounds, [index(plus(number, x))]) for x in (0, 1)))
        is_own = is_equal(tensor.extract(self._owners, [number]), self._position)
        return Panel(diagonal, Slice(column, select(is_own, diagonal.size, 0)), is_own)


@build_routine.register
def _copy_operand(routine: CopyOperand, frame: RoutineFrame) -> None:
    copy_into(frame.inputs[-1], frame.outputs[0])
