"""Whole plans on 1 to 70 simulated ranks that buffer nothing.

By default a sample of the counts take turns with the programs. MESHDSL_EVERY_ALGORITHM=1 runs all with all.
"""

import os

import numpy as np
import pytest

import meshdsl as md
from tests.collectives.whole_plans import check_rounds, check_whole_plan, rounds_by_rank
from tests.harness import fast_links
from tests.plans.test_pivots import rank_one_updates
from tests.polybench.kernels import KERNELS, source
from tests.stages import networks


def in_two_axes(ranks):
    rows = max(each for each in range(1, int(ranks**0.5) + 1) if ranks % each == 0)
    return fast_links(ranks).mesh(x=rows, y=ranks // rows)


def moving_roots(ranks):
    mesh = in_two_axes(ranks)
    blocks = mesh.shard("a", "x", "y", cyclic={0: 2, 1: 3} if ranks % 3 == 0 else None)
    return md.plan(md.trace(rank_one_updates, md.spec((13, 13), float)), mesh, blocks)


def factorisations(ranks):
    """It has eight panels. Each root has tables for all ranks, so a large mesh gets a second axis."""
    roots = max((each for each in range(2, 14) if ranks % each == 0), default=ranks)
    mesh, matrix = fast_links(ranks).mesh(x=roots, y=ranks // roots), md.spec((256, 256), float)
    program = (
        md.trace(np.linalg.solve, matrix, matrix) if ranks < 16 else md.trace(np.linalg.cholesky, matrix)
    )
    return md.plan(program, mesh, mesh.shard("a", None, "x", cyclic={1: 32}), mesh.split("j", "x"))


def stages(ranks):
    """A training step in two stages with data parallelism, or a stage a rank and fewer microbatches."""
    order = ["1f1b", "gpipe", "interleaved"][ranks % 3]
    if ranks % 2 == 0:
        mesh = fast_links(ranks).mesh(pp=2, data=ranks // 2)
        program, rows = (
            networks.traced(networks.step, networks.step_arguments(2 * ranks)),
            [mesh.shard("x", "data", None)],
        )
    else:
        mesh, rows = fast_links(ranks).mesh(pp=ranks), []
        program = networks.traced(
            networks.stacked, networks.stacked_arguments(ranks * (1 + (ranks % 3 == 2)))
        )
    return md.plan(program, mesh, mesh.pipeline("pp", microbatches=3, order=order), *rows)


def overlapped_halos_and_sums(ranks):
    def relax(u):
        for _ in range(4):
            u = np.roll(u, 1) + np.roll(u, -2)
            u = u / u.sum()
        return u

    mesh = fast_links(ranks).mesh(x=ranks)
    return md.plan(md.trace(relax, md.spec((50,), float)), mesh, mesh.shard("u", "x"), mesh.overlap())


def wavefronts(ranks):
    """With one piece or several a rank, and with more ranks than rows or tiles."""
    name, tile = [("seidel-2d", 7), ("cholesky", (1, 9)), ("nussinov", 50), ("seidel-2d", (2, 5))][ranks % 4]
    program = md.Program.parse(source(name)).specialize(*KERNELS[name](24, np.random.default_rng(0)))
    mesh = fast_links(ranks).mesh(x=ranks)
    return md.plan(program, mesh, mesh.pipeline("i", "x", tile=tile))


EVERY = bool(os.environ.get("MESHDSL_EVERY_ALGORITHM"))
PROGRAMS = [factorisations, moving_roots, stages, overlapped_halos_and_sums, wavefronts]


@pytest.mark.slow
@pytest.mark.parametrize("ranks", range(1, 71) if EVERY else [*range(1, 22), *range(22, 71, 3)])
def test_no_plan_deadlocks_and_every_send_meets_its_receive(ranks):
    for make in PROGRAMS if EVERY else [PROGRAMS[ranks % len(PROGRAMS)]]:
        assert bool(check_whole_plan(make(ranks))) == (ranks > 1)


def test_the_bytes_that_meet_are_those_of_the_cost():
    plan = overlapped_halos_and_sums(5)
    assert check_whole_plan(plan) == plan.cost.bytes_sent


def leaves_a_loop_early(ranks):
    del ranks[1][-1]


def sends_before_it_receives(ranks):
    for own in ranks:
        own[:1] = [[each] for each in sorted(own[0], key=lambda each: not each[0])]


def takes_two_steps_out_of_order(ranks):
    ranks[0].insert(0, ranks[0].pop(len(ranks[0]) // 4))


def sends_too_much(ranks):
    sends, peer, message = ranks[2][-1][0]
    ranks[2][-1][0] = sends, peer, message._replace(nbytes=message.nbytes + 8)


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (leaves_a_loop_early, "deadlock"),
        (sends_before_it_receives, "deadlock"),
        (takes_two_steps_out_of_order, "another exchange"),
        (sends_too_much, "differ in size"),
    ],
)
def test_the_checker_finds_faults(spoil, fault):
    spoil(ranks := rounds_by_rank(overlapped_halos_and_sums(3)))
    with pytest.raises(AssertionError, match=fault):
        check_rounds(ranks)
