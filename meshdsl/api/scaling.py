"""Strong and weak scaling: one schedule on more and more ranks."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import combinations_with_replacement
from typing import Any

from meshdsl.api import arguments
from meshdsl.api.arguments import check_directives
from meshdsl.api.comparing import ratio
from meshdsl.api.mesh import Mesh
from meshdsl.api.planning import Plan, plan
from meshdsl.api.program import Program
from meshdsl.api.searching import axes_to_vary, search
from meshdsl.api.sweep_points import attempts, result_row, values_of, without_errors
from meshdsl.errors import Error, caller
from meshdsl.report.sweeps.columns import Column, Row
from meshdsl.report.sweeps.kinds import Scaling
from meshdsl.schedule.directives import Directive
from meshdsl.topology.cluster import Cluster


def sweep_ranks(
    program: Program | Callable[[int], Program],
    topology: Cluster | Callable[[int], Cluster],
    *directives: Directive,
    ranks: Iterable[int] | None = None,
    axes: Sequence[str] | Mapping[str, int | None] | None = None,
    every_shape: bool = False,
    progress: bool = True,
) -> Scaling:
    """Predict strong or weak scaling.

    Args:
        program: A program, for strong scaling. A function from the rank count to one, for weak scaling.
        topology: The cluster, or a function from the rank count to one.
        *directives: What every plan must meet.
        ranks: The rank counts. By default the powers of two, and the topology's size.
        axes: The mesh's axes, made as equal as can be. A dict fixes the sizes that aren't `None`.
        every_shape: Use the best mesh that `md.search` finds instead.
        progress: Whether to show progress.

    Example:
        >>> md.sweep_ranks(program, topology, axes=["data"], progress=False)["mesh"]
        ['data=1', 'data=2']
    """
    if not (isinstance(program, Program) or callable(program)) or not (
        isinstance(topology, Cluster) or (callable(topology) and ranks is not None)
    ):
        raise Error(
            "sweep_ranks() takes a program, a topology and directives. Either may be a function of the "
            "number of ranks, as in md.sweep_ranks(program_for, topology_for, ranks=[1, 2, 4]).",
            caller(),
        )
    check_directives(directives)
    names = axes_to_vary([*axes] if isinstance(axes, Mapping) else axes, directives)
    fixed = (
        {name: each for name, each in axes.items() if each is not None} if isinstance(axes, Mapping) else {}
    )
    if fixed and (every_shape or len(fixed) == len(names) or not all(map(_is_count, fixed.values()))):
        raise Error(
            'axes= must leave an axis to grow, as in {"data": None, "model": 8}, and with every_shape all.',
            caller(),
        )
    if ranks is None and isinstance(topology, Cluster):
        step = math.prod(fixed.values())
        most = max(topology.size // step, 1)
        ranks = [step * each for each in (*(2**power for power in range(most.bit_length())), most)]
    if not all(map(_is_count, listed := values_of("ranks", ranks))):
        raise Error("ranks= must list whole numbers from 1 up.", caller())
    counts = sorted(set(listed))

    def planned(count: int) -> Plan:
        problem = program if isinstance(program, Program) else program(count)
        cluster = topology if isinstance(topology, Cluster) else topology(count)
        mesh = Mesh(cluster, _even_shape(names, fixed, count))
        if every_shape:
            best: Plan = search(problem, cluster, *directives, axes=names, ranks=count).fastest
            return best
        return plan(problem, mesh, *directives)

    results = attempts(planned, counts, progress)
    is_weak, first = not isinstance(program, Program), next((x for x in results if isinstance(x, Plan)), None)
    rows = []
    for count, each in zip(counts, results, strict=True):
        row: Row = {"ranks": count, "mesh": None, "seconds": None, "speedup": None, "efficiency": None}
        if first and isinstance(each, Plan):
            growth, gain = count / first.mesh.size, ratio(first.cost.seconds, each.cost.seconds)
            row |= {
                "speedup": gain * growth if is_weak else gain,
                "efficiency": gain if is_weak else gain / growth,
            }
        rows.append(row | result_row(each))
    table = Scaling(rows, {"ranks": Column("ranks")}, without_errors(results))
    table.is_weak = is_weak
    return table


def _even_shape(names: Sequence[str], fixed: Mapping[str, int], count: int) -> dict[str, int]:
    """The larger sizes go to the earlier axes."""
    rest, spare = divmod(count, math.prod(fixed.values()))
    if spare:
        raise Error(f"{count} ranks don't divide by the axes that have a size. Choose a multiple.", caller())
    free = [name for name in dict.fromkeys(names) if name not in fixed]
    divisors = [each for each in range(rest, 0, -1) if rest % each == 0]
    shapes = (each for each in combinations_with_replacement(divisors, len(free)) if math.prod(each) == rest)
    sizes = dict(zip(free, min(shapes, key=sum), strict=True)) | dict(fixed)
    return {name: sizes[name] for name in names}


def _is_count(number: Any) -> bool:
    return arguments.is_integer(number) and number >= 1
