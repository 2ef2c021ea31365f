"""The windows that the schedule leaves as arithmetic on the rank."""

import numpy as np
import pytest
from mlir import ir

import meshdsl as md
from meshdsl.lowering.tensors.rank_arithmetic import fold_rank_arithmetic
from meshdsl.mlir.context import mlir_context
from tests.harness import check_plan, mesh_of
from tests.plans.programs import mlp
from tests.spmd.programs import stencil

MESH = mesh_of(x=3)


def folded(plan):
    with mlir_context():
        module = ir.Module.parse(plan.spmd_ir)
        fold_rank_arithmetic(entry := ir.SymbolTable(module.operation)[plan.job.entry].operation)
        return str(entry)


@pytest.mark.parametrize("batch", [6, 7])
def test_a_window_that_is_its_whole_buffer_disappears(batch):
    plan = md.plan(mlp(batch), MESH, MESH.shard("x", "x", None))
    assert all(op in plan.spmd_ir for op in ("affine.min", "extract_slice", "insert_slice"))
    assert not any(op in folded(plan) for op in ("affine.min", "slice", "subview"))
    assert ("?" in folded(plan)) == (batch == 7)


def test_a_stencils_windows_get_constant_offsets():
    text = folded(stencil())
    assert "[0] [19] [1]" in text
    assert "[2] [19] [1]" in text
    assert "arith.subi" not in text


def test_a_window_that_is_whole_on_only_some_ranks_stays():
    def head(x):
        y = x[:6] + 1
        return y

    plan = md.plan(md.trace(head, x := np.arange(7.0)), MESH, MESH.shard("x", "x"))
    assert "extract_slice" in folded(plan)
    check_plan(plan, head, [x])


def test_a_window_that_keeps_one_row_and_drops_another_dimension():
    """MLIR takes the wrong dimension for the dropped one once such a slice's sizes are constants."""

    def column(x):
        y = x[:, :, 1] + 1
        return y

    x = np.arange(30.0).reshape(3, 5, 2)
    check_plan(md.plan(md.trace(column, x), MESH, MESH.shard("x", "x", None, None)), column, [x])
