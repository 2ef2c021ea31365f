"""What the tests run under Slurm. Each scenario says where its ranks were."""

import socket
import sys

import numpy as np

from meshdsl.runtime.mpi.world import world
from meshdsl.runtime.run import run
from tests.runtime.jobs import TIME_LIMIT, shift


def pass_around(ranks):
    cuts = [0, 3, 8, 10][: ranks + 1]
    x = np.arange(cuts[-1], dtype=np.int32)
    y = run(shift("i32", cuts), [x], timeout=TIME_LIMIT)
    np.testing.assert_array_equal(y, np.roll(x, cuts[-1] - cuts[-2]))


def alone():
    """This process can also become a job of its own, as for `plan.compile`."""
    pass_around(2)
    assert "mpi4py.MPI" not in sys.modules
    assert world().size == 1
    print(f"local ranks on {socket.gethostname()}")


def together(ranks=2):
    pass_around(int(ranks))
    assert "mpi4py.MPI" in sys.modules
    if hosts := world().gather(socket.gethostname()):
        print(f"job of {len(hosts)} on {','.join(hosts)}")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
