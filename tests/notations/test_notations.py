"""Importing and exporting shardings, and `mesh.shard` with them."""

import numpy as np
import pytest

import meshdsl as md
from tests.harness import arguments, check_plan, mesh_of, sizes

S = md.Sharding


def doubling(shape):
    tensor = f"tensor<{''.join(f'{extent}x' for extent in shape)}f32>"
    return md.Program.parse(
        f"func.func @f(%a: {tensor}) -> {tensor} {{\n"
        f"%b = arith.addf %a, %a : {tensor}\n return %b : {tensor} }}"
    )


def planned(mesh, shape, *dims, **keywords):
    return md.plan(doubling(shape), mesh, mesh.shard("a", *dims, **keywords)).sharding("a")


def lengths(sharding):
    return [len(box[0]) for box in sharding.boxes]


def elements(sharding):
    return [box if all(box) else None for box in sharding.boxes]


def test_results_report_their_operands_shardings_in_hlo():
    v, m = "tensor<2048xf32>", "tensor<32x2048xf32>"
    program = md.Program.parse(f"""func.func @f(%v: {v}, %m: {m}) -> ({v}, {m}) {{
      %one = arith.constant dense<1.0> : {v}
      %two = arith.constant dense<2.0> : {m}
      %sum = arith.addf %v, %one : {v}
      %product = arith.mulf %m, %two : {m}
      return %sum, %product : {v}, {m}
    }}""")
    mesh = mesh_of(x=4, y=8)
    plan = md.plan(program, mesh, mesh.shard("v", "x"), mesh.shard("m", None, "y"))
    assert [plan.sharding(each).to_hlo() for each in program.results] == [
        "{devices=[4,8]0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"
        " last_tile_dim_replicate}",
        "{devices=[1,8,4]0,8,16,24,1,9,17,25,2,10,18,26,3,11,19,27,4,12,20,28,5,13,21,29,6,14,22,30,7,15,23,31"
        " last_tile_dim_replicate}",
    ]


@pytest.mark.parametrize(
    ("text", "explicit"),
    [
        ("{replicated}", "{replicated}"),
        (' { maximal device=2 metadata={op_name="a}" n={1}} } ', "{maximal device=2}"),
        ("{devices=[8]<=[4,2]T(1,0)}", "{devices=[8]0,2,4,6,1,3,5,7}"),
        (
            "{devices=[2,1,2]<=[4] last_tile_dims={replicated}}",
            "{devices=[2,1,2]0,1,2,3 last_tile_dim_replicate}",
        ),
        ("{devices=[2,2]0,3,1,2}", "{devices=[2,2]0,3,1,2}"),
        ("{devices=[1,4]<=[4] last_tile_dim_replicate}", "{replicated}"),
        ("{shard_as 3 devices=[2]1,0}", "{devices=[2]1,0}"),
        ("{replicated shard_like 0}", "{replicated}"),
        ("{mesh[], replicated}", "{replicated}"),
        ("{maximal_mesh[device_id=1], metadata={{op_name='a'}}}", "{maximal device=1}"),
        ("{mesh['a'=2,'b'=2], device_ids=([2,2]T(1,0)), [{'a'}, {'1'}]}", "{devices=[2,2]0,2,1,3}"),
        (
            "{mesh['a'=4], [{'a':(2)2, ?}], replicated={'a':(1)2}, manual={}}",
            "{devices=[2,2]0,2,1,3 last_tile_dim_replicate}",
        ),
    ],
)
def test_hlo_text_alone(text, explicit):
    assert S.from_hlo(text).to_hlo() == explicit


def test_a_named_sharding_without_dimensions_replicates_any_tensor():
    assert S.from_hlo("{mesh['x'=2], replicated}", mesh_of(x=2), (3, 1)).boxes == ((range(3), range(1)),) * 2


@pytest.mark.parametrize("rest", ["unreduced", "manual", "[{}], unreduced={'x'}", "[{}], manual={'x'}"])
def test_a_named_sharding_of_partial_values_is_refused(rest):
    with pytest.raises(md.Error, match="a value of its own"):
        S.from_hlo(f"{{mesh['x'=2], {rest}}}")


