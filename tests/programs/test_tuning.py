"""A nest's loops are reordered for speed wherever that keeps its results, and nowhere else."""

import re

import numpy as np
import pytest

import meshdsl as md
from meshdsl.emit.kernels.loop_opt import contractions, driver, unroll_and_jam
from meshdsl.lowering.stages import bufferize, lower_to_loops
from tests.harness import arguments, check, check_plan, fast_links, mesh_of
from tests.polybench.definitions import DEFINITIONS
from tests.polybench.kernels import KERNELS, source
from tests.programs.random_nests import RandomNests
from tests.programs.random_products import RandomProducts
from tests.programs.test_random import SEEDS, check_random_program
from tests.programs.texts import function, on_arrays

N = 21
M = f"memref<{N}x{N}xf64>"


@pytest.fixture
def tiny_blocks(monkeypatch):
    """Small nests then have several strips and bands, and something left over."""
    monkeypatch.setattr(unroll_and_jam, "NARROW", 2)
    monkeypatch.setattr(unroll_and_jam, "WIDE", 3)
    monkeypatch.setattr(contractions, "BLOCKS", (5, 2, 1))
    monkeypatch.setattr(driver, "MIN_CONTRACTION", 1)


def on_three_ranks(body):
    return check(on_arrays("ABC", [N, N], body), fast_links(3).mesh(x=3))


def lowered(plan, entry="main"):
    return lower_to_loops(bufferize(plan.spmd_ir, entry)).text


def has_product(plan, entry="main"):
    return "meshdsl_multiply" in lowered(plan, entry)


def has_lanes(plan):
    return bool(re.search(r"%\w+\.strip", plan.payload_ir))


def product(loops, a="%i, %k", b="%k, %j", c="%i, %j"):
    return f"""{" ".join(f"affine.for {each} {{" for each in loops)}
      %a = affine.load %A[{a}] : {M}
      %b = affine.load %B[{b}] : {M}
      %c = affine.load %C[{c}] : {M}
      %term = arith.mulf %a, %b : f64
      %sum = arith.subf %c, %term : f64
      affine.store %sum, %C[{c}] : {M}
    {"}" * len(loops)}"""


def of_i(expressions):
    return f"affine_map<(i) -> ({expressions})>(%i)"


ROWS, COLUMNS, DEPTH = (f"%{name} = 0 to {N}" for name in "ijk")
SHAPES = {
    "lower triangle": [ROWS, f"%j = 0 to {of_i('i')}", DEPTH],
    "upper triangle": [ROWS, DEPTH, f"%j = {of_i('i + 2')} to {N}"],
    "triangular operand": [ROWS, COLUMNS, f"%k = {of_i('i')} to {N}"],
    "descending": [ROWS, f"%j = 0 to {of_i(f'{N} - 2 * i')}", DEPTH],
    "wide band": [ROWS, COLUMNS, f"%k = max {of_i('0, i - 6')} to min {of_i(f'{N}, i + 7')}"],
    "thin band": [ROWS, f"%j = max {of_i('0, i - 1')} to min {of_i(f'{N}, i + 1')}", DEPTH],
    "moving with the reduction": [DEPTH, "%i = 0 to affine_map<(k) -> (k)>(%k)", COLUMNS],
}


@pytest.mark.slow
@pytest.mark.parametrize("loops", SHAPES.values(), ids=SHAPES)
def test_a_product_with_moving_bounds_reaches_the_microkernel(loops, tiny_blocks):
    assert has_product(on_three_ranks(product(loops)))


def test_bounds_that_are_not_convex_stay_right(tiny_blocks):
    on_three_ranks(product([ROWS, f"%j = 0 to {of_i('i mod 4 * 5')}", DEPTH]))


def test_a_triangular_product_leaves_the_other_triangle_unread(tiny_blocks):
    text = on_arrays("ABC", [N, N], product(SHAPES["triangular operand"]))
    a, b, c = arguments(md.Program.parse(text))
    a[np.tril_indices(N, -1)] = np.nan
    check(text, fast_links(3).mesh(x=3), args=[a, b, c])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["syrk", "syr2k", "trmm", "symm", "covariance"])
def test_polybench_triangles_reach_the_microkernel(name):
    args = KERNELS[name](140, np.random.default_rng(0))
    plan = md.plan(md.Program.parse(source(name)).specialize(*args), mesh_of(x=1))
    check_plan(plan, DEFINITIONS[name], args, tolerance=1e-10)
    assert has_product(plan, f"kernel_{name}")


def tiles(name, width):
    return f"%{name}{name} = 0 to {N} step {width}"


def points(name, width):
    tile = f"(%{name}{name})"
    return f"%{name} = affine_map<(t) -> (t)>{tile} to min affine_map<(t) -> (t + {width}, {N})>{tile}"


def is_one_product(plan):
    """Whether the nest has no loop left, and one linalg op."""
    nest = plan.payload_ir.partition("meshdsl.nest")[2].partition("func.func")[0]
    return "scf.for" not in nest and nest.count("linalg.generic") == 1


@pytest.mark.slow
def test_tiles_are_joined():
    absolute = product([*(tiles(name, 8) for name in "ijk"), *(points(name, 8) for name in "ikj")])
    assert is_one_product(on_three_ranks(absolute))
    loops = [tiles("i", 7), tiles("k", 3), COLUMNS, "%i = 0 to 7", "%k = 0 to 3"]
    relative = product(loops, a="%ii + %i, %kk + %k", b="%kk + %k, %j", c="%ii + %i, %j")
    assert is_one_product(check(on_arrays("ABC", [N, N], relative), mesh_of(x=1)))


