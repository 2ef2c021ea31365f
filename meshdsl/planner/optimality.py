"""How far a plan, as it finally runs, can be from the fastest, and among which plans that is known."""

from meshdsl.graph.ir import Graph, walk
from meshdsl.graph.kernels import Kernel, RoutineBody
from meshdsl.planner.candidate_plan import CandidatePlan
from meshdsl.planner.load_balance import program_speeds
from meshdsl.spmd.analysis import roofline
from meshdsl.spmd.kernel_partition import KernelSplit
from meshdsl.spmd.machine import Machine

_TOLERANCE = 1e-6


def optimality_gap(plan: CandidatePlan, lockstep_bound: float) -> tuple[float, bool]:
    """The part of the time that another plan could save, and whether that is known only of those in lockstep.

    The solver's bound is a sum of barriers. It says nothing of a plan that gains by having none.
    """

    def gap(bound: float) -> float:
        return 1 - bound / plan.seconds if bound < plan.seconds * (1 - _TOLERANCE) else 0.0

    among_all = gap(work_bound(plan.description.graph, plan.machine))
    in_lockstep = max(lockstep_bound, plan.timing.lockstep_seconds) <= plan.seconds * (1 + _TOLERANCE)
    if in_lockstep and not plan.hides_latency and gap(lockstep_bound) < among_all:
        return gap(lockstep_bound), True
    return among_all, False


def work_bound(graph: Graph, machine: Machine) -> float:
    """Seconds that no plan can beat: the arithmetic shared perfectly, or one kernel that can't be split.

    A call takes at least any weighted mean of the ranks' computing, wherever each kernel runs.
    """
    weights, shared, longest = program_speeds(graph, machine), 0.0, 0.0
    for kernel, runs in walk(graph.nodes):
        if isinstance(kernel, Kernel) and not _has_other_work_when_split(kernel):
            seconds = runs * roofline.computing_seconds(KernelSplit.unsplit(kernel), machine.network)
            shared += float((weights * seconds).min())
            if not any(loop.splittable for loop in kernel.loops):
                longest = max(longest, float(seconds.min()))
    return max(shared, longest)


def _has_other_work_when_split(kernel: Kernel) -> bool:
    """As a sort has, whose pieces take less than the whole."""
    return isinstance(kernel.body, RoutineBody) and any(loop.kind == "coupled" for loop in kernel.loops)
