"""`np.fft.rfftn` of a cube in slabs, beside FFTW's MPI transform, in both of its output layouts.

It needs Debian's libfftw3-dev and libfftw3-mpi-dev.
"""

from pathlib import Path

import numpy as np

import meshdsl as md
from benchmarks import c_peers, programs
from benchmarks.comparison import compare
from benchmarks.ranks import finish, join

SIDE, TURNS, BAR = 256, 25, 1.2


def beside_fftw(title, comm, fftw, *, transposed):
    mesh, random = programs.line_of(comm.size), np.random.default_rng(comm.rank)

    def transform(field):
        spectrum = np.fft.rfftn(mesh.shard(field, "x", None, None))
        return mesh.shard(spectrum.swapaxes(0, 1) if transposed else spectrum, "x", None, None)

    slab = SIDE // comm.size, SIDE, SIDE // 2 + 1
    field, spectrum = (c_peers.aligned(np.zeros(slab, complex)) for _ in range(2))
    c_peers.call(fftw.prepare, SIDE, transposed, field, spectrum)
    with md.plan(md.trace(transform, md.spec((SIDE,) * 3, "float64")), mesh).compile() as exe:
        (placed,) = exe.place(lambda box: random.standard_normal(tuple(map(len, box))))
        field.view(float)[..., :SIDE] = placed.local  # FFTW's rows are padded.
        met = compare(title, lambda: exe(placed), "FFTW", fftw.transform, turns=TURNS, bar=BAR)
        np.testing.assert_allclose(exe(placed).local, spectrum, rtol=0, atol=1e-10)
    return met


def main():
    comm, fftw = join(), c_peers.load(Path(__file__).with_name("fftw.c"), ["fftw3_mpi", "fftw3"])
    finish(
        beside_fftw(f"rfftn, {SIDE}^3 f64", comm, fftw, transposed=False),
        beside_fftw("rfftn, transposed", comm, fftw, transposed=True),
    )


if __name__ == "__main__":
    main()
