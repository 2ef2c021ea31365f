"""Each pass of the graph stage, and each rule of kernel formation, on the program that has its name."""

from pathlib import Path

import pytest

import meshdsl as md
from meshdsl.frontends.mlir.source import Source
from meshdsl.graph.kernel_formation import RULES
from meshdsl.graph.pipeline import FUNCTION_PASSES, GRAPH_PASSES
from meshdsl.support.passes import recorded_dumps

PASSES = ["import-mlir", "form-opaque-kernel", *FUNCTION_PASSES, *RULES, "to-ssa", *GRAPH_PASSES]


def program(name):
    return md.Program(
        Source((Path(__file__).with_name("golden") / f"{name}.mlir").read_text(), f"{name}.mlir")
    )


@pytest.mark.parametrize("name", PASSES)
def test_a_pass_does_what_its_golden_file_shows(name, golden):
    with recorded_dumps() as dumps:
        program(name)
    at = [each.after for each in dumps].index(name)
    before = [each for each in dumps[:at] if each.after not in RULES][-1:]
    assert dumps[at].text not in [each.text for each in before]
    golden(
        f"{name}.txt",
        "\n\n".join([*(f"// Before\n{each.text}" for each in before), f"// After\n{dumps[at].text}"]),
    )


def test_a_rule_is_printed_by_name_and_only_where_it_applies(monkeypatch, capsys):
    monkeypatch.setenv("MESHDSL_PRINT_IR", "fission")
    program("strip-mine")
    assert not capsys.readouterr().err
    program("fission")
    assert capsys.readouterr().err.count("graph IR after fission") == 1
