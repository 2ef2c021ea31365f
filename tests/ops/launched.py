"""What each of two launched ranks runs."""

import sys
from pathlib import Path

import numpy as np
import pytest

import meshdsl as md
from meshdsl.runtime.mpi.world import world
from tests.harness import mesh_of
from tests.ops.building import build
from tests.ops.test_bodies import COUNT_ABOVE

library, mesh, x = Path(sys.argv[1]), mesh_of(x=2), np.arange(5.0)
scale = md.op("scale", "i->i", dtype=float, library=library)
scaled = md.jit(mesh, mesh.shard("x", "x"))(lambda x: scale(x))
assert (scaled(x) == 2 * x).all()
if world().rank == 0:
    build(library, factor=3)
world().Barrier()
assert (scaled(x) == 3 * x).all()

assert md.op("count", "...n,->...", body=COUNT_ABOVE)(x, float(world().rank)) == 4 - world().rank

absent = md.op("scale", "i->i", dtype=float, library="libabsent.so")
with pytest.raises(md.Error, match=r"can't load libabsent\.so"):
    md.jit(mesh)(lambda x: absent(x))(x)
print("passed", flush=True)
