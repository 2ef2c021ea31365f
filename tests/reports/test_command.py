"""`meshdsl explain`, and the reports of `meshdsl run`."""

import json
import os
import subprocess
import sys

import pytest

import meshdsl as md
from meshdsl.cli import main
from meshdsl.support.terminal import printable
from tests.harness import ROOT, TIME_LIMIT, mesh_of
from tests.plans.generated import layers
from tests.reports.plans import MAKERS, ODD, example

ADD = [str(ROOT / "schedules/add.mlir"), "--pin", "A=0", "--split", "i=x"]


def strict(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


@pytest.fixture
def saved(tmp_path):
    example("perceptron").save(path := tmp_path / "plan.json")
    return str(path)


@pytest.mark.slow
@pytest.mark.parametrize("name", MAKERS)
def test_the_document_is_plain_and_agrees_with_the_plan(name):
    plan = example(name)
    document = plan.to_dict()
    assert strict(json.dumps(document)) == document
    assert (document["format"], document["version"]) == ("meshdsl report", 1)
    assert document["cost"]["seconds"] == plan.cost.seconds
    sent = sum(each["count"] * (each["nbytes"] or 0) for each in document["communication"])
    assert sent == plan.cost.bytes_sent
    assert sum(each["seconds"] for each in document["kernels"]) <= plan.cost.compute_seconds * (1 + 1e-9)


def test_the_document_has_each_tensors_pieces():
    (x,) = (each for each in example("perceptron").to_dict()["tensors"] if each["name"] == "x")
    assert x["dimensions"] == [
        {"extent": 255, "axes": ["data"], "pieces": [128, 127]},
        {"extent": 512, "axes": [], "pieces": [512]},
    ]


def test_a_saved_plan_gives_every_form(saved, tmp_path, capsys):
    html, trace = tmp_path / "report.html", tmp_path / "trace.json"
    assert not main(["explain", saved, "--html", str(html), "--trace", str(trace), "--json"])
    assert strict(capsys.readouterr().out)["cost"] == example("perceptron").to_dict()["cost"]
    assert html.read_text().startswith("<!DOCTYPE html>") and strict(trace.read_text())["traceEvents"]
    assert not main(["explain", saved, "--why", "w1"])
    assert capsys.readouterr().out.startswith("w1: f32[512, 1023@model]")


def test_a_saved_plan_is_priced_on_another_topology(saved, capsys):
    other = ROOT / "topologies/tpu_torus.yaml"
    assert not main(["explain", saved, "--topology", str(other), "--json"])
    moved = example("perceptron").on(md.Topology.load(other))
    assert strict(capsys.readouterr().out)["cost"]["seconds"] == pytest.approx(moved.cost.seconds)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--json", "plan.json"], "this is an input"),
        (["--json", "a", "--html", "./a"], "is taken by --json"),
        (["--json", "--trace"], "standard output: this is taken"),
        (["--html", "absent/a.html"], "no such folder"),
        (["--json", "."], "can't write"),
        (["--mesh", "x=2"], "A saved plan sets that itself"),
        (["--why", "x", "--json"], "Leave out --json"),
    ],
)
def test_bad_flags_lose_nothing(flags, message, saved, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(["explain", saved, *flags]) == 1
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_failed_report_leaves_the_old_file(tmp_path, monkeypatch):
    def interrupted(timeline):
        yield "{"
        raise KeyboardInterrupt

    monkeypatch.setattr("meshdsl.cli.reports.trace_text", interrupted)
    (path := tmp_path / "trace.json").write_text("old")
    assert main(["explain", *ADD, "--trace", str(path)]) == 130
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_a_named_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:  # noqa: PTH123
        assert not main(["explain", *ADD, "--json", str(path)])
        assert strict(reader.read())["communication"] and path.is_fifo()


def test_what_a_script_prints_stays_out_of_json(tmp_path, capsys):
    (script := tmp_path / "s.py").write_text(
        "from tests.reports.plans import example\nprint('hello')\nplan = example('odd names')"
    )
    assert not main(["explain", str(script), "--json"])
    out, err = capsys.readouterr()
    assert strict(out)["program"] == ODD and out.isascii() and err == "hello\n"
    for flags in ([], ["--why", f"x{ODD}"], ["--why", f"z{ODD}"]):
        main(["explain", str(script), *flags])
        text = "".join(capsys.readouterr())
        assert printable(ODD) in text and text.replace("\n", "").isprintable()


@pytest.mark.slow
def test_a_long_program_in_a_narrow_terminal(tmp_path, monkeypatch, capsys):
    md.plan(md.Program.parse(layers(8, [8] * 41)), mesh_of(x=2)).save(path := tmp_path / "long")
    monkeypatch.setenv("COLUMNS", "40")
    assert not main(["explain", str(path)])
    short = capsys.readouterr().out.splitlines()
    assert not main(["explain", str(path), "--all"])
    assert len(short) < len(capsys.readouterr().out.splitlines()) / 2
    assert max(map(len, short)) <= 40 and short[-1] == "--all lists every row."


def test_a_closed_pipe_ends_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "meshdsl", "explain", *ADD]
    ended = subprocess.run(command, cwd=ROOT, stdout=writing, stderr=subprocess.PIPE, timeout=TIME_LIMIT)
    os.close(writing)
    assert (ended.returncode, ended.stderr) == (141, b"")


def test_run_writes_what_it_measured(tmp_path, capsys):
    html, trace = tmp_path / "report.html", tmp_path / "trace.json"
    assert not main(["run", *ADD, "--timeout", str(TIME_LIMIT), "--html", str(html), "--trace", str(trace)])
    assert "measured (predicted)" in capsys.readouterr().out and "<h2>Measured</h2>" in html.read_text()
    document = strict(trace.read_text())
    assert document["otherData"]["timeline"] == "measured"
    assert {"compute", "communication", "waiting"} <= {each.get("cat") for each in document["traceEvents"]}
