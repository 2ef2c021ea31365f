"""Explanations in a terminal."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import meshdsl as md
from meshdsl.report.tables import TextTable
from meshdsl.support.terminal import length, printable
from tests.harness import mesh_of
from tests.plans.generated import layers
from tests.reports.plans import MAKERS, example

CELLS = st.text("ab1 表é\x1b\n", max_size=130)


def words(text):
    return set(re.findall(r"\w+", text))


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.parametrize("width", [24, 50, 80])
def test_a_narrow_explanation_fits(name, width):
    assert max(map(length, example(name).explain(width=width).splitlines())) <= width


@pytest.mark.parametrize("name", MAKERS)
def test_a_narrow_explanation_says_as_much(name):
    assert words(example(name).explain(width=100)) == words(example(name).explain())


@settings(deadline=None, database=None, derandomize=True, max_examples=60)
@given(st.lists(st.tuples(CELLS, CELLS, CELLS), min_size=1, max_size=3), st.integers(24, 200))
def test_any_table_fits_and_loses_nothing(rows, width):
    text = TextTable(("name", "left", "right"), rows).text(width)
    assert all(line.isprintable() and length(line) <= width for line in text.split("\n"))
    assert all("".join(printable(cell).split()) in "".join(text.split()) for row in rows for cell in row)


def test_columns_line_up_under_wide_characters():
    lines = TextTable(("name", "size"), [("表表表", "1"), ("e\u0301", "2")]).text().splitlines()
    assert lines == ["  name    size", "  表表表  1", "  e\u0301       2"]


def test_one_long_name_widens_no_other_row():
    lines = TextTable(("name", "size"), [("x" * 200, "1"), ("y", "2")]).text().splitlines()
    assert lines[1:] == ["  " + "x" * 200, "        1", "  y     2"]


def test_a_long_table_keeps_its_costliest_rows_in_order():
    table = TextTable(("name",), [("a",), ("b",), ("c",), ("d",)], [3, 1, 5, 1])
    assert table.shortened(2).text().splitlines()[1:] == [
        "  a",
        "  c",
        "  … and 2 more, with 20% of the time",
    ]


def test_a_long_program_shows_its_costliest_kernel():
    plan = md.plan(md.Program.parse(layers(8, [8] * 20 + [512, 512] + [8] * 20)), mesh_of(x=2))
    kernels = plan.to_dict()["kernels"]
    text = plan.explain(rows=1)
    assert "Kernels\n  name  line  loops" in text
    assert f"\n  {max(kernels, key=lambda each: each['seconds'])['name']} " in text.partition("Kernels")[2]
    assert f"and {len(kernels) - 1} more" in text and len(text.splitlines()) < 25


@pytest.mark.parametrize("keywords", [{"width": 3}, {"width": 80.5}, {"rows": 0}, {"rows": "all"}])
def test_bad_limits_are_refused(keywords):
    with pytest.raises(md.Error, match="Give a whole number"):
        example("perceptron").explain(**keywords)


def test_a_printed_schedule_escapes_names_and_still_runs():
    plan = example("odd names")
    assert str(plan.directives).replace("\n", "").isprintable() and repr(plan).isprintable()
    exec(str(plan.directives), variables := {"md": md, "program": plan.program, "mesh": plan.mesh})
    assert variables["plan"].cost == plan.cost
