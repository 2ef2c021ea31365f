import numpy as np
import pytest

import meshdsl as md
from tests.harness import TIME_LIMIT, busiest_share, check, kinds, mesh_of
from tests.programs.texts import function, on_arrays, sweep
from tests.programs.traffic import sent, split_on

VECTOR = "tensor<12xf64>"
TOTAL = f"""
func.func private @total(%v: {VECTOR}) -> f64 {{
  %zero = arith.constant dense<0.0> : tensor<f64>
  %sum = linalg.reduce {{ arith.addf }} ins(%v : {VECTOR}) outs(%zero : tensor<f64>) dimensions = [0]
  %total = tensor.extract %sum[] : tensor<f64>
  return %total : f64
}}"""


def test_a_while_loop_runs_until_the_residual_is_small():
    body = f"""
    %half = arith.constant dense<0.5> : {VECTOR}
    %small = arith.constant 0.01 : f64
    %b, %steps = scf.while (%x = %a, %n = %c0) : ({VECTOR}, index) -> ({VECTOR}, index) {{
      %residual = func.call @total(%x) : ({VECTOR}) -> f64
      %large = arith.cmpf ogt, %residual, %small : f64
      scf.condition(%large) %x, %n : {VECTOR}, index
    }} do {{
    ^bb0(%x: {VECTOR}, %n: index):
      %next = arith.mulf %x, %half : {VECTOR}
      %m = arith.addi %n, %c1 : index
      scf.yield %next, %m : {VECTOR}, index
    }}"""
    mesh, text = mesh_of(x=3), function(f"%a: {VECTOR}", body, f"%b, %steps : {VECTOR}, index") + TOTAL
    plan = check(text, mesh, mesh.shard("a", "x"), args=[np.arange(12.0) ** 3])
    assert [(step.kind, step.estimated) for step in plan.communication] == [("all_reduce", True)]


@pytest.mark.parametrize("last", [-20.0, 20.0])
def test_all_ranks_take_the_branch_that_one_rank_s_data_decides(last):
    body = f"""
    %zero = arith.constant 0.0 : f64
    %total = func.call @total(%a) : ({VECTOR}) -> f64
    %positive = arith.cmpf ogt, %total, %zero : f64
    %b = scf.if %positive -> {VECTOR} {{
      %negated = arith.negf %a : {VECTOR}
      scf.yield %negated : {VECTOR}
    }} else {{
      scf.yield %a : {VECTOR}
    }}"""
    mesh, text = mesh_of(x=3), function(f"%a: {VECTOR}", body, f"%b : {VECTOR}") + TOTAL
    assert kinds(check(text, mesh, mesh.shard("a", "x"), args=[np.array([1.0] * 11 + [last])])) == [
        "all_reduce"
    ]


@pytest.mark.parametrize("steps", [0, 3])
def test_a_loop_whose_length_is_known_only_at_run_time(steps):
    sweeps = sweep("A", "B", [12], [(1,)]) + sweep("B", "A", [12], [(-1,), (0,)])
    text = function(
        "%A: memref<12xf64>, %B: memref<12xf64>, %n: index", f"scf.for %t = %c0 to %n step %c1 {{\n{sweeps}}}"
    )
    mesh, args = mesh_of(x=3), [np.arange(12.0), np.zeros(12), np.int64(steps)]
    assert kinds(check(text, mesh, *split_on(mesh, "AB", "x"), args=args)) == ["halo", "halo"]


SQUARE_IT = """
%x = memref.load %A[%i] : memref<12xf64>
%y = arith.mulf %x, %x : f64
memref.store %y, %B[%i] : memref<12xf64>
"""
EVEN = "affine_set<(d) : (d mod 2 == 0)>"
LOOPS = {
    "scf.for": f"scf.for %i = %c1 to %n step %c2 {{ {SQUARE_IT} }}",
    "scf.parallel": f"scf.parallel (%i) = (%c0) to (%n) step (%c1) {{ {SQUARE_IT} }}",
    "scf.forall": f"scf.forall (%i) in (12) {{ {SQUARE_IT} }}",
    "affine.parallel": f"affine.parallel (%i) = (0) to (12) {{ {SQUARE_IT} }}",
    "affine.if": f"affine.for %i = 0 to 12 {{ affine.if {EVEN}(%i) {{ {SQUARE_IT} }} }}",
}


@pytest.mark.parametrize("kind", LOOPS)
def test_each_kind_of_loop_is_shared_out(kind):
    mesh = mesh_of(x=3)
    body = f"%n = arith.constant 12 : index\n{LOOPS[kind]}"
    plan = check(on_arrays("AB", [12], body), mesh, *split_on(mesh, "AB", "x"))
    assert not plan.communication
    assert busiest_share(plan) < 0.5


def test_a_parallel_loop_with_a_reduction():
    body = """
    %start = arith.constant 5.0 : f64
    %sum = scf.parallel (%i) = (%c0) to (%c9) step (%c1) init (%start) -> f64 {
      %x = memref.load %A[%i] : memref<9xf64>
      scf.reduce(%x : f64) {
      ^bb0(%a: f64, %b: f64):
        %c = arith.addf %a, %b : f64
        scf.reduce.return %c : f64
      }
    }"""
    mesh = mesh_of(x=3)
    assert kinds(check(function("%A: memref<9xf64>", body, "%sum : f64"), mesh, mesh.shard("A", "x"))) == [
        "all_reduce"
    ]


