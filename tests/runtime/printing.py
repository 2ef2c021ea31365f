"""What each launched rank runs to print and save. The argument is a folder."""

import os
import sys

import numpy as np

import meshdsl as md
from meshdsl.runtime import output

U = np.arange(48.0).reshape(8, 6)


def advance(u):
    def step(t):
        u[1:] += u[:-1]
        print("step", t, u[-1])
        np.save(f"snapshots/u{t}", u)
        np.savez(f"snapshots/u{t}", u=u)

    md.loop(2, step)


if __name__ == "__main__":
    output.MOST_BYTES_GATHERED = U.nbytes - 1
    mesh = md.Topology.uniform(3).mesh(x=3)
    plan = md.plan(md.trace(advance, U), mesh, mesh.shard("u", None, "x"))
    os.chdir(sys.argv[1])
    plan.run(U.copy())
    os.chdir("snapshots")
    with plan.compile() as exe:
        exe(*exe.place(U))
