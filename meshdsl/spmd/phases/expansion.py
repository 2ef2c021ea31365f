"""Expand a kernel whose coupled loop is split into its phases.

A phase is an ordinary kernel with a split of its own, from `KernelSplit.phase`. Phases pass new tensors to
each other, whose shapes may depend on the number of pieces, and `partition` adds the exchanges that they then
need. Each result of the kernel is defined by one phase, in the sharding that the kernel's split gives it.
"""

from collections.abc import Callable
from typing import Any

from meshdsl.graph.kernels import NestBody, RoutineBody
from meshdsl.graph.routines.linalg import LU, Cholesky, LUSolve, TriangularSolve
from meshdsl.graph.routines.sort import OrderStatistics, Sort, TopK
from meshdsl.spmd.kernel_partition import KernelSplit
from meshdsl.spmd.phases.scans import scan_phases
from meshdsl.spmd.phases.solvers import CholeskyExpansion, LUExpansion, LUSolveExpansion, TriangularExpansion
from meshdsl.spmd.phases.sort import SortExpansion, StatisticsExpansion, TopKExpansion
from meshdsl.spmd.phases.stepwise import StepwiseExpansion
from meshdsl.spmd.wavefronts.expansion import WavefrontExpansion
from meshdsl.spmd.wavefronts.split import WavefrontSplit

EXPANSIONS: dict[type[Any], Callable[[KernelSplit], list[KernelSplit]]] = {
    NestBody: scan_phases,
}
"""By the type of the kernel's routine, or else of its body."""

STEPWISE: dict[type[Any], Callable[[Any, KernelSplit], StepwiseExpansion]] = {
    Sort: SortExpansion,
    TopK: TopKExpansion,
    OrderStatistics: StatisticsExpansion,
    LU: LUExpansion,
    Cholesky: CholeskyExpansion,
    TriangularSolve: TriangularExpansion,
    LUSolve: LUSolveExpansion,
}
"""These routines are their own only phase, and replace its step."""


def phases(split: KernelSplit) -> list[KernelSplit]:
    kind = type(_subject(split))
    is_phased = split.coupled_cut and kind not in STEPWISE and not split.kernel.wavefront
    return EXPANSIONS[kind](split) if is_phased else [split.separated]


def stepwise(split: KernelSplit) -> StepwiseExpansion | None:
    if isinstance(split, WavefrontSplit):
        return WavefrontExpansion(split)
    expansion = STEPWISE.get(type(subject := _subject(split)))
    return expansion(subject, split) if expansion and split.coupled_cut else None


def _subject(split: KernelSplit) -> object:
    body = split.kernel.body
    return body.call.routine if isinstance(body, RoutineBody) else body
