"""Sweeps: price a plan or a collective at many points, and give a table."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import product
from typing import Any

from meshdsl.api import arguments
from meshdsl.api.arguments import AxisNames
from meshdsl.api.collectives import checked_algorithm
from meshdsl.api.comparing import Comparison, cost_row, ratio
from meshdsl.api.mesh import Mesh
from meshdsl.api.planning import Plan
from meshdsl.api.sweep_points import attempt, attempts, result_row, swept, values_of, without_errors
from meshdsl.collectives.algorithms import mpi_allreduce
from meshdsl.collectives.custom.algorithm import Algorithm, name_of
from meshdsl.collectives.selection import Exchange, choose
from meshdsl.errors import Error, caller
from meshdsl.report.sweeps.columns import Column, Row, parameter
from meshdsl.report.sweeps.kinds import MessageSweep
from meshdsl.report.sweeps.table import Table
from meshdsl.report.text import counted, size
from meshdsl.topology.hardware import Names
from meshdsl.topology.units import SIZE

_SAME_AS_GIVEN = {"ranks", "mesh", "algorithm"}
"""A parameter replaces a result's column of one of these names. On any other clash it becomes `given_*`."""
_USUAL_SIZES = [4**power for power in range(2, 15)]


def sweep(make: Callable[..., object], /, *, progress: bool = True, **parameters: Iterable[Any]) -> Table:
    """Call a function with each combination of the parameters' values, and tabulate the results.

    Args:
        make: Returns a plan, a collective, a search (whose fastest plan counts) or a dict of figures.
            Where it raises `md.Error`, the row has the message as its `reason`.
        progress: Whether to show progress.
        **parameters: The values of each of its parameters, as a list or as a dict that names them.

    Example:
        >>> md.sweep(lambda n: md.plan(program, topology.mesh(data=n)), n=[1, 2], progress=False)["ranks"]
        [1, 2]
    """
    if not callable(make) or not parameters:
        raise Error(
            "sweep() takes a function and its values, as in md.sweep(plan_for, n=[64, 128]).", caller()
        )
    try:
        inspect.signature(make).bind(**parameters)
    except TypeError as error:
        raise Error(f"the function can't take these parameters: {error}. Name its own.", caller()) from None
    given, columns = {}, {}
    for name, values in parameters.items():
        labels = values_of(name, values)
        given[name] = list(values.values()) if isinstance(values, Mapping) else labels
        columns[name] = parameter(name, labels)
    points = [dict(zip(given, values, strict=True)) for values in product(*given.values())]
    results = attempts(lambda point: make(**point), points, progress)
    results = [each.fastest if isinstance(each, Comparison) else each for each in results]
    rows = list(map(result_row, results))
    taken = {name for row in rows for name in row} - _SAME_AS_GIVEN
    columns = {f"given_{name}" if name in taken else name: each for name, each in columns.items()}
    for row, cells in zip(rows, product(*(each for _, each in columns.values())), strict=True):
        row.update(zip(columns, cells, strict=True))
    return Table(rows, {name: column for name, (column, _) in columns.items()}, without_errors(results))


def sweep_links(
    planned: Plan,
    one: Names | None = None,
    other: Names | None = None,
    *,
    bandwidth: Iterable[str] | None = None,
    latency: Iterable[str] | None = None,
    speed: Iterable[float] | None = None,
    progress: bool = True,
) -> Table:
    """Price a plan on changed links: with its decisions kept, and planned again on the same mesh.

    Args:
        planned: The plan. The column `speedup` is relative to it.
        one: With `other`, selects the links as in `topology.with_links`.
        other: See `one`.
        bandwidth: The bandwidths to try.
        latency: The latencies to try.
        speed: The factors on the bandwidth to try.
        progress: Whether to show progress.

    Example:
        >>> md.sweep_links(plan.on(ring), speed=[2], progress=False)["decisions"]
        ['kept', 'replanned']
    """
    if not isinstance(planned, Plan):
        raise Error(
            'sweep_links() takes a plan, as in md.sweep_links(plan, "a", "b", speed=[1, 2]).', caller()
        )
    options = {"bandwidth": bandwidth, "latency": latency, "speed": speed}
    given = {name: values_of(name, values) for name, values in options.items() if values is not None}
    topologies = {  # A name or a unit that is wrong is refused, and doesn't become a row.
        values: planned.mesh.topology.with_links(one, other, **dict(zip(given, values, strict=True)))
        for values in product(*given.values())
    }

    def priced(decisions: str, **point: Any) -> Plan:
        moved = planned.on(topologies[tuple(point.values())])
        if decisions == "kept":
            return moved
        # The planner's search is bounded, so on the new links it may miss the plan that it once found.
        return min(moved.replanned(), moved, key=lambda each: each.cost.seconds)

    found = sweep(priced, progress=progress, **given, decisions=["kept", "replanned"])
    rows = [
        {name: row[name] for name in found.parameters}
        | (cost_row(each, speedup=ratio(planned.cost.seconds, each.cost.seconds)) if each else {})
        | {"reason": row["reason"]}
        for row, each in zip(found.rows, found.results, strict=True)
    ]
    return Table(rows, {name: found.columns[name] for name in found.parameters}, found.results)


