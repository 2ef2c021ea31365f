"""The SPMD program before and after each pass."""

import re
from functools import partial
from itertools import groupby

import pytest

from meshdsl.planner.pipeline import PASSES
from meshdsl.support.passes import recorded_dumps
from tests.spmd import programs

CASES = {
    "partition": ("partition", programs.perceptron),
    "partition-while": ("partition", programs.until_settled),
    "select-collectives": ("select-collectives", programs.perceptron),
    "temporal-blocking": ("temporal-blocking", partial(programs.stencil, depth=2)),
    "summa": ("summa", programs.product_in_little_memory),
    "combine-collectives": ("combine-collectives", partial(programs.two_products, overlap=False)),
    "overlap-interior": ("overlap", partial(programs.stencil, overlap=True)),
    "overlap-independent": ("overlap", partial(programs.two_products, overlap=True)),
}


@pytest.mark.parametrize("case", CASES)
def test_a_pass(case, golden):
    name, make = CASES[case]
    with recorded_dumps() as dumps:
        make()
    texts = {dump.after: dump.text for dump in dumps if dump.stage == "spmd"}
    changed = [next(same) for _, same in groupby(texts, key=texts.get)]
    shown = changed[: changed.index(name) + 1][-2:]
    text = "\n".join(f"// after {each}\n{texts[each]}" for each in shown)
    golden(f"{case}.txt", re.sub(r"at \S+programs\.py:\d+", "at programs.py", text))


def test_only_the_chosen_plan_is_printed(monkeypatch, capsys):
    monkeypatch.setenv("MESHDSL_PRINT_IR", "spmd")
    plan = programs.product_in_little_memory()
    plan.explain("a")
    headings = re.findall(r"spmd IR after (\S+)", capsys.readouterr().err)
    assert headings == ["partition", "select-collectives", *PASSES]


def test_a_pass_that_changes_nothing_is_printed_when_asked_for_alone(monkeypatch, capsys):
    monkeypatch.setenv("MESHDSL_PRINT_IR", "summa")
    programs.perceptron()
    assert "spmd @" in capsys.readouterr().err
