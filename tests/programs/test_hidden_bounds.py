"""Indices that leave their arrays where a rank would skip the iteration, or the access is no plain one."""

import numpy as np
import pytest

import meshdsl as md
from tests.harness import TIME_LIMIT, mesh_of
from tests.programs.texts import function

A, B, C = "memref<10xf64>", "memref<10x2xf64>", "memref<20xi1>"
VIEW = "memref<4xf64, strided<[1], offset: 2>>"
START = f"""%one = arith.constant 1.0 : f64 %c20 = arith.constant 20 : index %c12 = arith.constant 12 : index
%v = memref.subview %a[2] [4] [1] : {A} to {VIEW}
"""


def where_set(body, upper="%c20"):
    return f"scf.for %i = %c0 to {upper} step %c1 {{ %k = memref.load %c[%i] : {C} scf.if %k {{ {body} }} }}"


def store(array, type, at):
    return f"memref.store %one, {array}[{at}] : {type}"


def storing(places):
    def reference(a, b, chosen, n):
        a[places(chosen, n)] = 1

    return reference


def copy_fill(a, b, chosen, n):
    a[chosen] = 1


def fill_rows(a, b, chosen, n):
    b[chosen] = 1


# Each with what it does, the iterations and the count for which it is right, and those for which it isn't.
CASES = {
    "past the end": (where_set(store("%a", A, "%i")), storing(lambda c, n: c), ([0, 9], 0), ([3, 10], 0)),
    "before the start": (
        where_set("%j = arith.subi %i, %c5 : index " + store("%a", A, "%j"), "%c12"),
        storing(lambda c, n: c - 5),
        ([5, 11], 0),
        ([4], 0),
    ),
    "up to a count": (
        where_set(store("%a", A, "%i"), "%n"),
        storing(lambda c, n: c[c < n]),
        ([2, 15], 15),
        ([2, 15], 16),
    ),
    "a row": (
        where_set(f"scf.for %j = %c0 to %c2 step %c1 {{ {store('%b', B, '%i, %j')} }}"),
        fill_rows,
        ([1, 8], 0),
        ([19], 0),
    ),
    "a constant": (where_set(store("%a", A, "%c12")), storing(lambda c, n: []), ([], 0), ([7], 0)),
    "a bent subscript": (
        where_set(
            "%low = arith.cmpi slt, %i, %c5 : index %j = arith.select %low, %i, %c12 : index "
            + store("%a", A, "%j"),
            "%c9",
        ),
        storing(lambda c, n: c),
        ([4], 0),
        ([5], 0),
    ),
    "in a view": (where_set(store("%v", VIEW, "%i"), "%c6"), storing(lambda c, n: c + 2), ([3], 0), ([4], 0)),
    "all of a view": (
        f"scf.for %i = %c0 to %n step %c1 {{ {store('%v', VIEW, '%i')} }}",
        storing(lambda c, n: np.arange(n) + 2),
        ([], 4),
        ([], 5),
    ),
    "a filled array": (
        f"""%f = memref.alloc() : memref<4xf64> linalg.fill ins(%one : f64) outs(%f : memref<4xf64>)
        {where_set(f"%x = memref.load %f[%i] : memref<4xf64> memref.store %x, %a[%i] : {A}", "%c9")}""",
        copy_fill,
        ([3], 0),
        ([4], 0),
    ),
    "an empty array": (
        f"%e = memref.alloc() : memref<0xf64> {where_set(store('%e', 'memref<0xf64>', '%i'))}",
        storing(lambda c, n: []),
        ([], 0),
        ([0], 0),
    ),
}


def arguments(chosen, n):
    return np.zeros(10), np.zeros((10, 2)), np.isin(np.arange(20), chosen), n


def planned(body):
    program = md.Program.parse(function(f"%a: {A}, %b: {B}, %c: {C}, %n: index", START + body))
    mesh = mesh_of(x=2)
    is_splittable = any(
        x.name == "i" and x.kind == "parallel" for each in program.kernels for x in each.loops
    )
    return md.plan(program, mesh, *[mesh.split("i", "x")] * is_splittable)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_store_or_load_out_of_range_stops_the_run(name):
    body, reference, (chosen, n), wrong = CASES[name]
    plan, ours, theirs = planned(body), arguments(chosen, n), arguments(chosen, n)
    plan.run(*ours, timeout=TIME_LIMIT)
    reference(*theirs[:2], np.array(chosen, int), n)
    np.testing.assert_equal(ours, theirs)
    with pytest.raises(md.Error, match=r"<program>:\d+: .* is not in 0 to"):
        plan.run(*arguments(*wrong), timeout=TIME_LIMIT)


def test_what_can_be_proved_is_not_checked():
    low = f"%low = arith.cmpi slt, %i, %c4 : index scf.if %low {{ {store('%v', VIEW, '%i')} }}"
    for body in (where_set(store("%a", A, "%i"), "%c9"), where_set(low)):
        assert "cf.assert" not in planned(body).payload_ir


V, MASK = "vector<4xf64>", "vector<4xi1>"
VECTOR_OPS = [
    # Each with the last start that keeps it inside. The mask has its first and third lanes set.
    (f"vector.maskedstore %a[%at], %m, %x : {A}, {MASK}, {V}", 7),
    (f"vector.compressstore %a[%at], %m, %x : {A}, {MASK}, {V}", 8),
    (f"vector.scatter %a[%at] [%steps], %m, %x : {A}, vector<4xi32>, {MASK}, {V}", 4),
    (f"vector.transfer_write %x, %a[%at] {{in_bounds = [true]}} : {V}, {A}", 6),
    (f"vector.transfer_write %x, %a[%at], %m {{in_bounds = [true]}} : {V}, {A}", 7),
    (f"%y = vector.transfer_read %b[%at, %c0], %one : {B}, {V} vector.store %y, %a[%c0] : {A}, {V}", 9),
    (f"%y = vector.extract %x[%at] : f64 from {V} memref.store %y, %a[%c0] : {A}", 3),
]


@pytest.mark.slow
def test_vector_ops_are_checked_lane_by_lane():
    count = len(VECTOR_OPS)
    start = f"""%one = arith.constant 1.0 : f64 %x = arith.constant dense<1.0> : {V}
    %m = arith.constant dense<[true, false, true, false]> : {MASK}
    %steps = arith.constant dense<[0, 99, 5, -99]> : vector<4xi32>"""
    lines = [
        f"scf.execute_region {{ %at = memref.load %starts[%c{at}] : memref<{count}xindex> {op} scf.yield }}"
        for at, (op, _) in enumerate(VECTOR_OPS)
    ]
    text = function(f"%a: {A}, %b: {B}, %starts: memref<{count}xindex>", "\n".join([start, *lines]))
    plan, lasts = md.plan(md.Program.parse(text), mesh_of(x=1)), np.array([last for _, last in VECTOR_OPS])
    plan.run(a := np.zeros(10), np.full((10, 2), 2.0), lasts, timeout=TIME_LIMIT)
    assert a.tolist() == [1, 2, 1, 1, 1, 0, 1, 1, 1, 1]
    for at in range(count):
        with pytest.raises(md.Error, match=rf"<program>:{at + 5}: .* is not in 0 to"):
            plan.run(a, np.ones((10, 2)), lasts + (np.arange(count) == at), timeout=TIME_LIMIT)
