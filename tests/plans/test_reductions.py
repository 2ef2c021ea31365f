import numpy as np
import pytest

import meshdsl as md
from meshdsl.collectives.algorithms.registry import ALGORITHMS
from tests.harness import arguments, check, check_plan, kinds, mesh_of
from tests.plans.programs import ROW_SUM, product, sized

pytestmark = pytest.mark.slow

COMBINERS = {
    "f32": ["addf", "mulf", "minimumf", "maximumf", "minnumf", "maxnumf"],
    "i32": ["addi", "muli", "minsi", "maxsi", "minui", "maxui", "andi", "ori", "xori"],
    "i1": ["andi", "ori", "xori"],
}


@pytest.mark.parametrize("element", COMBINERS)
def test_the_initial_value_counts_once(element):
    rows, total = f"tensor<5x6x{element}>", f"tensor<6x{element}>"
    names = COMBINERS[element]
    reductions = "\n".join(
        f"%{name} = linalg.reduce {{ arith.{name} }} ins(%x : {rows}) outs(%start : {total}) dimensions = [0]"
        for name in names
    )
    totals = ", ".join([total] * len(names))
    text = f"""func.func @f(%x: {rows}, %start: {total}) -> ({totals}) {{
      {reductions}
      return {", ".join(f"%{name}" for name in names)} : {totals}
    }}"""
    mesh = mesh_of(x=4)
    plan = check(text, mesh, mesh.shard("x", "x", None, sizes={0: [0, 2, 0, 3]}))
    assert kinds(plan) == ["all_reduce"] * len(names)


def test_a_reduction_over_two_axes_with_a_sharded_start():
    mesh = mesh_of(x=2, y=2, z=2)
    plan = check(product(5, 9, 3), mesh, mesh.shard("a", "x", ("z", "y")), mesh.shard("start", None, "x"))
    assert "all_reduce" in kinds(plan)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("width", [1, 1001])
def test_every_algorithm_can_be_forced_and_runs(algorithm, width):
    program, mesh = sized(ROW_SUM, (7, width)), mesh_of(x=5)
    plan = md.plan(program, mesh, mesh.shard("rows", "x", None), mesh.force(algorithm, kind="all_reduce"))
    assert [step.algorithm for step in plan.communication] == [algorithm]
    check_plan(plan, lambda rows: np.sum(rows, axis=0), arguments(program))
