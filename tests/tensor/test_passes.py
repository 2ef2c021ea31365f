"""Each pass of the tensor IR, on the function that has its name."""

import pytest

import meshdsl as md
from meshdsl.scalar.expressions import compare, constant
from meshdsl.support.passes import recorded_dumps
from meshdsl.tensor.builder import assign, branch, for_loop, generate, reduce, scatter
from meshdsl.tensor.elements import read, variables
from meshdsl.tensor.ir import AssertOp, ReshapeOp
from meshdsl.tensor.ops.scalars import arithmetic, checked, compare_floats, literal
from meshdsl.tensor.ops.sort import ascending, sort
from meshdsl.tensor.passes import PASSES, optimize
from meshdsl.tensor.printer import show_tensor_function
from meshdsl.tensor.sizes import size_of
from tests.tensor.functions import F32, built, elementwise, named

D0, D1 = variables(2)


def eliminate_dead_code(x):
    named("unused", elementwise("multiply", x, x))
    tested = named("tested", elementwise("subtract", x, x))
    AssertOp(compare_floats("oeq", read(tested, [0]), 0), "x[0] isn't finite")
    return [elementwise("add", x, x)]


def forward_invariants(x):
    return for_loop(constant(3), [x, x], lambda _, state: [elementwise("add", *state), state[1]], "i")


def narrow_sorts(x):
    keys = generate((64,), F32, read(x, [D0 % 8]))
    (ordered,) = sort([keys], 0, ascending(F32))
    return [generate((3,), F32, read(named("ordered", ordered), [D0 + 61]))]


def fuse(x):
    shared = named("shared", elementwise("add", x, x))
    square = named("square", elementwise("multiply", shared, shared))
    term = read(elementwise("subtract", square, x), [D0])
    zero = generate((), F32, literal(0, F32))
    return [shared, *reduce(x.shape, [], [zero], lambda total: [arithmetic("add", F32, total, term)])]


def assign_in_place(x):
    halves = named("halves", assign(x, (4,), [D0], read(x, [D0 + 4])))
    return [named("shifted", assign(halves, (7,), [D0 + 1], read(halves, [D0])))]


def split_reshapes(x):
    wide = named("wide", ReshapeOp((2, 4), F32, elementwise("add", x, x)))
    doubled = elementwise("add", wide, wide)
    return [named("tall", ReshapeOp((4, 2), F32, each)) for each in (wide, doubled)]


def fold_unit_loops(x):
    return [assign(x, (1, 3), [D0 * 3 + D1], literal(1, F32))]


def form_nests(x):
    def step(k, state):
        before = size_of(k, 8, lambda: None)
        term, zero = read(state[0], [D0]), generate((), F32, literal(0, F32))
        (total,) = reduce([before], [], [zero], lambda so_far: [arithmetic("add", F32, so_far, term)])
        return [assign(state[0], (), [k], read(named("total", total), ()))]

    return for_loop(constant(8), [x], step, "k")


def hoist_invariants(x):
    first = named("first", generate((), F32, read(x, [0])))
    factor = checked(read(first, ()), compare_floats("ogt", read(first, ()), 0), "x[0] must be positive")
    scaled = generate(x.shape, F32, arithmetic("multiply", F32, read(x, [D0]), factor))
    stored = named("stored", assign(x, (), [constant(1)], read(scaled, [2])))
    return [scaled, elementwise("add", stored, first), generate(x.shape, F32, read(stored, [1]))]


def assign_names(x):
    versions = [named("y", elementwise("add", x, x)) for _ in range(2)]
    versions[1].is_update = True
    return [*versions, named("x", elementwise("add", x, x)), elementwise("add", x, x)]


@pytest.mark.parametrize("name", PASSES)
def test_a_pass_does_what_its_golden_file_shows(name, golden):
    function = built(globals()[name.replace("-", "_")], x=(8,))
    texts = [show_tensor_function(function)]
    with recorded_dumps() as dumps:
        optimize(function)
    texts += [each.text for each in dumps]
    before, after = texts[(at := list(PASSES).index(name)) : at + 2]
    assert before != after
    golden(f"{name}.txt", f"// Before\n{before}\n\n// After\n{after}")


def in_a_branch(x):
    is_positive = compare_floats("ogt", read(x, [0]), 0)
    return branch(is_positive, lambda: [assign(x, (4,), [D0], literal(0, F32))], lambda: [x])[0]


@pytest.mark.parametrize("update", [lambda x: assign(x, (4,), [D0], literal(0, F32)), in_a_branch])
def test_a_producer_is_not_fused_past_an_update_of_what_it_reads(update):
    def function(x):
        old = named("old", elementwise("add", x, x))
        return [elementwise("add", update(x), old)]

    text = show_tensor_function(optimize(built(function, x=(8,))))
    assert "%old: 8xf32 = generate" in text


def test_a_producer_is_not_fused_into_a_scatter_onto_what_it_reads():
    def function(x):
        old = read(named("old", elementwise("add", x, x)), [D0])
        return scatter([x], [8], [constant(7) - D0], lambda _: [old], compare("sgt", D0, 0), fusible=True)

    assert "%old: 8xf32 = generate" in show_tensor_function(optimize(built(function, x=(8,))))


def test_a_trace_is_printed_on_request(monkeypatch, capsys):
    monkeypatch.setenv("MESHDSL_PRINT_IR", "fuse")
    md.trace(lambda a: a @ a, md.spec((4, 4), F32))
    printed = capsys.readouterr().err
    assert "tensor IR after fuse" in printed and "= contract " in printed