def test_a_forall_over_tiles_of_a_tensor():
    body = f"""
    %b = scf.forall (%tile) in (6) shared_outs(%out = %a) -> {VECTOR} {{
      %at = affine.apply affine_map<(d) -> (2 * d)>(%tile)
      %part = tensor.extract_slice %a[%at] [2] [1] : {VECTOR} to tensor<2xf64>
      %squares = arith.mulf %part, %part : tensor<2xf64>
      scf.forall.in_parallel {{
        tensor.parallel_insert_slice %squares into %out[%at] [2] [1] : tensor<2xf64> into {VECTOR}
      }}
    }}"""
    mesh = mesh_of(x=3)
    plan = check(function(f"%a: {VECTOR}", body, f"%b : {VECTOR}"), mesh, mesh.shard("a", "x"))
    assert not plan.communication
    assert busiest_share(plan) == pytest.approx(1 / 3)


def test_a_loop_over_tiles_of_a_tensor():
    body = f"""
    %n = arith.constant 12 : index
    %b = scf.for %at = %c0 to %n step %c2 iter_args(%out = %a) -> {VECTOR} {{
      %part = tensor.extract_slice %out[%at] [2] [1] : {VECTOR} to tensor<2xf64>
      %squares = arith.mulf %part, %part : tensor<2xf64>
      %next = tensor.insert_slice %squares into %out[%at] [2] [1] : tensor<2xf64> into {VECTOR}
      scf.yield %next : {VECTOR}
    }}"""
    mesh = mesh_of(x=3)
    plan = check(function(f"%a: {VECTOR}", body, f"%b : {VECTOR}"), mesh, mesh.shard("a", "x"))
    assert not plan.communication
    assert busiest_share(plan) == pytest.approx(1 / 3)


def test_a_loop_that_inserts_elements_under_a_condition():
    body = f"""
    %n = arith.constant 12 : index
    %zero = arith.constant 0.0 : f64
    %b = scf.for %i = %c0 to %n step %c1 iter_args(%out = %a) -> {VECTOR} {{
      %x = tensor.extract %out[%i] : {VECTOR}
      %negative = arith.cmpf olt, %x, %zero : f64
      %next = scf.if %negative -> {VECTOR} {{
        %clipped = tensor.insert %zero into %out[%i] : {VECTOR}
        scf.yield %clipped : {VECTOR}
      }} else {{
        scf.yield %out : {VECTOR}
      }}
      scf.yield %next : {VECTOR}
    }}"""
    mesh = mesh_of(x=3)
    plan = check(function(f"%a: {VECTOR}", body, f"%b : {VECTOR}"), mesh, mesh.shard("a", "x"))
    assert not plan.communication
    assert busiest_share(plan) == pytest.approx(1 / 3)


def test_memrefs_that_swap_roles_an_odd_number_of_times():
    type = "memref<12xf64>"
    body = f"""
    %r:2 = scf.for %t = %c0 to %c5 step %c1 iter_args(%old = %A, %new = %B) -> ({type}, {type}) {{
      {sweep("old", "new", [12], [(-1,), (1,)])}
      scf.yield %new, %old : {type}, {type}
    }}"""
    mesh = mesh_of(x=3)
    assert set(kinds(check(on_arrays("AB", [12], body), mesh, *split_on(mesh, "AB", "x")))) == {"halo"}


def test_a_recursive_function_runs_whole_and_says_why():
    text = f"""func.func @power(%a: {VECTOR}, %n: index) -> {VECTOR} {{
      %one = arith.constant 1 : index
      %more = arith.cmpi sgt, %n, %one : index
      %b = scf.if %more -> {VECTOR} {{
        %m = arith.subi %n, %one : index
        %lower = func.call @power(%a, %m) : ({VECTOR}, index) -> {VECTOR}
        %product = arith.mulf %lower, %a : {VECTOR}
        scf.yield %product : {VECTOR}
      }} else {{
        scf.yield %a : {VECTOR}
      }}
      return %b : {VECTOR}
    }}"""
    mesh, a = mesh_of(x=3), np.arange(12.0)
    plan = check(text, mesh, mesh.shard("a", "x"), args=[a, np.int64(3)], reference=np.power)
    assert '<program>:6: "power": "power" is recursive' in plan.explain()


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("func.call @outside() : () -> ()", '"outside" is an external'),
        ("gpu.barrier", "gpu.barrier"),
        ('"mine.op"() : () -> ()', "mine"),
    ],
)
def test_what_cannot_be_compiled_is_refused_by_name_and_line(line, name):
    with pytest.raises(md.Error, match=f"<program>:2: .*{name}"):
        md.Program.parse(function("", line) + "func.func private @outside()")


