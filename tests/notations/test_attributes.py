"""Shardings that a source gives as attributes."""

import json

import numpy as np
import pytest

import meshdsl as md
from meshdsl.sharding.notations.shardy import quoted
from tests.harness import arguments, check_plan, mesh_of, sizes

T = "tensor<10x6xf32>"
ROWS = 'mhlo.sharding = "{devices=[2,1,2]<=[4] last_tile_dim_replicate}"'
COLUMNS = 'mhlo.sharding = "{devices=[1,2,2]<=[2,2]T(1,0) last_tile_dim_replicate}"'
ALL_ROWS = 'mhlo.sharding = "{devices=[4,1]0,1,2,3}"'


def shardy(dims, mesh='["x"=2, "y"=2]'):
    return f"meshdsl.shardy = {quoted(f'<mesh<{mesh}>, {dims}>')}"


def call(**keywords):
    return f"meshdsl.shard = {quoted(json.dumps(keywords))}"


def program(argument="", inner="", result="", second=""):
    return md.Program.parse(f"""
func.func @f(%a: {T} {{{argument}}}) -> ({T} {{{result}}}, {T} {{{second}}}) {{
  %b = arith.addf %a, %a : {T}
  %c = tensor.cast %b {{{inner}}} : {T} to {T}
  %d = arith.mulf %c, %b : {T}
  return %d, %a : {T}, {T}
}}""")


def reference(a):
    return 4 * a * a, a


def test_a_named_sharding_is_met_and_one_left_to_a_group_is_refused():
    mesh = mesh_of(x=2, y=2)
    named = program("mhlo.sharding = \"{mesh['p'=2,'q'=2], [{'q'}, {'p'}]}\"")
    assert str(md.plan(named, mesh).sharding("a")) == "[10@y, 6@x]"
    with pytest.raises(md.Error, match="shard_as 1 takes its sharding from other tensors"):
        md.plan(program('mhlo.sharding = "{unknown shard_as 1}"'), mesh)


def test_arguments_casts_and_results_get_their_shardings():
    sharded = program(ALL_ROWS, shardy('[{"y"}, {"x"}]'), COLUMNS, 'mhlo.sharding = "{maximal device=2}"')
    plan = md.plan(sharded, mesh_of(x=2, y=2))
    assert sizes(plan, "a") == [3, 3, 3, 1]
    assert [str(plan.sharding(each)) for each in ("c", "d", *sharded.results)] == [
        "[10@y, 6@x]",
        "[10, 6@y]",
        "[10, 6@y]",
        "[10, 6] on rank 2",
    ]
    check_plan(plan, reference, arguments(sharded))


def test_a_call_in_json_fits_any_mesh_with_its_axes():
    sharded = program(call(dims=[["y"], []], sizes={0: [2, 3, 5]}, reverse=[0]), call(dims=[None, ["y"]]))
    plan = md.plan(sharded, mesh_of(z=2, y=3))
    assert [box[0] for box in plan.sharding("a").boxes[:3]] == [range(8, 10), range(5, 8), range(5)]
    assert sizes(plan, "c", 1) == [2] * 6


@pytest.mark.parametrize("attribute", [ROWS, shardy('[{"a"}, {}]', '["a"=2, "b"=2]'), shardy('[{"x"}, {}]')])
def test_a_programs_devices_are_positions(attribute):
    mesh = md.Mesh(md.Topology.uniform(4), {"x": 2, "y": 2}, ranks=[3, 0, 2, 1])
    plan = md.plan(program(attribute, 'mhlo.sharding = "{maximal device=0}"'), mesh)
    assert str(plan.sharding("a")) == "[10@x, 6]"
    assert plan.sharding("c").ranks == (3,)


