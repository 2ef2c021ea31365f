"""A training step in two stages on two nodes with a slow link, beside the best plan without a pipeline."""

import os
import runpy
import sys

import numpy as np

import meshdsl as md
from benchmarks.comparison import in_turns
from benchmarks.networks import assert_close
from benchmarks.ranks import ROOT, finish, join, judge, succeeds
from benchmarks.slow_links import UPLINK_BITS
from meshdsl.report.text import seconds
from tests import racks

SIZES = {"batch": 2048, "width": 256, "hidden": 2048, "blocks": 4}
MICROBATCHES, TURNS = 8, 5


def main():
    with racks.two_racks(2, UPLINK_BITS) as (launcher, folder):
        python, file = [*launcher, sys.executable, "-m"], folder / "racks.yaml"
        return succeeds([*python, "meshdsl", "calibrate", "-q", "-o", file], os.environ) and succeeds(
            [*python, "benchmarks.pipeline", file], os.environ
        )


def on_each_rank(file):
    mesh = md.Mesh(md.Topology.load(file), {"pp": 2}, ranks=range(join().size))
    schedule = runpy.run_path(str(ROOT / "schedules/pipeline.py"))
    step, args = schedule["step"], schedule["arguments"](**SIZES)
    program = md.trace(step, *args)
    staged = md.plan(program, mesh, mesh.pipeline("pp", microbatches=MICROBATCHES))
    # With any sharding directive, even one that leaves it all choices, the planner tries no pipeline.
    plain = md.plan(program, mesh, mesh.shard("x", md.AUTO, md.AUTO))
    with staged.compile() as ours, plain.compile() as theirs:
        our_args, their_args = ours.place(*args), theirs.place(*args)
        expected = [each.copy() for each in args]
        assert_close(ours(*our_args).gather(), step(*expected))
        for placed, before, after in zip(our_args[2:], args[2:], expected[2:], strict=True):
            own = tuple(slice(each.start, each.stop) for each in placed.box)
            error = np.linalg.norm(placed.local - after[own]) / np.linalg.norm((before - after)[own])
            assert error < 1e-2, f"the update is off by {error:.1e} of itself"
        turns = in_turns(lambda: theirs(*their_args), lambda: ours(*our_args), TURNS)
    gain = f"{turns.describe('no pipeline', 'two stages')}, bar 1×"
    measured, predicted = np.median(turns.second), staged.cost.seconds
    error = predicted / measured - 1
    times = f"measured {seconds(measured)}, predicted {seconds(predicted)} ({error:+.1%}, bar 15%)"
    finish(
        judge(
            "pipeline, speed-up", f"{gain}; predicted {plain.cost.seconds / predicted:.2f}×", turns.ratio > 1
        ),
        judge("pipeline, prediction", times, abs(error) <= 0.15),
    )


if __name__ == "__main__":
    on_each_rank(sys.argv[1])
