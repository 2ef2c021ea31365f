"""What four launched ranks run: the README's example, and then those that build on it."""

import os
import sys

import numpy as np

from meshdsl.runtime.mpi.world import world
from tests.harness import ROOT
from tests.test_docs import blocks, run_examples

variables = run_examples("README.md")
os.chdir(sys.argv[1])
if world().rank == 0:
    os.symlink(ROOT / "topologies", "topologies")  # noqa: PTH211
    for name in ("x", "w1", "w2"):
        np.save(name, variables[name])
world().Barrier()
for page in ("running", "calibration", "clusters"):
    exec("\n".join(blocks(f"docs/{page}.md", "python")), variables)
assert (variables["whole"] == 512 * 1023).all() and (np.load("y.npy") == 512 * 1023).all()
assert np.isclose(variables["u"].gather().sum(), 999 * 500)
print("passed", flush=True)
