"""What each of three launched ranks runs on arrays in stores."""

import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr

import meshdsl as md
from meshdsl.runtime.mpi.world import world
from tests.harness import mesh_of


class Watched(h5py.Dataset):
    def __getitem__(self, where):
        asked.append(where)
        return super().__getitem__(where)


folder, mesh, x, asked = Path(sys.argv[1]), mesh_of(x=3), np.arange(35.0).reshape(7, 5), []
plan = md.plan(md.trace(lambda x: (x + 1, x.sum()), x), mesh, mesh.shard("x", "x", None))
with plan.compile() as exe:
    (placed,) = exe.place(x)
    for name in ("x.zarr", "x.nc/x", "x.h5/x"):
        placed.save(folder / name)
        y, total = exe(*exe.place(folder / name))
        y.save(folder / name)
        assert plan.run(*plan.place(folder / name))[1] == (x + 1).sum()
    total.save(folder / "total.zarr")
    assert zarr.open(folder / "total.zarr")[()] == x.sum()
    with h5py.File(folder / "x.h5") as file:
        (again,) = exe.place(Watched(file["x"].id))
        assert asked == [tuple(slice(span.start, span.stop) for span in again.box)]
        world().Barrier()
        with pytest.raises(md.Error, match="this file is open"):
            placed.save(folder / "x.h5/x")
    assert (again.gather() == x + 1).all()
print("passed", flush=True)
