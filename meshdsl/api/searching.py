"""Search for the best mesh."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations, product

from meshdsl.api import arguments
from meshdsl.api.arguments import check_directives
from meshdsl.api.comparing import Comparison
from meshdsl.api.mesh import Mesh
from meshdsl.api.planning import Plan, plan
from meshdsl.api.program import Program
from meshdsl.api.sweep_points import attempts
from meshdsl.errors import Error, caller
from meshdsl.report.text import axis_sizes
from meshdsl.schedule.directives import Directive, named_axes
from meshdsl.sharding.grid import Axes
from meshdsl.topology.cluster import Cluster


def search(
    program: Program,
    topology: Cluster,
    *directives: Directive,
    axes: Sequence[str] | None = None,
    ranks: int | Iterable[int] | None = None,
    progress: bool = True,
) -> Comparison:
    """Plan a program on every mesh shape, with each axis in turn on the best-connected ranks.

    Args:
        program: The program.
        topology: The cluster.
        *directives: What every plan must meet.
        axes: The names of the axes. By default those that the directives name, or x and y.
        ranks: The sizes to try. By default the powers of two, and the divisors of the topology's size.
        progress: Whether to show progress.

    Returns:
        An `md.Table` of plans, fastest first. Its `refused` lists the meshes that have no plan.

    Example:
        >>> md.search(program, topology, axes=["data"], ranks=2, progress=False).fastest.mesh
        Mesh(data=2)
    """
    if not isinstance(program, Program) or not isinstance(topology, Cluster):
        raise Error(
            "search() takes a program, a topology and directives, as in md.search(program, topology).",
            caller(),
        )
    check_directives(directives)
    names = list(dict.fromkeys(axes_to_vary(axes, directives)))
    every = [
        count for count in range(1, topology.size + 1) if topology.size % count == 0 or count.bit_count() == 1
    ]
    counts = list(ranks) if isinstance(ranks, Iterable) else every if ranks is None else [ranks]
    if not counts or not all(count in range(1, topology.size + 1) for count in counts):
        raise Error(f"ranks= must give numbers from 1 to {topology.size}.", caller())
    symmetric = not named_axes(directives) and not program.description().annotations
    meshes = {
        axis_sizes(mesh.axes): mesh
        for count in counts
        for mesh in _meshes(topology, names, int(count), symmetric)
    }
    results = attempts(lambda mesh: plan(program, mesh, *directives), [*meshes.values()], progress)
    found = dict(zip(meshes, results, strict=True))
    plans = [(name, each) for name, each in found.items() if isinstance(each, Plan)]
    refused = {name: each for name, each in found.items() if isinstance(each, Error)}
    if not plans:
        raise [*refused.values()][-1]
    plans.sort(key=lambda entry: (float(f"{entry[1].cost.seconds:.9e}"), entry[1].mesh.size))
    return Comparison(dict(plans), refused)


def axes_to_vary(given: Sequence[str] | None, directives: Sequence[Directive]) -> Axes:
    return arguments.axis_names(given or named_axes(directives) or ["x", "y"])


def _meshes(topology: Cluster, names: Sequence[str], count: int, symmetric: bool) -> Iterator[Mesh]:
    """If the axes are `symmetric`, orders that only swap their names are skipped."""
    divisors = [each for each in range(1, count + 1) if count % each == 0]
    seen = set()
    for shape in (each for each in product(divisors, repeat=len(names)) if math.prod(each) == count):
        for order in [range(len(names))] if symmetric else permutations(range(len(names))):
            axes = {names[at]: shape[at] for at in order}
            key = tuple(n if symmetric else (name, n) for name, n in axes.items() if n > 1)
            if key not in seen:
                seen.add(key)
                yield Mesh(topology, axes)
