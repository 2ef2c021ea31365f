"""Under a launcher: by how many bytes loading and running a saved plan raises the fullest rank's peak."""

import re
import sys
from pathlib import Path

import numpy as np

import meshdsl as md
from benchmarks.ranks import say
from meshdsl.runtime.loader import blas, helpers, linker
from meshdsl.runtime.mpi.world import world
from meshdsl.support.element_types import DTYPES


def status(key):
    return 1024 * int(re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def growth(plan):
    inputs = [np.ones(each.shape, DTYPES[each.element]) for each in plan.program.args]
    world(), linker(), blas(), helpers(), plan.spmd_ir  # None of these grows with the weights.
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from what is held now.
    before = status("VmRSS")
    with plan.compile() as executable:
        executable(*executable.place(*inputs))
    return max(world().allgather(status("VmHWM") - before))


if __name__ == "__main__":
    say(growth(md.Plan.load(sys.argv[1])))