def test_a_loop_that_never_runs():
    body = f"""%b = scf.for %t = %c0 to %c0 step %c1 iter_args(%x = %a) -> {VECTOR} {{
      %y = arith.mulf %x, %x : {VECTOR}
      scf.yield %y : {VECTOR}
    }}"""
    mesh = mesh_of(x=3)
    check(function(f"%a: {VECTOR}", body, f"%b : {VECTOR}"), mesh, mesh.shard("a", "x"))


def test_a_loop_over_tiles_of_which_the_last_is_short():
    body = f"""%n = arith.constant 12 : index
    %b = scf.for %at = %c0 to %n step %c5 iter_args(%out = %a) -> {VECTOR} {{
      %size = affine.min affine_map<(at) -> (5, 12 - at)>(%at)
      %part = tensor.extract_slice %out[%at] [%size] [1] : {VECTOR} to tensor<?xf64>
      %squares = arith.mulf %part, %part : tensor<?xf64>
      %next = tensor.insert_slice %squares into %out[%at] [%size] [1] : tensor<?xf64> into {VECTOR}
      scf.yield %next : {VECTOR}
    }}"""
    mesh, text = mesh_of(x=3), function(f"%a: {VECTOR}", body, f"%b : {VECTOR}")
    plan = check(text, mesh, mesh.shard("a", "x", sizes={0: [5, 5, 2]}))
    assert not plan.communication
    assert busiest_share(plan) < 0.5


def test_a_switch_with_index_ops_and_an_atomic_update():
    body = """affine.for %i = 0 to 12 {
      %kind = index.remu %i, %c3
      %next = index.add %i, %c1
      %x = memref.load %A[%i] : memref<13xf64>
      %y = scf.index_switch %kind -> f64
      case 0 { scf.yield %x : f64 }
      case 2 { %square = arith.mulf %x, %x : f64  scf.yield %square : f64 }
      default { %negated = arith.negf %x : f64  scf.yield %negated : f64 }
      %old = memref.generic_atomic_rmw %B[%next] : memref<13xf64> {
      ^bb0(%held: f64):
        %less = arith.subf %held, %y : f64
        memref.atomic_yield %less : f64
      }
    }"""

    def reference(a, b):
        b[1:] -= np.choose(np.arange(12) % 3, [a[:12], -a[:12], a[:12] ** 2])

    mesh = mesh_of(x=3)
    plan = check(on_arrays("AB", [13], body), mesh, *split_on(mesh, "AB", "x"), reference=reference)
    assert sent(plan) == {(0, 1): 8, (1, 2): 8}


@pytest.mark.slow
@pytest.mark.parametrize("steps", [0, 3, 4])
@pytest.mark.parametrize("loop", ["for", "while"])
def test_memrefs_that_swap_a_run_time_number_of_times_stay_split(loop, steps):
    kind, mesh = "memref<12xf64>", mesh_of(x=3)
    relax = sweep("u", "v", (12,), [(-1,), (1,)])
    loops = {
        "for": f"""
        scf.for %t = %c0 to %n step %c1 iter_args(%u = %A, %v = %B) -> ({kind}, {kind}) {{
          {relax} scf.yield %v, %u : {kind}, {kind}
        }}""",
        "while": f"""
        scf.while (%t = %c0, %u = %A, %v = %B) : (index, {kind}, {kind}) -> (index, {kind}, {kind}) {{
          %more = arith.cmpi slt, %t, %n : index
          scf.condition(%more) %t, %u, %v : index, {kind}, {kind}
        }} do {{
        ^bb0(%t: index, %u: {kind}, %v: {kind}):
          {relax} %next = arith.addi %t, %c1 : index
          scf.yield %next, %v, %u : index, {kind}, {kind}
        }}""",
    }
    text = function(f"%A: {kind}, %B: {kind}, %n: index", loops[loop])
    args = [np.arange(12.0), np.ones(12), np.int64(steps)]
    assert set(kinds(check(text, mesh, *split_on(mesh, "AB", "x"), args=args))) == {"halo"}


def test_a_global_may_be_scratch_but_may_not_keep_state():
    kind = "memref<12xf64>"
    body = f"%S = memref.get_global @scratch : {kind}\n" + "".join(
        sweep(*pair, (12,), [(0,)]) for pair in ("AS", "SB")
    )
    text = f'memref.global "private" @scratch : {kind} = uninitialized\n' + on_arrays("AB", (12,), body)
    mesh = mesh_of(x=3)
    assert not kinds(check(text, mesh, *split_on(mesh, "AB", "x")))
    with pytest.raises(md.Error, match="keeps nothing between calls"):
        md.plan(md.Program.parse(text.replace("uninitialized", "dense<0.0>")), mesh)


def test_a_function_that_runs_whole_and_only_checks():
    text = """func.func @f(%fine: i1) {
      cf.br ^check
    ^check:
      cf.assert %fine, "not fine"
      return
    }"""
    plan = md.plan(md.Program.parse(text), mesh_of(x=2))
    assert plan.run(True, timeout=TIME_LIMIT) is None
    with pytest.raises(md.Error, match="not fine"):
        plan.run(False, timeout=TIME_LIMIT)
