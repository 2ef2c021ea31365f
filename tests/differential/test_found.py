"""The smallest case of each fault that random programs have found."""

import numpy as np
import pytest

import meshdsl as md
from tests.harness import TIME_LIMIT, check, fast_links, mesh_of
from tests.programs.texts import function, generic


def test_a_look_up_at_a_fixed_subscript_of_a_split_dimension_takes_no_partial_sums():
    body = """%a = arith.remui %i, %c4 : index
        %b = arith.remui %j, %c4 : index
        %element = tensor.extract %x[%a, %b, %c3] : tensor<4x4x6xf32>"""
    program = md.Program.parse(
        function("%x: tensor<4x4x6xf32>, %i: index, %j: index", body, "%element : f32")
    )
    mesh = fast_links(4).mesh(x=2, y=2)
    with pytest.raises(md.Error, match="partial sums"):
        md.plan(program, mesh, mesh.distribute("x[…]/3", "x", "y", points={1: [3]}, partial=("x", "y")))


def test_a_search_that_starts_from_another_whose_positions_are_unread():
    def search(name, start):
        body = """%at = linalg.index 0 : index
            %wins = arith.cmpi sgt, %in0, %out0 : i32
            %best = arith.select %wins, %in0, %out0 : i32
            %where = arith.select %wins, %at, %out1 : index
            linalg.yield %best, %where : i32, index"""
        outputs = [(start, "tensor<2xi32>", "j"), ("%zeros", "tensor<2xindex>", "j")]
        return f"{name}:2 = " + generic("ij", [("%x", "tensor<3x2xi32>", "i, j")], outputs, body, "i")

    lines = [
        "%zeros = arith.constant dense<0> : tensor<2xindex>",
        search("%a", "%start"),
        search("%b", "%a#0"),
    ]
    check(
        function("%x: tensor<3x2xi32>, %start: tensor<2xi32>", "\n".join(lines), "%b#0 : tensor<2xi32>"),
        mesh_of(x=1),
    )


def test_a_complex_number_that_is_added_and_subtracted_again_is_not_forgotten():
    kind = "tensor<2xcomplex<f64>>"
    body = """%sum = complex.add %out0, %in0 : complex<f64>
        %back = complex.sub %sum, %in1 : complex<f64>
        linalg.yield %back : complex<f64>"""
    line = "%z = " + generic("i", [("%x", kind, "i")] * 2, [("%y", kind, "i")], body)
    plan = md.plan(md.Program.parse(function(f"%x: {kind}, %y: {kind}", line, f"%z : {kind}")), mesh_of(x=1))
    z = plan.run(np.array([np.inf, 1e20], complex), np.ones(2, complex), timeout=TIME_LIMIT)
    assert np.isnan(z[0]) and z[1] == 0


def test_a_deepened_loop_that_takes_no_time():
    kind = "tensor<4xf32>"
    body = f"""%y = scf.for %t = %c0 to %c0 step %c1 iter_args(%u = %x) -> {kind} {{
      %v = arith.addf %u, %u : {kind}
      scf.yield %v : {kind}
    }}"""
    mesh = mesh_of(x=2)
    check(function(f"%x: {kind}", body, f"%y : {kind}"), mesh, mesh.shard("x", "x"), mesh.deepen("t", 2))


@pytest.mark.parametrize("start", [-9, 3])
@pytest.mark.parametrize("moving", ["%start", "%i"])
def test_subscripts_that_are_remainders_of_one_value_by_unrelated_numbers(moving, start):
    """Relating them all would keep isl busy for hours."""
    kind = "memref<5x12x7x11xf32>"
    element = f"%a[{', '.join(f'{moving} mod {extent}' for extent in (5, 12, 7, 11))}] : {kind}"
    text = f"""func.func @f(%start: index, %a: {kind}) {{
      affine.for %i = %start to 100 {{
        %old = affine.load {element}
        %new = arith.addf %old, %old : f32
        affine.store %new, {element}
      }}
      return
    }}"""
    mesh, a = mesh_of(x=2), np.ones((5, 12, 7, 11), np.float32)
    check(text, mesh, mesh.shard("a", None, "x", None, None), args=[start, a])


@pytest.mark.parametrize("place", range(3))
def test_a_nest_with_an_empty_loop_in_it(place):
    lines = [
        "affine.for %j = 0 to affine_map<(i) -> (i)>(%i) {",
        "%x = affine.load %a[%i, %j] : memref<40x40xf32> affine.store %x, %b[%j, %i] : memref<40x40xf32> }",
    ]
    lines.insert(place, "affine.for %k = 0 to 4 { affine.for %l = 0 to 4 {} }")
    text = f"""func.func @f(%a: memref<40x40xf32>, %b: memref<40x40xf32>) {{
      affine.for %i = 0 to 40 {{ {" ".join(lines)} }}
      return
    }}"""
    mesh = mesh_of(x=2)
    check(text, mesh, mesh.shard("a", "x", None))


def test_a_look_up_at_remainders_of_one_value_by_numbers_with_a_common_factor():
    """Whether some rank always supplies the element is too hard for isl to decide."""
    places = [f"%at{n} = affine.apply affine_map<(d) -> (d mod {n})>(%t)" for n in (14, 4, 12)]
    body = "\n".join([*places, "%element = tensor.extract %x[%at14, %at4, %at12] : tensor<14x4x12xf32>"])
    mesh, x = mesh_of(x=3), np.arange(14 * 4 * 12, dtype=np.float32).reshape(14, 4, 12)
    text = function("%x: tensor<14x4x12xf32>, %t: index", body, "%element : f32")
    check(text, mesh, mesh.shard("x", "x", None, None), args=[x, -45])
