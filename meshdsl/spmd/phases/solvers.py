"""The sweeps of LU, Cholesky and triangular solves, for a matrix whose columns are cut.

A rank has all rows of its columns, so pivoting needs no message. The rows of right-hand sides are cut as the
columns are. A solve leaves the matrix where it is, and sends a few rows of the solution at a time.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from meshdsl.graph.routines.linalg import LU, Cholesky, LUSolve, TriangularSolve
from meshdsl.graph.routines.routine import WindowType
from meshdsl.sharding.sharding import Sharding
from meshdsl.spmd.ir import SpmdValues
from meshdsl.spmd.kernel_partition import KernelSplit
from meshdsl.spmd.phases.panels import (
    COPY_OPERATIONS,
    ColumnPanels,
    CopyOperand,
    PanelExpansion,
    PanelRoutine,
    PanelSizes,
    PanelSweep,
    ValueWindow,
)
from meshdsl.spmd.phases.stepwise import call_locally
from meshdsl.spmd.residency import ResidencyTracker
from meshdsl.spmd.steps import KernelStep
from meshdsl.support.element_types import Floats, Integers

_LINE = 16
"""So many elements fill whole cache lines."""
_RESULT_OPERATIONS = 20
"""For each element that a product updates. Most of its way from memory is hidden, unlike a factor's."""


