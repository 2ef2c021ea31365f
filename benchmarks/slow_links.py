"""Calibration, predictions and the all-reduce, on two racks with a slow uplink."""

import os
import sys

import numpy as np

import meshdsl as md
from benchmarks import programs
from benchmarks.comparison import in_turns
from benchmarks.ranks import finish, judge, say, succeeds
from meshdsl.report.text import seconds, size
from meshdsl.runtime.mpi.world import world
from tests import racks

MIB = 2**20
NODES, UPLINK_BITS = 4, 200_000_000


def main():
    with racks.two_racks(NODES, UPLINK_BITS) as (launcher, folder):
        python, file = [*launcher, sys.executable, "-m"], folder / "racks.yaml"
        return succeeds([*python, "meshdsl", "calibrate", "-q", "-o", file], os.environ) and succeeds(
            [*python, "benchmarks.slow_links", file], os.environ
        )


def uplink(topology):
    """That of the one link whose removal parts the even ranks from the odd ones."""
    graph = topology.graph
    say(topology.to_yaml())
    found = [
        link["bandwidth"]
        for one, other, link in graph.edges(data=True)
        if {frozenset(graph[one]) - {other}, frozenset(graph[other]) - {one}}
        == {frozenset(["rank0", "rank2"]), frozenset(["rank1", "rank3"])}
    ]
    if not found:
        return judge("calibrated uplink", "the racks were not found", False)
    error = 8 * found[0] / UPLINK_BITS - 1
    figures = f"{8 * found[0] / 1e6:.0f} Mbit/s of {UPLINK_BITS / 1e6:.0f} ({error:+.1%}, bar 15%)"
    return judge("calibrated uplink", figures, abs(error) <= 0.15)


def prediction(plan):
    (step,) = plan.profile(np.ones(plan.program.args[0].shape, np.float32), timeout=60).steps
    error = step.predicted_seconds / step.measured_seconds - 1
    figures = (
        f"{step.algorithm}: measured {seconds(step.measured_seconds)}, "
        f"predicted {seconds(step.predicted_seconds)} ({error:+.1%}, bar 15%)"
    )
    name = f"{step.kind}, {size(4 * np.prod(plan.program.results[0].shape))}"
    return judge(name, figures, abs(error) <= 0.15 and step.measured_bytes == step.predicted_bytes)


def against_the_library(mesh, nbytes):
    """Our side is a whole call, with its copy of the rank's row."""
    comm = world()
    with programs.sum_of_rows(mesh, nbytes // 4).compile() as exe:
        row, theirs = (
            np.arange(nbytes // 4, dtype=np.float32) % 1000 + comm.rank,
            np.empty(nbytes // 4, np.float32),
        )
        placed = exe.place(lambda box: row[None])
        turns = in_turns(lambda: comm.Allreduce(row, theirs), lambda: exe(*placed), 3)
        np.testing.assert_array_equal(exe(*placed).local, theirs)
    figures = f"{turns.describe('Open MPI', 'meshdsl')}, bar 1.4×"
    return judge(f"speed-up, {size(nbytes)} all-reduce", figures, turns.ratio >= 1.4)


def on_each_rank(file):
    topology = md.Topology.load(file)
    mesh = md.Mesh(topology, {"x": NODES}, ranks=range(NODES))
    finish(
        uplink(topology),
        prediction(programs.sum_of_rows(mesh, 4 * MIB // 4)),
        prediction(programs.negation(mesh, 1536, ("x", None), (None, None))),
        prediction(programs.negation(mesh, 3072, ("x", None), (None, "x"))),
        against_the_library(mesh, 4 * MIB),
    )


if __name__ == "__main__":
    on_each_rank(sys.argv[1])
