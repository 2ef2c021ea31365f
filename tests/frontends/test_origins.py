import numpy as np

import meshdsl as md
from meshdsl.frontends.mlir.source import Source
from tests.harness import check_plan, mesh_of

TEXT = """
module attributes {meshdsl.located} {
  func.func @f(%arg0: tensor<6xf32> loc("%x"("model.py":3:0))) -> tensor<6xf32> {
    %0 = arith.constant dense_resource<"fc.weight"> : tensor<6xf32> loc("%fc.weight")
    %1 = arith.mulf %arg0, %0 : tensor<6xf32> loc("%y"(callsite("inner.py":7:2 at "model.py":4:0)))
    return %1 : tensor<6xf32>
  }
}
"""


def test_a_located_module_has_the_names_and_lines_of_its_origin_and_parameters_outside_it():
    weight = np.arange(6, dtype=np.float32)
    program, mesh = md.Program(Source(TEXT, "model.py", parameters={"fc.weight": weight})), mesh_of(x=2)
    assert program.args[0].name == "x"
    assert str(program.kernel("y").location) == "inner.py:7"
    plan = md.plan(program, mesh, mesh.shard("fc.weight", "x"))
    assert plan.sharding("y").boxes == ((range(3),), (range(3, 6),))
    check_plan(plan, lambda x: x * weight, [weight + 1])
