"""Whole plans on 1 to 70 simulated ranks that buffer nothing.

By default each count takes its turn with one program. MESHDSL_EVERY_ALGORITHM=1 gives it all of them.
"""

import os

import numpy as np
import pytest

import meshdsl as md
from tests.collectives.whole_plans import check_rounds, check_whole_plan, rounds_by_rank
from tests.harness import fast_links
from tests.plans.test_pivots import rank_one_updates
from tests.polybench.kernels import KERNELS, source


def in_two_axes(ranks):
    rows = max(each for each in range(1, int(ranks**0.5) + 1) if ranks % each == 0)
    return fast_links(ranks).mesh(x=rows, y=ranks // rows)


def moving_roots(ranks):
    mesh = in_two_axes(ranks)
    return md.plan(md.trace(rank_one_updates, md.spec((13, 13), float)), mesh, mesh.shard("a", "x", "y"))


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


PROGRAMS = [moving_roots, overlapped_halos_and_sums, wavefronts]


@pytest.mark.slow
@pytest.mark.parametrize("ranks", range(1, 71))
def test_no_plan_deadlocks_and_every_send_meets_its_receive(ranks):
    for make in PROGRAMS if os.environ.get("MESHDSL_EVERY_ALGORITHM") else [PROGRAMS[ranks % len(PROGRAMS)]]:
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
