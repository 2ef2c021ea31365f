"""Arrays and weights that stay on local ranks between runs."""

import os
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import meshdsl as md
from meshdsl.runtime.local import pool
from meshdsl.runtime.local.protocol import LoadJob
from meshdsl.runtime.run import place, run
from tests.harness import TIME_LIMIT, mesh_of
from tests.runtime.jobs import increment, shift
from tests.runtime.test_failures import rank_process, wait_until


@pytest.fixture
def loads(monkeypatch):
    sent, send = [], pool.RankPool.run

    def noting(self, request, *args):
        sent.extend([request] * isinstance(request, LoadJob))
        return send(self, request, *args)

    monkeypatch.setattr(pool.RankPool, "run", noting)
    return sent


def test_arrays_pass_between_jobs_of_other_shardings_and_halos():
    x = np.arange(12.0)
    first, second = shift("f64", [0, 5, 5, 12]), shift("f64", [0, 1, 9, 12])
    [placed] = place(first, [x])
    np.testing.assert_array_equal(run(second, [placed]).gather(), run(second, [x]))
    np.testing.assert_array_equal(
        run(first, [run(second, [placed])]).gather(), run(first, [run(second, [x])])
    )
    np.testing.assert_array_equal(placed.gather(), x)

    u, step = place(increment(halo=2), [np.ones((8, 2), np.int32), 10])
    assert step == 10
    run(increment(), [u, step])
    run(increment(halo=2), [u, 5])
    assert (u.gather() == 16).all()


def test_mistakes_leave_arrays_on_the_ranks(tmp_path):
    [x] = place(job := shift("f64", [0, 5, 5, 12]), [np.arange(12.0)])
    for mistake, message in [
        (lambda: x + 1, "Call its gather"),
        (lambda: run(increment(), [x, 1]), r"was given f64\[12\]"),
        (lambda: run(shift("f64", [0, 5, 12]), [x]), "is for 2 ranks, but was given an array on 3"),
        (lambda: run(replace(job, spmd="no MLIR"), [x]), None),
    ]:
        with pytest.raises(md.Error, match=message):
            mistake()
    x.save(tmp_path / "x.npy")
    assert np.load(tmp_path / "x.npy").tolist() == list(range(12))


def test_weights_are_placed_again_only_once_they_change(loads):
    weights, mesh = np.arange(6.0), mesh_of(x=3)
    plan = md.plan(md.trace(lambda x: x * weights, weights), mesh, mesh.shard("x", "x"))
    [held] = [each.data for each in plan.job.with_role("parameter")]
    for _ in range(2):
        assert plan.run(np.ones(6)).tolist() == weights.tolist()
    assert len(loads) == 1
    held[0] = -0.0
    assert np.signbit(plan.run(np.ones(6))[0])
    assert len(loads) == 2


@pytest.mark.slow
def test_the_ranks_free_an_array_with_its_last_reference():
    def resident_bytes():
        return int(Path(f"/proc/{rank_process(0)}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    pool.stop_local_ranks()
    x, mesh = np.ones(2**23), mesh_of(x=3)
    plan = md.plan(md.trace(lambda x: x + 1, x), mesh, mesh.pin("x", 0))
    y = plan.run(*(placed := plan.place(x)))
    held = resident_bytes()
    del placed, y
    wait_until(lambda: resident_bytes() < held - 1.2 * x.nbytes)


@pytest.mark.slow
@pytest.mark.parametrize("is_killed", [False, True])
def test_arrays_of_ranks_that_have_ended_are_refused(is_killed):
    pool.stop_local_ranks()  # Another test's ranks could be taken for this one's.
    job, zeros = increment(), np.zeros((8, 2), np.int32)
    u, _ = place(job, [zeros, 1])
    if is_killed:
        os.kill(victim := rank_process(1), signal.SIGKILL)
        wait_until(lambda: not Path(f"/proc/{victim}").exists())
    else:
        with pytest.raises(md.Error, match="the step is negative"):
            run(job, [u, -1], timeout=TIME_LIMIT)
    for use in (u.gather, lambda: run(job, [u, 1])):
        with pytest.raises(
            md.Error, match=r'"u" was on local ranks that have ended.*Place or compute it again'
        ):
            use()
    u, _ = place(job, [zeros, 1])
    run(job, [u, 1], timeout=TIME_LIMIT)
    assert (u.gather() == 1).all()