def header_length(panels: ColumnPanels) -> int:
    """A factorised panel follows its `info` and its pivots."""
    return (panels.widest // _LINE + 1) * _LINE


def _product(rows: Integers | Floats, columns: Integers, depth: Integers) -> Floats:
    m, n, k = (np.asarray(each, float) for each in (rows, columns, depth))
    return np.asarray(
        2 * m * n * k + (_RESULT_OPERATIONS * m * n + COPY_OPERATIONS * (m + n) * k) * (m * n * k > 0)
    )


def _substitution(size: Integers, sides: Integers) -> Floats:
    """Half of a product's operations, at half its rate."""
    return np.asarray(2.0 * np.square(size) * sides)


class _FactoriseColumns(PanelRoutine):
    """From the diagonal down."""

    def work(self, sizes: PanelSizes) -> Floats:
        height = sizes.width + sizes.below
        return sizes.is_own * (_substitution(sizes.width, height) + COPY_OPERATIONS * height * sizes.width)


class FactoriseLU(_FactoriseColumns):
    name = "factorise_lu"


class UpdateLU(PanelRoutine):
    """Swaps rows, solves for those of U, and subtracts their multiples from the rows below."""

    name = "update_lu"

    def work(self, sizes: PanelSizes) -> Floats:
        moved = sizes.width * (sizes.before + sizes.after + sizes.is_own * sizes.below)
        solved = _substitution(sizes.width, sizes.after)
        return COPY_OPERATIONS * moved + solved + _product(sizes.below, sizes.after, sizes.width)


@dataclass(frozen=True)
class CopyTriangle(CopyOperand):
    """With zeros beyond the diagonal blocks."""

    panels: ColumnPanels
    lower: bool
    positions: tuple[int, ...]
    """Each rank's."""
    name = "copy_triangle"


class FactoriseLower(_FactoriseColumns):
    name = "factorise_lower"


class UpdateLower(PanelRoutine):
    """Right-looking: each later panel loses its product with this one."""

    name = "update_lower"

    def work(self, sizes: PanelSizes) -> Floats:
        entries = sizes.sum_after((sizes.width + sizes.below) * sizes.width)
        updated = _product(entries / np.maximum(sizes.after, 1), sizes.after, sizes.width)
        return np.asarray(updated + COPY_OPERATIONS * sizes.is_own * sizes.width * sizes.below)

    def scratch_bytes(self, windows: Sequence[WindowType]) -> int:
        return windows[1].nbytes * self.panels.widest // self.panels.size


class FactoriseUpper(PanelRoutine):
    name = "factorise_upper"

    def work(self, sizes: PanelSizes) -> Floats:
        copied = COPY_OPERATIONS * (sizes.start + sizes.width) * sizes.width
        return sizes.is_own * (_substitution(sizes.width, sizes.width) + copied)


class UpdateUpper(PanelRoutine):
    """Left-looking: the rows beside the diagonal block follow from all that is above them."""

    name = "update_upper"

    def work(self, sizes: PanelSizes) -> Floats:
        rows = _product(sizes.width, sizes.after, sizes.start) + _substitution(sizes.width, sizes.after)
        diagonal = _product(sizes.width, sizes.after, sizes.width)
        return rows + diagonal


@dataclass(frozen=True)
class Substitution(PanelRoutine):
    form: TriangularSolve


class SumKnowns(Substitution):
    """The rank's terms of the panel's equations, from the unknowns that it has solved for."""

    name = "sum_knowns"

    def work(self, sizes: PanelSizes) -> Floats:
        solved = sizes.before if self.form.lower else sizes.after
        return _product(sizes.width, sizes.sides, solved) + COPY_OPERATIONS * sizes.width * sizes.sides


class SolveSum(Substitution):
    name = "solve_sum"

    def work(self, sizes: PanelSizes) -> Floats:
        return sizes.is_own * _substitution(sizes.width, sizes.sides)


class SolveRows(SolveSum):
    name = "solve_rows"


class EliminateRows(SumKnowns):
    """Takes the panel's unknowns out of the rank's remaining equations."""

    name = "eliminate_rows"


@dataclass(frozen=True)
class LocateRows(PanelRoutine):
    """From pivots to the rank's row that they move to each place, or -1 if that is another rank's."""

    backwards: bool
    name = "locate_rows"


class PickRows(PanelRoutine):
    name = "pick_rows"

    def work(self, sizes: PanelSizes) -> Floats:
        return np.asarray(COPY_OPERATIONS * sizes.width * sizes.sides, float)


class StoreRows(PickRows):
    name = "store_rows"


class _Factorisation(PanelExpansion):
    def expand(self, step: KernelStep, residency: ResidencyTracker) -> SpmdValues:
        return self.run(self.sweeps[0], residency, [], self.begin(step, residency))

    def _sweep(
        self, factorise: type[PanelRoutine], update: type[PanelRoutine], upper: bool = False
    ) -> PanelSweep:
        panels, bounds = self.panels, np.array(self.panels.bounds)
        lengths = header_length(panels) + panels.widths * (bounds[1:] if upper else panels.size - bounds[:-1])
        return PanelSweep(factorise(panels), update(panels), lengths, "shares each panel")


class LUExpansion(_Factorisation):
    def __init__(self, routine: LU, split: KernelSplit) -> None:
        super().__init__(split)
        self.sweeps = [self._sweep(FactoriseLU, UpdateLU)]


class CholeskyExpansion(_Factorisation):
    def __init__(self, routine: Cholesky, split: KernelSplit) -> None:
        super().__init__(split)
        factorise, update = (FactoriseLower, UpdateLower) if routine.lower else (FactoriseUpper, UpdateUpper)
        self.sweeps = [self._sweep(factorise, update, upper=not routine.lower)]
        self._lower = routine.lower

    @property
    def copy(self) -> CopyOperand:
        return CopyTriangle(self.panels, self._lower, tuple(self.positions.tolist()))


class _Solving(PanelExpansion):
    def __init__(self, split: KernelSplit) -> None:
        solution = split.result(split.kernel.outputs[0])
        super().__init__(split, (solution.shape[1], solution.cuts[1]))
        self._lengths = np.full(len(self.panels), self.panels.widest)

    def _sweep(self, form: TriangularSolve) -> PanelSweep:
        """Fan-out for a transposed matrix, whose equations each lie on one rank, and otherwise fan-in."""
        panels, backwards = self.panels, form.lower == form.transposed
        if form.transposed:
            halves = SolveRows(panels, form), EliminateRows(panels, form)
            return PanelSweep(
                *halves, self._lengths, "shares each block of the solution", backwards=backwards
            )
        terms, solve = SumKnowns(panels, form), SolveSum(panels, form)
        return PanelSweep(terms, solve, self._lengths, "sums each block of equations", True, backwards)

    def _matrix_window(self, step: KernelStep) -> ValueWindow:
        return ValueWindow(step.operands[0], step.read_sets[0].window)


class TriangularExpansion(_Solving):
    def __init__(self, routine: TriangularSolve, split: KernelSplit) -> None:
        super().__init__(split)
        self.sweeps = [self._sweep(routine)]

    def expand(self, step: KernelStep, residency: ResidencyTracker) -> SpmdValues:
        return self.run(self.sweeps[0], residency, [self._matrix_window(step)], self.begin(step, residency))


class LUSolveExpansion(_Solving):
    def __init__(self, routine: LUSolve, split: KernelSplit) -> None:
        super().__init__(split)
        self._transposed = routine.transposed
        swaps = PanelSweep(
            PickRows(self.panels), StoreRows(self.panels), self._lengths, "swaps rows", sums=True
        )
        self.sweeps = [swaps, *map(self._sweep, routine.substitutions)]

    def expand(self, step: KernelStep, residency: ResidencyTracker) -> SpmdValues:
        solution = self.begin(step, residency)
        if not self._transposed:
            solution = self._swap_rows(residency, solution)
        for sweep in self.sweeps[1:]:
            solution = self.run(sweep, residency, [self._matrix_window(step)], solution)
        return self._swap_rows(residency, solution) if self._transposed else solution

    def _swap_rows(self, residency: ResidencyTracker, solution: SpmdValues) -> SpmdValues:
        everywhere, (current,) = Sharding.replicated(self.split.grid, (self.panels.size,)), solution
        assert current.sharding
        # A rank without columns takes part too, and the kernel alone would give it no pivots.
        pivots = residency.reshard(self.split.kernel.inputs[1].tensor, everywhere, self.cause("needs pivots"))
        locate, rows = (
            LocateRows(self.panels, self._transposed),
            self.allocate(residency, "rows", "i32", everywhere),
        )
        (rows,) = call_locally(residency, locate, [pivots], [rows], {"position": self.positions})
        source = self.allocate(residency, "unswapped", current.tensor.element, current.sharding)
        (source,) = call_locally(residency, CopyOperand(), solution, [source], {})
        return self.run(
            self.sweeps[0], residency, [ValueWindow.shard(rows), ValueWindow.shard(source)], solution
        )