def test_tuples():
    mesh = mesh_of(x=2)
    whole, split = S.from_hlo("{{replicated}, /*index=1*/{devices=[2]1,0}}", mesh, [(), (3,)])
    assert (whole.boxes, split.boxes) == (((), ()), ((range(2, 3),), (range(2),)))
    (rows,) = S.from_shardy('#sdy.sharding_per_value<[<@m, [{"x"}]>]>', mesh)
    assert rows.to_hlo() == "{devices=[2]0,1}"


def test_an_import_keeps_its_sources_cuts():
    line, square = mesh_of(x=4), mesh_of(x=2, y=2)
    for mesh, importer, text, expected in [
        (line, S.from_hlo, "{devices=[4]<=[4]}", [3, 3, 3, 1]),
        (square, S.from_hlo, "{devices=[4]<=[2,2]T(1,0)}", [3, 3, 3, 1]),
        (square, S.from_shardy, '#sdy.sharding<@m, [{"x", "y"}]>', [3, 3, 3, 1]),
        (square, S.from_partition_spec, [("x", "y")], [3, 3, 3, 1]),
        (line, S.from_dtensor, "[Shard(0)]", [3, 3, 3, 1]),
        (square, S.from_dtensor, "(Shard(dim=0), S(-1))", [3, 2, 3, 2]),
    ]:
        assert lengths(importer(text, mesh, (10,))) == expected
        for known in [(), (mesh,), (mesh, (10,)), ((10,), mesh), (None, (10,))]:
            assert lengths(planned(mesh, (10,), importer(text, *known))) == expected


@pytest.mark.parametrize("export", ["to_hlo", "to_shardy", "to_partition_spec", "to_dtensor"])
def test_an_export_that_would_change_an_owner_is_refused(export):
    with pytest.raises(md.Error, match=r"rank 2 owns \[6:8\], and would get \[6:9\]"):
        getattr(planned(mesh_of(x=4), (10,), "x"), export)()


def test_what_only_some_notations_can_say():
    mesh = mesh_of(x=2, y=2)
    reverse, minor_first = planned(mesh, (8,), "x", reverse=[0]), planned(mesh, (8,), ("y", "x"))
    pinned = md.plan(doubling((8,)), mesh, mesh.pin("a", 3)).sharding("a")
    assert reverse.to_hlo() == "{devices=[2,2]2,3,0,1 last_tile_dim_replicate}"
    assert minor_first.to_shardy("m") == '#sdy.sharding<@m, [{"y", "x"}]>'
    for sharding in reverse, minor_first, pinned:
        assert S.from_hlo(sharding.to_hlo(), mesh, (8,)) == sharding
        assert S.from_shardy(sharding.to_shardy(), mesh, (8,)) == sharding
        with pytest.raises(md.Error, match="DTensor can't express"):
            sharding.to_dtensor()
    for sharding in reverse, pinned:
        with pytest.raises(md.Error, match="PartitionSpec can't express"):
            sharding.to_partition_spec()


def test_devices_are_ranks():
    mesh = md.Mesh(md.Topology.uniform(4), {"x": 2, "y": 2}, ranks=[3, 0, 1, 2])
    rows = planned(mesh, (8,), "x")
    assert rows.to_hlo() == "{devices=[2,2]3,0,1,2 last_tile_dim_replicate}"
    assert rows.to_shardy() == '#sdy.sharding<mesh<["x"=2, "y"=2], device_ids=[3, 0, 1, 2]>, [{"x"}]>'
    assert S.from_shardy(rows.to_shardy(), shape=(8,)).boxes == rows.boxes
    halves = S.from_hlo("{devices=[2,2]<=[4] last_tile_dim_replicate}", mesh, (8,))
    assert [box[0].start for box in halves.boxes] == [0, 0, 4, 4]
    with pytest.raises(md.Error, match=r"doesn't follow the axes.*ranks=\[0, 1, 2, 3\]"):
        mesh.shard("a", halves)
    assert planned(mesh_of(x=2, y=2), (8,), rows).axes == ("x",)


def test_random_shardings_come_back_from_hlo_and_shardy():
    generator = np.random.default_rng(0)
    for _ in range(200):
        mesh = md.Mesh(md.Topology.uniform(12), {"a": 2, "b": 3, "c": 1, "d": 2}, generator.permutation(12))
        places = dict(
            zip(generator.permutation([*mesh.axes]).tolist(), generator.integers(0, 3, 4), strict=True)
        )
        spec = [tuple(axis for axis in places if places[axis] == dim) for dim in range(2)]
        shape = generator.integers(0, 15, 2)
        sharding = S.from_partition_spec(spec, mesh, shape)
        for again in (
            S.from_hlo(sharding.to_hlo(), mesh, shape),
            S.from_shardy(sharding.to_shardy(), mesh, shape),
        ):
            assert elements(again) == elements(sharding)
            mesh.shard("a", again)


