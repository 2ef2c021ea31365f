"""Change one number or name in a script, or in a payload's tables. Nothing may ignore it."""

import os
import random
import re

import pytest

import meshdsl as md
from tests.harness import arguments, check_plan
from tests.script.plans import PLANS, main_sequence, read_back, replay
from tests.sequential import run_sequential

MUTANTS = int(os.environ.get("MESHDSL_MUTANTS", "6"))
"""For each plan and test."""

_TOKEN = re.compile(
    r'//.*|"[^"\n]* [^"\n]*"(?= at )|(?P<name>"[^"\n]+"|[%@][\w.]+|meshdsl\.\w+)|(?P<number>(?<![\w.])\d+)'
)
_TABLE = re.compile(r'dense<[\d\[\], -]+>(?= : tensor<[\dx]+xindex)|"planned" = [^}]*>(?=,)')
_LOOP_HANDLE = re.compile(r"(%[\w.]+) = transform.structured.match attributes \{meshdsl.loop ")
_LAST_CHECK = re.compile(r"meshdsl\.\w+\} in %spmd")
"""It looks for what a sound run doesn't leave, so it finds nothing under any other name either."""


def mutant(text, spans, generator, fresh=False):
    """A number moves by one. A name becomes another of its kind from the same text, or a new one.

    Nothing becomes `%module` or a loop, since a match in a wider scope means the same.
    """
    tokens = [
        x
        for span in spans
        for x in _TOKEN.finditer(text, *span)
        if x.lastgroup and not _LAST_CHECK.match(text, x.start())
    ]
    token = generator.choice(tokens)
    if token["number"]:
        new = str(abs(int(token[0]) + generator.choice([-1, 1])))
    else:
        wider = {"%module", *_LOOP_HANDLE.findall(text)}
        others = sorted({x[0] for x in tokens if x["name"] and x[0][0] == token[0][0]} - {token[0], *wider})
        is_new = fresh or not others or generator.random() < 0.3
        new = re.sub(r"\w", r"\g<0>z", token[0], count=1) if is_new else generator.choice(others)
    line = text.count("\n", 0, token.start())
    changed = text[: token.start()] + new + text[token.end() :]
    return changed, f"{token[0]} became {new} in: {changed.splitlines()[line].strip()[:200]}"


def main_span(script):
    return script.index(main := main_sequence(script)), script.index(main) + len(main)


@pytest.mark.slow
@pytest.mark.parametrize("name", PLANS)
def test_mlir_opt_stops_at_a_change_to_the_script_or_the_tables(name, tmp_path):
    plan, generator = PLANS[name](), random.Random(name)
    payload, script = plan.payload_ir, plan.transform_ir
    assert replay(tmp_path, payload, script).stdout == plan.spmd_ir
    start, end = main_span(script)
    tables = [each.span() for each in _TABLE.finditer(payload)]
    for _ in range(MUTANTS):
        for span in (start, end), (end, len(script)):
            changed, change = mutant(script, [span], generator, fresh=span[0] == end)
            assert replay(tmp_path, payload, changed).returncode != 0, change
        changed, change = mutant(payload, tables, generator)
        assert replay(tmp_path, changed, script).returncode != 0, change


@pytest.mark.slow
@pytest.mark.parametrize("name", PLANS)
def test_meshdsl_gives_the_edited_plan_or_refuses(name):
    plan, generator = PLANS[name](), random.Random(name)
    script, accepted = plan.transform_ir, []
    for count in range(4 * MUTANTS):
        changed, change = mutant(script, [main_span(script) if count % 4 else (0, len(script))], generator)
        try:
            accepted.append(read_back(plan, changed))
        except md.Error as error:
            assert (error.location.file, bool(error.location.line)) == ("<schedule>", True), change
        else:
            assert accepted[-1] != plan or _only_leaves_a_choice_open(script, changed), change
    args = [abs(each) + 1 for each in arguments(plan.program)]  # A tolerance must be positive.
    for other in [each for each in accepted if each != plan][: MUTANTS // 6]:
        check_plan(other, lambda *given: run_sequential(plan.program.source.text, *given), args)


def _only_leaves_a_choice_open(script, changed):
    """A statement that moves to another subject leaves its own to the planner, which may choose the same."""
    subjects = re.compile(r"\{meshdsl\.\w+ = .*\}")
    return subjects.findall(script) != subjects.findall(changed)


def test_the_split_decides_which_windows_a_rank_takes(tmp_path):
    """With the payload's record changed too, no check stands between the cut and the windows."""
    plan = PLANS["perceptron"]()
    payload, script = (
        each.replace("[0, 4, 7]", "[0, 3, 7]") for each in (plan.payload_ir, plan.transform_ir)
    )
    assert (
        replay(tmp_path, payload, script).stdout
        == plan.spmd_ir.replace("[0, 4, 7]", "[0, 3, 7]")
        != plan.spmd_ir
    )
    unsplit = re.sub(r"transform.include @(keep_range_of_d1|check_all_met).*", "", plan.transform_ir)
    assert "Failed to materialize conversion" in replay(tmp_path, plan.payload_ir, unsplit).stderr


def test_mlir_opt_says_what_the_helpers_were_written_for(tmp_path):
    plan = PLANS["perceptron"]()
    errors = replay(tmp_path, plan.payload_ir, plan.transform_ir.replace("recursive_doubling", "ring")).stderr
    assert 'the helpers were written for "recursive_doubling"' in errors
    assert "meshdsl emit --schedule" in errors


def test_mlir_opt_stops_at_a_statement_more_or_less(tmp_path):
    plan = PLANS["perceptron"]()
    match, statement = (each + "\n" for each in plan.transform_ir.splitlines() if re.search(r"%w2\b", each))
    added = (match + statement).replace("w2", "h").replace("%h", "%extra")
    for new, error in (statement + added, "no such name"), ("", "statement is missing"):
        assert error in replay(tmp_path, plan.payload_ir, plan.transform_ir.replace(statement, new)).stderr
