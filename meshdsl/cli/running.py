"""`meshdsl run`: show a plan, run it, time it and check its results."""

import argparse
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from meshdsl.api import planning
from meshdsl.api.mesh import Topology
from meshdsl.api.planning import Plan
from meshdsl.cli import arrays, loading, reports
from meshdsl.cli.output_files import check_targets, chosen_targets
from meshdsl.report.text import counted, seconds
from meshdsl.runtime.executable import Executable
from meshdsl.runtime.mpi.detect import under_launcher
from meshdsl.runtime.mpi.world import world
from meshdsl.runtime.run import Returned, timed
from meshdsl.runtime.run import run as run_job
from meshdsl.support.deadline import deadline_in
from meshdsl.support.element_types import Array, as_numpy
from meshdsl.support.sparse import is_sparse


def run(options: argparse.Namespace) -> None:
    with deadline_in(options.timeout):
        _run(options)


def _run(options: argparse.Namespace) -> None:
    targets = chosen_targets(options, "output", "html", "trace")
    profiles = options.html or options.trace or options.profile
    loaded = loading.load(options)
    check_targets(targets)
    plan, is_root = loaded.plan, not under_launcher() or world().rank == 0
    inputs = (
        arrays.random_inputs(plan.program.formals, abs(options.seed))
        if loaded.inputs is None
        else loaded.inputs
    )
    if is_root:
        reports.show(plan, options)
        print(flush=True)
    given = _copies(inputs)
    state = _copies(list(plan.program.state.values()))  # The module stays as it is, for the reference.
    returned, best = timed(plan.job, [*given, *_copies(state)], options.repeat, timeout=options.timeout)
    profile = (
        plan.profile(*_copies(inputs), repeats=options.repeat, timeout=options.timeout) if profiles else None
    )
    if not is_root:
        return
    outputs = _outputs(plan, given, returned)
    print(
        f"Measured\n  {seconds(best)} a call on {counted(plan.mesh.size, 'MPI rank')}, the best of "
        f"{options.repeat}"
    )
    if options.output:
        arrays.save(options.output, outputs)
    references = {
        "NumPy": loaded.reference,
        "one rank": partial(_on_one_rank, plan, state) if options.check else None,
    }
    for name, reference in references.items():
        if reference:
            expected = _outputs(plan, given := _copies(inputs), reference(*given))
            worst = max(
                (
                    arrays.compare(key, outputs[key], np.asarray(as_numpy(expected.get(key, ()))), name)
                    for key in outputs
                ),
                default=0,
            )
            print(
                f"  matches {name}"
                + (f", to within {worst:.1e} of the largest element" if worst else " exactly")
            )
    if profile:
        reports.show_profile(plan, profile, options)


def _on_one_rank(distributed: Plan, state: Sequence[Array], *args: Any) -> Returned:
    alone = planning.plan(distributed.program.without_shardings(), Topology.uniform(1).mesh(x=1))
    args = (*args, *state)
    if not under_launcher():
        return run_job(alone.job, args)
    with Executable(alone.job, world().Create_group(world().group.Incl([0]))) as executable:
        placed = executable.place(*args)
        results = [each.gather() for each in executable.results(placed)]
        for array, distributed_array in zip(args, placed, strict=True):
            if distributed_array.buffer.role == "mutable":
                array[...] = distributed_array.gather()
    return tuple(results)


def _copies(inputs: Sequence[Any]) -> list[Any]:
    return [x.copy() if isinstance(x, np.ndarray) or is_sparse(x) else x for x in map(as_numpy, inputs)]


def _outputs(plan: Plan, given: Sequence[Any], returned: Any) -> dict[str, Array]:
    results = returned if isinstance(returned, tuple) else () if returned is None else (returned,)
    changed = {
        buffer.name: array.data if is_sparse(array) else array
        for buffer, array in zip(plan.job.buffers, given, strict=False)
        if buffer.role == "mutable"
    }
    return changed | {f"out{at}": result for at, result in enumerate(results)}
