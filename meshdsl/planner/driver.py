"""The planner's entry points: from a program, a machine and directives to a plan."""

from collections.abc import Sequence

from meshdsl.errors import Error
from meshdsl.graph.ir import ProgramInfo
from meshdsl.graph.kernels import Tensor
from meshdsl.planner.candidate_plan import CandidatePlan
from meshdsl.planner.memory_search import PlanSearch
from meshdsl.planner.optimality import optimality_gap
from meshdsl.planner.pipeline import report_passes
from meshdsl.planner.plan_data import PlanData
from meshdsl.schedule.directives import Directive
from meshdsl.spmd.machine import Machine
from meshdsl.support.progress import activity


def find_plan(description: ProgramInfo, machine: Machine, directives: Sequence[Directive]) -> PlanData:
    with activity("planning"):
        found = PlanSearch(description, machine, directives).search()
    report_passes(plan := found.plan)
    return PlanData(
        description,
        tuple(directives),
        plan.selector.recorded(),
        plan.constraints,
        plan.solution,
        plan.in_panels,
        plan.spmd,
        *optimality_gap(plan, found.bound),
        found.equal_shares,
        found.unlimited_shardings,
    )


def next_best(plan: PlanData, machine: Machine, tensor: Tensor) -> CandidatePlan | None:
    """The best plan that shards a tensor otherwise, without the directives on that tensor."""
    avoided = tensor, plan.spmd.shardings[tensor]
    try:
        with activity("planning"):
            return PlanSearch(plan.description, machine, plan.directives, avoided).search().plan
    except Error:
        return None