def test_shardys_sub_axes_priorities_and_open_dimensions():
    text = 'sdy.mesh @m = <["x"=8]>\n#sdy.sharding<@m, [{"x":(2)4}p1, {"x":(1)2, ?}, {?}]>'
    assert S.from_shardy(text).to_hlo() == "{devices=[4,2,1]0,4,1,5,2,6,3,7}"
    assert mesh_of(p=2, q=4).shard("a", S.from_shardy(text)).dims == (("q",), ("p",), md.AUTO)
    assert S.from_shardy('[{"x", ?}, {?}]', mesh_of(x=2), (4, 4)).to_shardy("m").endswith('[{"x", ?}, {?}]>')
    assert mesh_of(x=2).shard("a", S.from_shardy('<@m, [{?}], replicated={"x"}>')).dims == ((),)


def test_shard_takes_imports_and_a_plans_shardings(tmp_path):
    mesh, program = mesh_of(x=2, y=2), doubling((5, 7))
    earlier = planned(mesh, (5, 7), "y", "x", sizes={1: [1, 6]}, reverse=[0])
    columns = mesh.shard("a", S.from_partition_spec("P('x',)"), at="b")
    plan = md.plan(
        program, mesh, mesh.shard("a", S.from_hlo("{maximal device=1}")), mesh.shard("b", earlier), columns
    )
    assert plan.sharding("b") == earlier
    assert sizes(plan, "a") == [0, 5, 0, 0]
    plan.save(tmp_path / "plan.json")
    check_plan(md.Plan.load(tmp_path / "plan.json"), lambda a: 2 * a, arguments(program))
    array = np.zeros((5, 7))
    assert mesh.shard(array, earlier) is array


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: S.from_hlo("{devices=[999999999999]<=[999999999999]}"), "1,048,576 devices"),
        (lambda _: S.from_hlo("{devices=[2]<=[1024,1024,1024]}"), "1,048,576 devices"),
        (lambda _: S.from_hlo("{maximal device=99999999999}"), "1,048,576 devices"),
        (lambda _: S.from_shardy('<mesh<["x"=99999999999]>, []>'), "1,048,576 devices"),
        (lambda _: S.from_hlo("{" + "{maximal device=999999}," * 999 + "}"), "singly"),
        (lambda _: S.from_hlo("{devices=[2]0,0}"), "each of the devices 0 to 1 once"),
        (lambda _: S.from_hlo("{devices=[2,2]<=[4] last_tile_dims={manual}}"), "value of its own"),
        (lambda _: S.from_hlo("{devices=[2]0,1"), 'needs "}" at its end'),
        (lambda _: S.from_hlo("{replicated}").boxes, "need a tensor's shape"),
        (lambda _: S.from_partition_spec(["x"]).to_hlo(), "with a mesh"),
        (lambda mesh: S.from_hlo("{devices=[2]0,1}", mesh, (4,)), "for 2 devices"),
        (lambda mesh: S.from_hlo("{devices=[4]<=[4]}", mesh, (4, 4)), "for 1 dimension"),
        (lambda mesh: S.from_hlo("{replicated}", mesh, (-1,)), "is no shape"),
        (lambda mesh: S.from_partition_spec(["x", "x"], mesh), "twice"),
        (lambda mesh: S.from_partition_spec(["z"], mesh), 'no axis "z"'),
        (lambda mesh: S.from_shardy('[{"x":(1)3}]', mesh), "not factors"),
        (lambda mesh: S.from_dtensor("[Partial(), Replicate()]", mesh), "unreduced"),
        (lambda mesh: S.from_dtensor("[Shard(0)]", mesh), "one for each axis"),
        (lambda mesh: planned(mesh, (4,), S.from_dtensor("[Shard(1), R]")), "for 2 dimensions"),
        (lambda mesh: planned(mesh, (6,), planned(mesh, (4,), "x")), "don't fit"),
        (lambda mesh: mesh.shard("a", S.from_hlo("{replicated}"), reverse=[0]), "its own cuts"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(md.Error, match=f"test_notations.py.*{message}"):
        call(mesh_of(x=2, y=2))
