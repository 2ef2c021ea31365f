"""What each of three launched ranks runs. The argument names the scenario."""

import copy
import sys
from pathlib import Path

import numpy as np
import pytest

import meshdsl as md
from meshdsl.errors import Error
from meshdsl.runtime.executable import Executable
from meshdsl.runtime.mpi.world import world
from meshdsl.runtime.run import run, timed
from tests.runtime.jobs import increment, shift

CUTS = [0, 5, 5, 12]


def every_rank_gets_the_results():
    x = np.arange(12.0)
    np.testing.assert_array_equal(run(shift("f64", CUTS), [x]), np.roll(x, 7))
    u = np.ones((8, 2), np.int32)
    _, seconds = timed(increment(), [u, 2], 3)
    assert (u == 3).all()
    assert world().allgather(seconds) == [seconds] * 3


def selections_stay_where_they_are():
    x, mesh = np.array([3, 0, 5, 0, 0, 0, 1, 2, 0]), md.Topology.uniform(3).mesh(x=3)
    plan = md.plan(md.trace(lambda x: x[x > 0], x), mesh, mesh.shard("x", "x"))
    np.testing.assert_array_equal(plan.run(x), [3, 5, 1, 2])
    with plan.compile() as executable:
        kept = executable(*executable.place(x))
    assert kept.local.tolist() == [[3, 5], [], [1, 2]][world().rank]
    np.testing.assert_array_equal(kept.gather(), [3, 5, 1, 2])


def mistakes_are_raised_on_every_rank():
    with pytest.raises(Error, match="mpiexec -n 2"):
        run(shift("f64", [0, 1, 3]), [np.zeros(3)])
    with pytest.raises(Error, match="shape"):
        run(shift("f64", CUTS), [np.zeros(12 + (world().rank == 1))])


def arrays_stay_distributed():
    with Executable(increment(halo=2)) as padded, Executable(increment()) as plain:
        u, step = padded.place(lambda box: np.int32(np.add.outer(box[0], box[1])), 10)
        assert u.box == ([range(3), range(3, 3), range(3, 8)][world().rank], range(2))
        assert padded(u, step) is None
        plain(u, step)
        expected = np.add.outer(range(8), range(2)) + 20
        np.testing.assert_array_equal(u.local, expected[u.box[0].start : u.box[0].stop])
        np.testing.assert_array_equal(u.gather(), expected)
        for uncopyable in (u, plain):
            with pytest.raises(Error, match="can't be copied or pickled"):
                copy.deepcopy(uncopyable)
        with pytest.raises(Error, match="place"):
            plain(expected, step)
    with pytest.raises(Error, match="closed"):
        plain(u, step)


def a_communicator_of_the_callers():
    backwards = world().Split(0, -world().rank)
    # A message of the caller's with the program's own tag must not be received by the program.
    pending = backwards.Isend(np.zeros(1), (backwards.rank + 1) % 3, tag=7)
    with Executable(shift("f64", CUTS), backwards) as executable:
        y = executable(*executable.place(np.arange(12.0)))
        np.testing.assert_array_equal(y.gather(), np.roll(np.arange(12.0), 7))
        with pytest.raises(Error, match="another sharding"):
            executable(y)
    backwards.Recv(np.zeros(1), (backwards.rank - 1) % 3, tag=7)
    pending.Wait()


def memory_stays_flat():
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * 4096

    with Executable(shift("f64", [0, 4000, 8001, 12000])) as executable:
        placed = executable.place(np.ones(12000))
        sizes = []
        for _ in range(2):
            for _ in range(1000):
                executable(*placed)
            sizes.append(resident())
    assert sizes[1] - sizes[0] < 8e6  # A leaked scratch buffer would make it 32 MB.


def success():
    every_rank_gets_the_results()
    mistakes_are_raised_on_every_rank()
    arrays_stay_distributed()
    selections_stay_where_they_are()
    a_communicator_of_the_callers()
    if sys.platform == "linux":
        memory_stays_flat()
    print("passed", flush=True)


def exception():
    run(increment(), [np.ones((8, 2), np.int32), 1])
    if world().rank == 1:
        raise ValueError("only here")
    world().Barrier()


def assertion():
    run(increment(), [np.ones((8, 2), np.int32), -1])


def overrun():
    run(increment(), [np.ones((8, 2), np.int32), 0], timeout=0.3)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
