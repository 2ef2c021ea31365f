"""Expand a kernel whose coupled loop is split into its phases.

A phase is an ordinary kernel with a split of its own, from `KernelSplit.phase`. Phases pass new tensors to
each other, whose shapes may depend on the number of pieces, and `partition` adds the exchanges that they then
need. Each result of the kernel is defined by one phase, in the sharding that the kernel's split gives it.
"""

from collections.abc import Callable
from typing import Any

from meshdsl.graph.kernels import NestBody, RoutineBody
from meshdsl.spmd.kernel_partition import KernelSplit
from meshdsl.spmd.phases.scans import scan_phases

EXPANSIONS: dict[type[Any], Callable[[KernelSplit], list[KernelSplit]]] = {
    NestBody: scan_phases,
}
"""By the type of the kernel's routine, or else of its body."""


def phases(split: KernelSplit) -> list[KernelSplit]:
    body, loops = split.kernel.body, zip(split.kernel.loops, split.cuts, strict=True)
    if not any(loop.kind == "coupled" and cut and cut.points for loop, cut in loops):
        return [split]
    return EXPANSIONS[type(body.call.routine if isinstance(body, RoutineBody) else body)](split)
