"""What experts do by hand."""

from itertools import accumulate

import numpy as np
import pytest

import meshdsl as md
from tests.harness import ROOT, arguments, check, check_plan, kinds, mesh_of
from tests.plans.generated import Writer, layers, training_step
from tests.plans.programs import product
from tests.plans.test_optimality import racks
from tests.polybench.definitions import DEFINITIONS
from tests.polybench.kernels import KERNELS


def two_products(combine):
    writer = Writer(a=(5, 8), b=(8, 5), c=(5, 8), d=(8, 5))
    mesh = mesh_of(x=3)
    text = writer.text(combine(writer, writer.matmul("%a", "%b")))
    return check(text, mesh, mesh.shard("a", None, "x"), mesh.shard("c", None, "x"))


def scaled(writer, value, factor):
    return writer.elementwise(
        "arith.mulf", value, writer.op((5, 5), f"arith.constant dense<{factor}> : TYPE")
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "combine",
    [
        lambda writer, first: writer.elementwise("arith.addf", first, writer.matmul("%c", "%d")),
        lambda writer, first: writer.matmul("%c", "%d", start=first),
        lambda writer, first: writer.elementwise(
            "arith.subf", writer.transpose(scaled(writer, first, 0.5)), writer.matmul("%c", "%d")
        ),
    ],
)
def test_sums_stay_partial_through_linear_ops(combine):
    plan = two_products(combine)
    assert [(step.kind, step.nbytes) for step in plan.communication] == [
        ("all_reduce", plan.mesh.collective("all_reduce", "x", 100).nbytes)
    ]
    assert md.plan(plan.program, plan.mesh, *plan.directives).payload_ir == plan.payload_ir


@pytest.mark.slow
@pytest.mark.parametrize(
    "combine",
    [
        lambda writer, first: writer.elementwise("arith.maximumf", first, writer.matmul("%c", "%d")),
        lambda writer, first: writer.elementwise("arith.mulf", first, writer.matmul("%c", "%d")),
        lambda writer, first: writer.elementwise(
            "arith.addf", scaled(writer, first, 3.0), writer.matmul("%c", "%d")
        ),
        lambda writer, first: writer.elementwise(
            "arith.addf", scaled(writer, first, "0x7F800000"), writer.matmul("%c", "%d")
        ),
    ],
)
def test_sums_are_reduced_before_anything_else(combine):
    assert "partial" not in str(two_products(combine).directives)


def test_partial_is_refused_where_it_would_be_wrong():
    mesh = mesh_of(x=2)
    with pytest.raises(md.Error, match="partial="):
        md.plan(md.Program.parse(product(4, 4, 4)), mesh, mesh.distribute("c", None, None, "x", partial="x"))


@pytest.mark.slow
def test_small_gradients_are_reduced_together():
    mesh = racks(1, 4, latency="20 us").mesh(x=4)
    weights = [mesh.shard(f"w{at}", None, None) for at in range(3)]
    plan = check(training_step(24, [3, 4, 5, 2]), mesh, mesh.shard("x", "x", None), *weights, tolerance=1e-4)
    assert kinds(plan) == ["all_reduce"]
    assert plan.communication[0].tensor.count(",") == 2


def test_the_halos_of_two_arrays_travel_together():
    args = KERNELS["fdtd-2d"](12, np.random.default_rng(0))
    program, mesh = (
        md.Program.load(ROOT / "schedules/polybench/fdtd-2d.mlir").specialize(*args),
        mesh_of(x=2, y=2),
    )
    plan = check_plan(md.plan(program, mesh, mesh.shard("hz", "x", "y")), DEFINITIONS["fdtd-2d"], args)
    assert sorted(step.tensor for step in plan.communication if step.kind == "halo") == ["ex, ey", "hz"]


def test_a_cheap_value_is_recomputed_rather_than_sent():
    writer = Writer(a=(512, 512), b=(512, 512))
    cheap = writer.elementwise("math.absf", "%a")
    text = writer.text(writer.matmul(cheap, "%b"), writer.matmul("%b", cheap))
    mesh = mesh_of(x=4)
    program = md.Program.parse(text)
    plan = md.plan(program, mesh, *(mesh.shard(result, "x", None) for result in program.results))
    assert plan.communication == ()
    assert plan.sharding(cheap).axes == ()


@pytest.mark.slow
def test_a_weight_is_gathered_for_each_use_when_memory_is_short():
    writer = Writer(x=(8, 64), u=(64, 64), v=(64, 64), w=(64, 64))
    values = list(accumulate(["%u", "%v", "%w"] * 2, writer.matmul, initial="%x"))
    program = md.Program.parse(writer.text(values[-1]))

    def planned(memory):
        mesh = racks(1, 4, memory=memory).mesh(x=4)
        by_rows = [mesh.distribute(value, "x", None, None) for value in values[1:]]
        return md.plan(program, mesh, *by_rows, *(mesh.shard(name, "x", None) for name in "uvw"))

    roomy, tight = planned("1 GiB"), planned("32 KiB")
    assert [step.tensor for step in roomy.communication] == list("uvw")
    assert tight.cost.bytes_sent == 2 * roomy.cost.bytes_sent
    args = [each / 16 for each in arguments(program)]
    check_plan(tight, lambda x, u, v, w: x @ u @ v @ w @ u @ v @ w, args, tolerance=1e-4)


def test_a_weight_is_freed_after_its_use():
    mesh = mesh_of(x=4)
    program = md.Program.parse(layers(4096, [256] * 9))
    weights = [mesh.shard(f"w{at}", "x", None) for at in range(8)]
    plan = md.plan(program, mesh, mesh.shard("x", "x", None), *weights)
    assert kinds(plan) == ["all_gather"] * 8
    activations, weight = 4 * 1024 * 256 * 4, 256 * 256 * 4
    assert max(plan.cost.memory) <= activations + 8 * weight / 4 + weight


def blocks(size, topology, side):
    mesh = topology.mesh(x=side, y=side)
    program = md.Program.parse(product(size, size, size))
    return md.plan(program, mesh, *(mesh.shard(name, "x", "y") for name in ("a", "b", "start")))


def test_a_large_product_goes_in_panels():
    plan, block = blocks(8192, racks(1, 16), 4), 2048**2 * 4
    assert kinds(plan) == ["broadcast"] * 8
    assert max(plan.cost.memory) <= 6 * block


def test_panels_give_the_product():
    roomy = blocks(50, racks(1, 4), 2)
    plan = blocks(50, racks(1, 4, memory=f"{max(roomy.cost.memory) - 1} B"), 2)
    assert len(plan.communication) == 4
    check_plan(plan, lambda a, b, start: start + a @ b, arguments(plan.program))