def sweep_messages(
    mesh: Mesh,
    kind: str,
    axes: AxisNames | None = None,
    sizes: Iterable[int | str] | None = None,
    *,
    algorithms: Iterable[str | Algorithm] | None = None,
    progress: bool = True,
) -> MessageSweep:
    """Price one collective at many message sizes, by several algorithms.

    Args:
        mesh: The mesh.
        kind: The collective, such as "all_reduce".
        axes: The axes that it runs along, by default all.
        sizes: In bytes, or as text such as "4 KiB". By default the powers of four from 16 B to 256 MiB.
        algorithms: Names, or your own `md.Algorithm`s. By default those that the planner would try.
        progress: Whether to show progress.

    Example:
        >>> md.sweep_messages(mesh, "all_reduce", sizes=[64], progress=False).crossovers["largest"]
        [64]
    """
    if not isinstance(mesh, Mesh):
        raise Error('sweep_messages() takes a mesh, as in md.sweep_messages(mesh, "all_reduce").', caller())
    along = arguments.axis_names(tuple(mesh.axes) if axes is None else axes)
    mesh.collective(kind, along, 0)  # Refuse early.
    if mesh.extent(along) == 1:
        raise Error("one rank has nobody to send to. Name axes that have more.", caller())
    every_size = sorted(set(map(_nbytes, values_of("sizes", _USUAL_SIZES if sizes is None else sizes))))
    named = {} if algorithms is None else _by_name(values_of("algorithms", algorithms))

    def priced(nbytes: int) -> dict[str, Exchange | Error]:
        if named:
            price = partial(mesh.collective, kind, along, nbytes)
            return {name: attempt(price, algorithm) for name, algorithm in named.items()}
        chosen = mesh.collective(kind, along, nbytes)
        ours = choose(chosen.network, chosen.spec)
        timed = [mpi_allreduce.by_library(ours)] if mpi_allreduce.timed_seconds(ours) else []
        return {each.algorithm: each for each in (chosen, ours, *ours.alternatives, *timed)}

    rows: list[Row] = []
    results: list[object] = []
    prices = swept(priced, every_size, progress)
    for nbytes, found in zip(every_size, prices, strict=True):
        feasible = (each for each in found.values() if isinstance(each, Exchange))
        best = min(feasible, key=lambda each: each.seconds, default=None)
        for name, each in found.items():
            row = {"nbytes": nbytes, "algorithm": name, "seconds": None, "over_best": None}
            if best and isinstance(each, Exchange):
                row |= {"seconds": each.seconds, "over_best": ratio(each.seconds, best.seconds)}
                row |= {"lower_bound": best.lower_bound, "bytes_sent": each.nbytes}
            rows.append(row | {"reason": each.message if isinstance(each, Error) else None})
            results.append(each)
    parameters = {"nbytes": Column("size", size), "algorithm": Column("algorithm")}
    table = MessageSweep(rows, parameters, without_errors(results))
    table.title = f"{kind} among {counted(mesh.extent(along), 'rank')}"
    return table


def _by_name(algorithms: Iterable[object]) -> dict[str, str | Algorithm]:
    named: dict[str, str | Algorithm] = {}
    for algorithm in map(checked_algorithm, algorithms):
        if named.setdefault(name := name_of(algorithm), algorithm) != algorithm:
            raise Error(f'two algorithms are called "{name}". Give each a `name` of its own.', caller())
    return named


def _nbytes(given: object) -> int:
    nbytes = SIZE.parse(given, caller()) if isinstance(given, str) else given
    if not isinstance(nbytes, int | float) or not 1 <= nbytes < 2**50:
        raise Error(
            f'{given!r} is no size of a message. Give bytes from 1 up, or text like "4 KiB".', caller()
        )
    return round(nbytes)
