"""A new kind of step needs its class and one emitter, and nothing else."""

from dataclasses import replace

import numpy as np
import pytest

import meshdsl as md
from meshdsl.emit.payload import PayloadBuilder
from meshdsl.schedule.directives import OVERLAPPED_FULLY
from meshdsl.spmd.ir import SpmdStep
from meshdsl.spmd.passes.overlap import overlapped
from meshdsl.spmd.printer import show
from meshdsl.spmd.verifier import verify
from tests.spmd import programs

SCRATCH = 10**6


class ChecksumStep(SpmdStep):
    kind = "checksum"

    @property
    def tied(self):
        return self.operands

    def compute_seconds(self, network):
        return np.linspace(1, 2, network.size)

    def operations(self):
        return np.array([100.0])

    def scratch_bytes(self):
        return np.array([SCRATCH])


@PayloadBuilder.emit.register
def _emit_checksum(payload, step: ChecksumStep, scope):
    payload.emit_local("checksum", step, lambda values: values)


def test_the_analyses_the_printer_and_the_emitter_take_a_new_step():
    plan = programs.perceptron()
    spmd = plan._data.spmd
    step = ChecksumStep(tuple(spmd.results), (replace(spmd.results[0]),))
    spmd = replace(spmd, steps=[*spmd.steps, step], results=[step.result])
    verify(spmd := overlapped(spmd, plan.mesh.machine.network, OVERLAPPED_FULLY))
    longer = md.Plan(plan.program, plan.mesh, replace(plan._data, spmd=spmd), plan.mesh)

    assert "= checksum(inout %y_" in show(spmd)
    assert longer.cost.seconds == pytest.approx(plan.cost.seconds + 2)
    assert longer.timeline.seconds == pytest.approx(longer.cost.seconds)
    assert longer.cost.flops == tuple(each + 100 for each in plan.cost.flops)
    assert min(longer.cost.memory) > SCRATCH
    assert "@y.checksum" in longer.payload_ir
