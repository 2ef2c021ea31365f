"""The planner's result, as plain data that refers to no part of the search."""

from dataclasses import dataclass

from meshdsl.graph.ir import ProgramInfo
from meshdsl.graph.kernels import Kernel, Tensor
from meshdsl.planner.constraints import Constraints
from meshdsl.schedule.directives import Directive
from meshdsl.sharding.sharding import Sharding
from meshdsl.spmd.decisions import Decisions
from meshdsl.spmd.ir import SpmdProgram


@dataclass(frozen=True, eq=False)
class PlanData:
    description: ProgramInfo
    directives: tuple[Directive, ...]
    """Those that the user gave."""
    recorded: dict[Directive, Directive]
    """Those that force a user's code, each with one that has its rounds as data."""
    constraints: Constraints
    decisions: Decisions
    in_panels: set[Kernel]
    """The kernels that add up their sums in panels."""
    spmd: SpmdProgram
    gap: float
    """The optimality gap, on the machine that it was planned for."""
    in_lockstep: bool
    """The gap holds only among the candidates whose ranks take each kernel and exchange together."""
    equal_shares: bool
    """All ranks had the same weight in load balancing."""
    unlimited_shardings: dict[Tensor, Sharding] | None
    """If the fastest plan didn't fit in memory, its shardings."""
