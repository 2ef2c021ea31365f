"""What each of three launched ranks runs."""

import numpy as np
import pytest

import meshdsl as md
from meshdsl.runtime.mpi.world import world
from tests.harness import mesh_of

mesh = mesh_of(x=3)
SHIFT = 0


@md.jit(mesh, mesh.shard("u", "x", None), mesh.shard("doubled", None, "x"))
def step(u, rate):
    u += rate + SHIFT
    doubled = u * 2
    return doubled, u.sum()


u = np.arange(20.0).reshape(4, 5)
doubled, total = step(whole := u.copy(), 1.0)
assert (whole == u + 1).all() and (doubled == 2 * u + 2).all() and total == whole.sum()

placed, _ = step.place(u, 1.0)
doubled, _ = step(placed, 1.0)
assert doubled.box[0] == range(4) and (placed.gather() == u + 1).all()
_, total = step(doubled, 0.5)
assert (doubled.gather() == 2 * u + 2.5).all() and total == (2 * u + 2.5).sum()

with step.plan(md.spec((4, 5), float), 1.0).compile() as exe:
    made, _ = exe.place(lambda box: np.ones([len(span) for span in box]), 1.0)
assert step(made, 1.0)[1] == 40

with pytest.raises(md.Error, match="different contents"):
    step(u + world().rank, 1.0)
with pytest.raises(md.Error, match="different kinds of arguments"):
    step(made if world().rank else u, 1.0)
SHIFT = int(world().rank == 1)
with pytest.raises(md.Error, match="hold different plans"):
    step(u, 1.0)
print("passed", flush=True)