@pytest.mark.slow
@pytest.mark.parametrize("width", [6, 10])
def test_tiles_with_gaps_or_overlaps_stay_apart(width):
    assert not is_one_product(on_three_ranks(product([tiles("k", 8), ROWS, COLUMNS, points("k", width)])))


def with_total(loops, start, end="%r", b="%B"):
    """A product whose innermost loop carries its total."""
    return f"""{" ".join(f"affine.for {each} {{" for each in loops[:-1])}
      %c = affine.load %C[%i, %j] : {M}
      %one = arith.constant 1.0 : f64
      %r = affine.for {loops[-1]} iter_args(%total = {start}) -> f64 {{
        %a = affine.load %A[%i, %k] : {M}
        %b = affine.load {b}[%k, %j] : {M}
        %term = arith.mulf %a, %b : f64
        %sum = arith.addf %total, %term : f64
        affine.yield %sum : f64
      }}
      %difference = arith.subf %r, %c : f64
      affine.store {end}, %C[%i, %j] : {M}
    {"}" * len(loops[:-1])}"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "body",
    [
        with_total([tiles("k", 8), ROWS, COLUMNS, points("k", 8)], "%c"),
        with_total(SHAPES["lower triangle"], "%one"),
        with_total(SHAPES["lower triangle"], "%one", end="%difference"),
    ],
    ids=["tiled", "triangular", "combined afterwards"],
)
def test_a_product_into_a_scalar_is_a_matrix_product(body, tiny_blocks):
    assert has_product(on_three_ranks(body))


def test_a_total_stays_apart_from_an_output_that_its_loop_reads():
    on_three_ranks(with_total([ROWS, "%j = 0 to 3", "%k = 0 to 2"], "%c", b="%C"))


def test_an_elimination_does_not_copy_its_matrix_for_each_row():
    args = KERNELS["lu"](40, np.random.default_rng(0))
    plan = md.plan(md.Program.parse(source("lu")).specialize(*args), mesh_of(x=1))
    assert plan.cost.memory[0] < 1.2 * args[1].nbytes


def recurrence(at, before):
    """`%first` is loaded outside the inner loop, and `%state` is carried by it."""
    return f"""affine.for %i = 1 to {N - 1} {{
      %first = affine.load %B[0, %i] : {M}
      %last = affine.for %j = 1 to {N} iter_args(%state = %first) -> f64 {{
        %a = affine.load %A[{before}] : {M}
        %less = arith.subf %a, %state : f64
        %next = arith.maximumf %less, %first : f64
        affine.store %next, %A[{at}] : {M}
        affine.yield %next : f64
      }}
      affine.store %last, %C[1, %i] : {M}
    }}"""


@pytest.mark.parametrize("at, before", [("%j, %i", "%j - 1, %i"), ("%i, %j", "%i, %j - 1")])
def test_recurrences_run_side_by_side(at, before):
    assert has_lanes(check(on_arrays("ABC", [N, N], recurrence(at, before)), mesh_of(x=1)))


@pytest.mark.parametrize("before", ["%j - 1, %i + 1", f"{N} - %j, %i - 1"])
def test_a_loop_that_carries_a_dependence_gets_no_lanes(before):
    assert not has_lanes(check(on_arrays("ABC", [N, N], recurrence("%j, %i", before)), mesh_of(x=1)))


def test_a_temporary_keeps_the_value_of_the_last_iteration(tiny_blocks):
    body = f"""affine.for %i = 0 to {N} {{
      %first = affine.load %A[0, %i] : {M}
      affine.store %first, %s[] : memref<f64>
      affine.for %j = 0 to {N} {{
        %a = affine.load %A[%j, %i] : {M}
        %state = affine.load %s[] : memref<f64>
        %next = arith.subf %a, %state : f64
        affine.store %next, %s[] : memref<f64>
        affine.store %next, %A[%j, %i] : {M}
      }}
    }}"""
    assert has_lanes(check(function(f"%A: {M}, %s: memref<f64>", body), fast_links(3).mesh(x=3)))


@pytest.mark.parametrize("end, apart", [("i", True), ("i + 1", False)])
def test_a_total_is_reordered_only_if_nothing_else_reads_it(end, apart):
    body = f"""affine.for %i = 0 to {N} {{
      affine.for %k = 0 to {of_i(end)} {{
        %a = affine.load %A[%i, %k] : {M}
        %x = affine.load %B[0, %k] : {M}
        %term = arith.minimumf %a, %x : f64
        %total = affine.load %B[0, %i] : {M}
        %less = arith.subf %total, %term : f64
        affine.store %less, %B[0, %i] : {M}
      }}
    }}"""
    assert ("fastmath<reassoc" in lowered(on_three_ranks(body))) == apart


@pytest.mark.slow
@pytest.mark.parametrize("writer", [RandomNests, RandomProducts])
@pytest.mark.parametrize("seed", SEEDS[::2])
def test_random_programs_in_tiny_blocks(seed, writer, tiny_blocks, refusals):
    check_random_program(seed + 1000, writer, refusals)
