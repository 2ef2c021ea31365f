"""The pass manager, on an IR that is a number."""

import re
import subprocess
import sys

import pytest

from meshdsl.support.passes import PRINT_IR, VERIFY_IR, InvalidIR, Stage, recorded_dumps
from tests.harness import ROOT, TIME_LIMIT


def verify(number):
    if number < 0:
        raise InvalidIR("it is negative")


NUMBER = Stage("number", "value {}".format, verify)
PASSES = {"double": lambda n: 2 * n, "subtract-five": lambda n: n - 5}


def printed(text):
    return re.findall(r"(?m)^// ----- (\w+) IR after (\S+) \([\d.]+ ms\) -----\n(.*)", text)


@pytest.mark.parametrize(
    ("names", "shown"),
    [("", []), ("all", [0, 1]), ("number", [0, 1]), ("double", [0]), ("graph, subtract-five", [1])],
)
def test_the_variable_selects_stages_and_passes(names, shown, monkeypatch, capsys):
    monkeypatch.setenv(PRINT_IR, names)
    assert NUMBER.run_all(PASSES, 4) == 3
    every = [("number", "double", "value 8"), ("number", "subtract-five", "value 3")]
    assert printed(capsys.readouterr().err) == [every[at] for at in shown]


def test_a_pass_that_changes_nothing_says_so(monkeypatch, capsys):
    monkeypatch.setenv(PRINT_IR, "all")
    NUMBER.run_all({"double": PASSES["double"], "absolute": abs}, 7)
    assert [text for _, _, text in printed(capsys.readouterr().err)] == ["value 14", "// unchanged"]


def test_dumps_are_recorded_only_inside_the_context():
    with recorded_dumps() as dumps:
        NUMBER.run_all(PASSES, 4)
    NUMBER.run_all(PASSES, 5)
    assert [(each.after, each.text) for each in dumps] == [
        ("double", "value 8"),
        ("subtract-five", "value 3"),
    ]


def test_a_finding_names_its_pass_and_is_looked_for_only_on_request(monkeypatch):
    with pytest.raises(InvalidIR, match="number IR is invalid after subtract-five: it is negative"):
        NUMBER.run_all(PASSES, 1)
    monkeypatch.delenv(VERIFY_IR)
    assert NUMBER.run_all(PASSES, 1) == -3


@pytest.mark.slow
def test_the_flag_prints_the_named_stages_and_warns_of_a_name_that_is_none():
    command = [sys.executable, "-m", "meshdsl", "run", "schedules/add.mlir", "-n", "1"]
    command += ["--print-ir", "graph,lowering,spdm"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=TIME_LIMIT)
    assert done.returncode == 0, done.stderr
    assert {stage for stage, _, _ in printed(done.stderr)} == {"graph", "lowering"}
    assert re.findall(r'"(\w+)", but no such .* Did you mean "(\w+)"', done.stderr) == [("spdm", "spmd")]
    assert "IR after" not in done.stdout