@pytest.mark.parametrize(
    ("attribute", "axes", "message"),
    [
        (ROWS, {"x": 4}, "mesh of shape 2x2"),
        (COLUMNS, {"x": 3}, "mesh of shape 2x2"),
        (shardy('[{"x"}, {}]'), {"x": 2}, "mesh of shape 2x2"),
        ('mhlo.sharding = "{maximal device=5}"', {"x": 2}, "no rank 5"),
        ('mhlo.sharding = "{manual}"', {"x": 2}, "a value of its own"),
        ('mhlo.sharding = "{devices=[2]0,1}"', {"x": 2}, "for 1 dimension"),
        ("mhlo.sharding = 3", {"x": 2}, "no HLO sharding"),
        (call(dims=[["q"], []]), {"x": 2}, 'no axis "q"'),
        (call(dims="xy"), {"x": 2}, "Write JSON"),
    ],
)
def test_what_cannot_be_met_is_refused_and_can_be_dropped(attribute, axes, message):
    sharded = program(inner=attribute)
    with pytest.raises(md.Error, match=rf"<program>:4: .*{message}.*without_shardings"):
        md.plan(sharded, mesh_of(**axes))
    assert md.plan(sharded.without_shardings(), mesh_of(**axes)).cost.seconds > 0


def test_replay_fixes_what_the_file_leaves_open(tmp_path):
    mesh = mesh_of(x=2, y=2)
    sharded = program(shardy('[{"x"}, {?}]'), COLUMNS, ALL_ROWS, ROWS)
    plan = md.plan(sharded, mesh, mesh.shard("a", md.AUTO, "y", sizes={1: [1, 5]}))
    plan.save(tmp_path / "plan.json")
    for again in md.Plan.load(tmp_path / "plan.json"), md.plan(sharded, mesh, *plan.directives):
        assert sizes(again, "a", 1) == [1, 5, 1, 5]
        assert again.payload_ir == plan.payload_ir


def test_shardings_inside_loops_and_on_callees():
    text = f"""
func.func private @twice(%v: {T} {{{COLUMNS}}}) -> ({T} {{{ALL_ROWS}}}) {{
  %w = arith.addf %v, %v : {T}
  return %w : {T}
}}
func.func @f(%a: {T}, %s: f32 {{mhlo.sharding = "{{replicated}}"}}) -> ({T} {{{ROWS}}}) {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %r = scf.for %i = %c0 to %c3 step %c1 iter_args(%u = %a) -> {T} {{
    %t = func.call @twice(%u) : ({T}) -> {T}
    %n = arith.negf %t {{{COLUMNS}}} : {T}
    scf.yield %n : {T}
  }}
  return %r : {T}
}}"""
    sharded = md.Program.parse(text)
    plan = md.plan(sharded, mesh_of(x=2, y=2))
    assert [str(plan.sharding(each)) for each in "tnr"] == ["[10@x×y, 6]", "[10, 6@y]", "[10@x, 6]"]
    check_plan(plan, lambda a, s: -8 * a, [arguments(sharded)[0], np.float32(1)])


def test_a_function_that_runs_whole_meets_only_the_shardings_at_its_ends():
    def jumping(inner):
        return md.Program.parse(f"""func.func @f(%a: {T} {{{ROWS}}}) -> ({T} {{{COLUMNS}}}) {{
          cf.br ^next
        ^next:
          %c = tensor.cast %a {{{inner}}} : {T} to {T}
          %b = arith.addf %a, %c : {T}
          return %b : {T}
        }}""")

    mesh = mesh_of(x=2, y=2)
    plan = md.plan(jumping(""), mesh)
    assert [str(plan.sharding(each)) for each in ("a", *plan.program.results)] == ["[10@x, 6]", "[10, 6@y]"]
    with pytest.raises(md.Error, match=r":4: .*jumps.*without_shardings"):
        md.plan(jumping(ROWS), mesh)
    whole = jumping(ROWS).without_shardings()
    check_plan(md.plan(whole, mesh), lambda a: 2 * a, arguments(whole))
