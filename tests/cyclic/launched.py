"""What each of three launched ranks runs on cyclic arrays. The argument is a folder that they share."""

import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import meshdsl as md
from meshdsl.runtime import output
from meshdsl.runtime.mpi.world import world

folder, mesh = Path(sys.argv[1]), md.Topology.uniform(3).mesh(x=3)
whole = np.arange(11.0 * 5).reshape(11, 5)


def double(x):
    x *= 2
    np.save(folder / "inside.npy", x)


program = md.trace(double, whole)
plan = md.plan(program, mesh, mesh.shard("x", "x", None, cyclic={0: 2}))
output.MOST_BYTES_GATHERED = 0

with plan.compile() as executable:
    (x,) = executable.place(lambda box: whole[tuple(slice(span.start, span.stop) for span in box)])
    assert list(x.box[0]) == [row for row in range(11) if row // 2 % 3 == world().rank]
    assert_array_equal(x.local, whole[np.ix_(*x.box)])
    executable(x)
    assert_array_equal(x.gather(), 2 * whole)
    assert_array_equal(np.load(folder / "inside.npy"), 2 * whole)
    for name in "x.npy", "x.h5/x", "x.zarr":
        x.save(folder / name)
        assert_array_equal(executable.place(folder / name)[0].local, x.local)
    assert_array_equal(np.load(folder / "x.npy"), 2 * whole)

other = md.plan(program, mesh, mesh.shard("x", None, "x", cyclic={1: 1}))
other.run(x)
assert_array_equal(x.gather(), 4 * whole)
with other.compile() as executable, pytest.raises(md.Error, match="another sharding"):
    executable(x)
