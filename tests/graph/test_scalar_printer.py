"""Scalar expressions as text."""

import pytest

from meshdsl.scalar.expressions import Symbol, Variable, apply, binary, compare, select
from meshdsl.scalar.printer import Names, print_scalars, show_scalar

i, j, x = Variable("index", "i"), Variable("index", "j"), Symbol("f32", "x")


@pytest.mark.parametrize(
    ("scalar", "text"),
    [
        (i * 4 + j - 1, "i * 4 + j - 1"),
        ((i + 1) * j, "(i + 1) * j"),
        (i - (j - 1), "i - (j - 1)"),
        (select(compare("slt", i, j), i, j), "i < j ? i : j"),
        (binary("arith.andi", compare("ult", i, 8), compare("ne", j, 0)), "(i ult 8) & (j != 0)"),
        (apply("arith.extf", [apply("math.exp", [x], "f32")], "f64"), "extf<f64>(exp(%x))"),
    ],
)
def test_an_expression_has_just_the_brackets_that_it_needs(scalar, text):
    assert show_scalar(scalar) == text


def test_shared_subexpressions_are_printed_once_however_deep_they_lie():
    value = x
    for _ in range(3000):
        value = binary("arith.mulf", value, value)
    lines, texts = print_scalars([value], Names())
    assert (lines[:2], len(lines), texts) == (["%0 = %x * %x", "%1 = %0 * %0"], 2999, ["%2998 * %2998"])


def test_no_two_values_share_a_name_and_odd_names_are_quoted():
    names = Names()
    given = [names(at, hint) for at, hint in enumerate(["a", "a_1", "a", "0", "", "a\nb"])]
    assert given == ["%a", "%a_1", "%a_2", "%0", "%1", '%"a\\nb"']
