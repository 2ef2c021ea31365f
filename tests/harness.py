"""Plan a program, run it on real ranks, and hold it against the sequential program."""

import math
from pathlib import Path

import numpy as np

import meshdsl as md
from meshdsl.support.element_types import DTYPES
from tests.sequential import run_sequential

ROOT = Path(__file__).parent.parent
TIME_LIMIT = 120


def mesh_of(**axes):
    return md.Topology.uniform(math.prod(axes.values())).mesh(**axes)


def fast_links(ranks):
    """Equal ranks whose links are so fast beside their arithmetic that any work is worth sharing."""
    node = f"name: host, ranks: {ranks}, compute: {ranks} MFLOP/s, memory: 64 GiB"
    return md.Topology.parse(f"nodes: [{{{node}, local: {{bandwidth: 1000 GB/s, latency: 1 ns}}}}]")


def narrow_links(**axes):
    """Work is worth sharing, and bytes cost more than messages."""
    ranks = math.prod(axes.values())
    node = f"name: host, ranks: {ranks}, compute: {ranks} MFLOP/s, memory: 64 GiB"
    links = "local: {bandwidth: 2 MB/s, latency: 1 ns}"
    return md.Topology.parse(f"nodes: [{{{node}, {links}}}]").mesh(**axes)


def arguments(program, seed=0):
    """Small whole numbers, so that sums are exact in any order."""
    generator = np.random.default_rng(seed)
    return [generator.integers(-4, 5, each.shape).astype(DTYPES[each.element]) for each in program.args]


def as_tuple(results):
    return results if isinstance(results, tuple) else () if results is None else (results,)


def assert_same(actual, expected, tolerance=1e-5):
    assert np.shape(actual) == np.shape(expected)
    if np.asarray(actual).dtype.kind in "iub":
        np.testing.assert_array_equal(actual, expected)
    else:
        wide = [np.asarray(each).astype(np.complex128) for each in (actual, expected)]
        np.testing.assert_allclose(*wide, rtol=tolerance, atol=tolerance)


def check_plan(plan, reference, args, tolerance=1e-5):
    """Results and arguments must end as `reference` leaves them."""
    ours, theirs = [np.copy(each) for each in args], [np.copy(each) for each in args]
    results, expected = as_tuple(plan.run(*ours, timeout=TIME_LIMIT)), as_tuple(reference(*theirs))
    for actual, wanted in zip([*results, *ours], [*expected, *theirs], strict=True):
        assert_same(actual, wanted, tolerance)
    return plan


def check(text, mesh, *directives, args=None, reference=None, tolerance=1e-5):
    """Gives the plan, for the test to ask more of."""
    program = md.Program.parse(text)
    if args is not None and any(None in each.shape for each in program.args):
        program = program.specialize(*args)
    plan = md.plan(program, mesh, *directives)
    reference = reference or (lambda *given: run_sequential(text, *given))
    return check_plan(plan, reference, arguments(program) if args is None else args, tolerance)


def with_coupled_loops_split(program, mesh):
    loops = [loop for kernel in program.kernels for loop in kernel.loops if loop.kind == "coupled"]
    assert loops
    return md.plan(program, mesh, *(mesh.split(loop, "x") for loop in loops))


def transfers(plan):
    return [transfer for step in plan.communication for round in step.rounds for transfer in round]


def kinds(plan):
    return [step.kind for step in plan.communication]


def sizes(plan, tensor, dim=0):
    return [len(box[dim]) for box in plan.sharding(tensor).boxes]


def busiest_share(plan):
    """The largest part of the sequential program's work that one rank does."""
    alone = md.plan(plan.program.without_shardings(), mesh_of(x=1))
    return max(plan.cost.flops) / alone.cost.flops[0]


def assert_rows_stay_local(program, growth=1.1):
    """With arguments and results split by rows, nothing is sent, and a rank holds little but its shards."""
    mesh, tensors = mesh_of(x=4), (*program.args, *program.results)
    plan = md.plan(program, mesh, *(mesh.shard(x, "x", *[None] * (len(x.shape) - 1)) for x in tensors))
    assert plan.cost.bytes_sent == 0
    assert (
        max(plan.cost.memory)
        <= growth * sum(np.prod(x.shape) * DTYPES[x.element].itemsize for x in tensors) / 4
    )
