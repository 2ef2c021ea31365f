"""The direct route to the kernel graph, and the exported MLIR that must read back to the same."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import meshdsl as md
from meshdsl.frontends import programs
from meshdsl.scalar.expressions import compare, constant
from meshdsl.tensor.builder import assign, branch, contract, for_loop, generate, scalar, scatter, while_loop
from meshdsl.tensor.elements import read, variables
from meshdsl.tensor.imperative import imperative
from meshdsl.tensor.ir import AnnotateOp, ConstantOp, PadOp
from meshdsl.tensor.ops.scalars import arithmetic, compare_floats, literal
from meshdsl.tensor.passes import optimize
from meshdsl.tensor.printer import show_tensor_function
from tests.harness import TIME_LIMIT, mesh_of
from tests.tensor.functions import F32, assert_reads_back, built, elementwise, named

D0, D1 = variables(2)
TABLE = np.arange(48, dtype=np.float32).reshape(6, 8)


def every_op(x):
    def add(*terms):
        return arithmetic("add", F32, *terms)

    padded = named("padded", PadOp((10,), F32, x, (1,), literal(-1, F32)))
    smooth = named("smooth", generate((8,), F32, add(read(padded, [D0]), read(padded, [D0 + 2]))))
    smooth = AnnotateOp((8,), F32, smooth, {"meshdsl.shard": '{"dims": [["x"]]}'})
    table = named("table", ConstantOp((6, 8), F32, TABLE))
    product = named("product", contract([6, 8], 1, [read(table, [D0, D1]), read(smooth, [D1])], F32))
    guarded = scatter([x], [8], [D0 - 2], lambda old: [add(old, read(smooth, [D0]))], compare("sge", D0, 2))

    def step(i, state):
        is_large = compare_floats("ogt", read(state[0], [i]), 2)
        return branch(is_large, lambda: [assign(state[0], (), [i], literal(2, F32))], lambda: state)

    clipped = for_loop(constant(6), [x], step, "i")
    limit = scalar(F32, read(x, [7]))
    grown = while_loop(
        [x],
        lambda state: compare_floats("olt", read(elementwise("add", *state, *state), [1]), read(limit, ())),
        lambda state: [elementwise("add", *state, *state)],
    )
    with imperative([x]) as nest, nest.loop(1, 8) as k, nest.when(compare("ne", k, 4)):
        (sums,) = nest.buffers
        nest.store(sums, [k], add(nest.load(sums, [k - 1]), read(x, [k])))
    return [product, *guarded, *clipped, *grown, *nest.results]


def test_every_op_prints_reads_back_and_computes_what_it_says(golden):
    function = optimize(built(every_op, x=(8,)))
    golden("every-op.txt", show_tensor_function(function))
    assert_reads_back(program := md.Program(function))

    x = np.arange(8, dtype=np.float32)
    smooth = np.r_[-1, x[:-1]] + np.r_[x[1:], -1]
    expected = [
        TABLE @ smooth,
        x + np.r_[smooth[2:], 0, 0],
        np.r_[np.minimum(x[:6], 2), x[6:]],
        4 * x,
        np.r_[np.cumsum(x[:4]), np.cumsum(x[4:])],
    ]
    results = md.plan(program, mesh_of(x=2)).run(x, timeout=TIME_LIMIT)
    for actual, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)


def awkward(u, named, z, scale):
    def step(t):
        slope = u[1:] - u[:-1]
        u[1:] -= scale * slope
        u[0] = u[t, 1]

    md.loop(3, step)
    named["a,b"] += 1
    return np.log(np.exp(z)) - z, named["%2C"].reshape(3, 2), np.sqrt(np.float64(2) * np.ones(3))


AWKWARD = (
    np.ones((4, 4)),
    {"a,b": np.ones(3, np.uint8), "%2C": np.ones((2, 3), np.uint16)},
    np.ones(3) * 1j,
    0.5,
)


@pytest.mark.slow
def test_a_traced_plan_is_saved_and_pickled_with_its_names(tmp_path):
    program, mesh = md.trace(awkward, *AWKWARD), mesh_of(x=2)
    assert [each.name for each in program.args] == ["u", "named.a,b", "named.%2C", "z", "scale"]
    assert_reads_back(program)
    plan = md.plan(program, mesh, mesh.shard("slope", "x", None), mesh.shard("named.a,b", "x"))
    plan.save(tmp_path / "plan.json")
    for again in (md.Plan.load(tmp_path / "plan.json"), pickle.loads(pickle.dumps(plan))):
        assert again.payload_ir == plan.payload_ir


def test_a_plan_whose_mlir_would_give_other_kernels_is_not_saved(tmp_path, monkeypatch):
    export = programs.exported_source

    def faulty(function):
        source = export(function)
        return replace(source, text=source.text.replace("arith.addf", "arith.mulf"))

    monkeypatch.setattr(programs, "exported_source", faulty)
    plan = md.plan(md.trace(lambda x: x + x, np.ones(4)), mesh_of(x=2))
    with pytest.raises(md.Error, match="can't be saved"):
        plan.save(tmp_path / "plan.json")
    assert not list(tmp_path.iterdir())
    md.plan(md.Program(plan.program.source), plan.mesh).save(tmp_path / "plan.json")


def test_products_stay_products_and_no_mlir_is_written_on_the_way(monkeypatch):
    def products(a, b):
        return a @ b[0], a.T @ a, b @ b, a[1:] @ a

    monkeypatch.delattr(programs, "exported_source")
    plan = md.plan(md.trace(products, np.ones((4, 4)), np.ones((2, 4, 4))), mesh_of(x=2))
    assert plan.lowering_ir and plan.payload_ir.count("linalg.contract") == 2
    assert "linalg.matmul" in md.plan(md.trace(np.matmul, *[np.ones((4, 4))] * 2), plan.mesh).payload_ir
