import pytest

import meshdsl as md
from tests.harness import arguments, check, check_plan, kinds, mesh_of, sizes
from tests.plans.generated import training_step
from tests.plans.programs import mlp, negation, numpy_mlp, product

ANNOTATED = """shard.grid @grid(shape = 3)
func.func @f(%x: tensor<10x4xf32>) -> (tensor<10x4xf32>, tensor<10x4xf32>) {
  %rows = shard.sharding @grid split_axes = [[0], []] sharded_dims_offsets = [0, 2, 3, 10] : !shard.sharding
  %columns = shard.sharding @grid split_axes = [[], [0]] : !shard.sharding
  %by_rows = shard.shard %x to %rows : tensor<10x4xf32>
  %y = math.absf %by_rows : tensor<10x4xf32>
  %by_columns = shard.shard %y to %columns annotate_for_users : tensor<10x4xf32>
  %z = arith.negf %by_columns : tensor<10x4xf32>
  return %y, %z : tensor<10x4xf32>, tensor<10x4xf32>
}"""


def checked_mlp(mesh, *directives):
    program = mlp()
    return check_plan(md.plan(program, mesh, *directives), numpy_mlp, arguments(program))


def test_data_parallel():
    mesh = mesh_of(data=3)
    plan = checked_mlp(mesh, mesh.shard("x", "data", None))
    assert plan.communication == ()
    assert sizes(plan, "h") == sizes(plan, "y") == [3, 2, 2]
    assert sizes(plan, "w1") == [5, 5, 5]


def test_column_and_row_parallel():
    mesh = mesh_of(model=3)
    plan = checked_mlp(mesh, mesh.shard("w1", None, "model"))
    assert kinds(plan) == ["all_reduce"]
    assert sizes(plan, "w2") == [4, 4, 3]


def test_both_on_two_axes():
    mesh = mesh_of(data=2, model=2)
    plan = checked_mlp(mesh, mesh.shard("x", "data", None), mesh.shard("w1", None, "model"))
    (step,) = plan.communication
    assert step.kind == "all_reduce"
    assert {transfer[:2] for round in step.rounds for transfer in round} == {(0, 1), (1, 0), (2, 3), (3, 2)}
    assert str(plan.sharding("h")) == "[7@data, 11@model]"


def test_a_sharding_travels_backwards():
    mesh = mesh_of(data=3)
    plan = checked_mlp(mesh, mesh.shard("y", "data", None, sizes={0: [1, 0, 6]}))
    assert sizes(plan, "x") == [1, 0, 6]
    assert plan.communication == ()


def test_a_sharded_result_of_a_split_reduction_is_reduce_scattered():
    mesh = mesh_of(model=3)
    directives = [
        mesh.shard("w1", None, "model"),
        mesh.shard("y", "model", None),
        mesh.shard("x", None, None),
    ]
    plan = checked_mlp(mesh, *directives, mesh.split(mlp().kernel("y").loops[2], "model"))
    assert kinds(plan) == ["reduce_scatter"]


def test_a_directive_can_bind_one_use():
    mesh = mesh_of(x=2)
    plan = checked_mlp(mesh, mesh.shard("active", "x", None), mesh.shard("active", None, "x", at="y"))
    assert sizes(plan, "active") == [4, 3]
    assert [step.tensor for step in plan.communication] == ["active", "y"]


def test_auto_leaves_a_dimension_to_the_planner():
    mesh = mesh_of(x=2, y=2)
    plan = check(negation(6, 8), mesh, mesh.shard("x", "x", "y"), mesh.shard("y", "x", md.AUTO))
    assert plan.sharding("y") == plan.sharding("x")


def test_axes_combine_major_first():
    mesh = mesh_of(x=2, y=2)
    plan = check(negation(8), mesh, mesh.shard("x", ("y", "x")))
    assert [box[0].start for box in plan.sharding("y").boxes] == [0, 4, 2, 6]


@pytest.mark.slow
@pytest.mark.parametrize(("size", "distributed"), [(4, False), (512, True)])
def test_with_no_annotation_a_kernel_is_split_when_that_pays(size, distributed):
    plan = check(product(size, size, size), mesh_of(x=2))
    assert plan.cost.flops == (size**3 * (1 if distributed else 2),) * 2
    assert plan.communication == ()


def test_annotations_in_the_file_are_directives():
    plan = check(ANNOTATED, mesh_of(x=3))
    assert sizes(plan, "x") == sizes(plan, "y") == [2, 1, 7]
    assert sizes(plan, "z", dim=1) == [2, 1, 1]
    assert [step.cause for step in plan.communication] == ["the directive at <program>:7"]


def test_annotations_in_the_file_need_a_mesh_of_their_shape():
    program = md.Program.parse(ANNOTATED)
    with pytest.raises(md.Error, match=r"<program>:5: .* 3 grid, but the mesh is 2.*without_shardings"):
        md.plan(program, mesh_of(x=2))
    assert md.plan(program.without_shardings(), mesh_of(x=2)).communication == ()


def test_a_slice_can_be_annotated():
    text = """func.func @f(%x: tensor<12xf32>) -> tensor<6xf32> {
      %odd = tensor.extract_slice %x[1] [6] [2] : tensor<12xf32> to tensor<6xf32>
      %y = arith.negf %odd : tensor<6xf32>
      return %y : tensor<6xf32>
    }"""
    mesh = mesh_of(x=2)
    plan = check(text, mesh, mesh.pin("x", 0), mesh.shard("odd", "x", sizes={0: [1, 5]}))
    assert sizes(plan, "odd") == sizes(plan, "y") == [1, 5]


def test_equal_inputs_give_equal_plans():
    def planned():
        mesh = mesh_of(data=2, model=2)
        return md.plan(mlp(64, 256, 512, 256), mesh, mesh.shard("w2", None, "model"))

    first, second = planned(), planned()
    assert (first.payload_ir, first.transform_ir, first.explain()) == (
        second.payload_ir,
        second.transform_ir,
        second.explain(),
    )


@pytest.mark.slow
def test_a_result_can_be_tied_to_an_argument():
    text = training_step(4096, [64, 64])
    program, mesh = md.Program.parse(text), mesh_of(x=4)
    free = md.plan(program, mesh)
    assert free.sharding(program.results[0]) != free.sharding("w0")
    tied = check(text, mesh, mesh.tie(program.results[0], "w0"), tolerance=1e-3)
    assert tied.sharding(program.results[0]) == tied.sharding("w0")
    with pytest.raises(md.Error, match="same shape"):
        md.plan(program, mesh, mesh.tie(program.results[0], "x"))
