import numpy as np
import pytest

from meshdsl.cli import main
from tests.harness import ROOT, TIME_LIMIT
from tests.runtime.launching import launch

ADD, MLP = (str(ROOT / "schedules" / name) for name in ("add.mlir", "mlp.mlir"))
LIMITED = ["--timeout", str(TIME_LIMIT)]


def test_run_takes_a_schedule_from_flags(capsys):
    assert main(["run", ADD, "-n", "3", "--pin", "A=0", "--split", "i=x", "--check", *LIMITED]) == 0
    printed = capsys.readouterr().out
    assert "scatter" in printed
    assert "on 3 MPI ranks" in printed
    assert "matches one rank exactly" in printed


@pytest.mark.slow
def test_run_reads_inputs_and_saves_results(tmp_path):
    x, w1, w2 = (np.arange(m * n, dtype=np.float32).reshape(m, n) - 5 for m, n in [(5, 3), (3, 4), (4, 2)])
    np.savez(tmp_path / "in.npz", w2=w2, x=x, w1=w1)
    files = ["--input", str(tmp_path / "in.npz"), "-o", str(tmp_path / "out.npy")]
    assert main(["run", MLP, "--mesh", "a=2,b=2", "--shard", "x=a+b,None", *files, *LIMITED]) == 0
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), np.maximum(x @ w1, 0) @ w2)


def test_a_result_that_differs_from_the_reference_fails(tmp_path, capsys):
    script = (ROOT / "schedules/add.py").read_text().replace("a + b", "a - b")
    (tmp_path / "add.py").write_text(script)
    (tmp_path / "add.mlir").write_text((ROOT / "schedules/add.mlir").read_text())
    assert main(["run", str(tmp_path / "add.py"), *LIMITED]) == 1
    assert '"C" differs from NumPy in 100 elements' in capsys.readouterr().err


def test_explain_gives_each_exchange_with_its_runner_up(capsys):
    assert main(["explain", str(ROOT / "schedules/all_reduce.py")]) == 0
    printed = capsys.readouterr().out
    assert "f32[8@x, 1048576]" in printed
    (row,) = (line for line in printed.splitlines() if "splits a reduction" in line)
    assert all(word in row for word in ("all_reduce", "56 MiB", " ms"))
    assert "runner-up" in printed


def test_emit_writes_four_files(tmp_path):
    assert main(["emit", ADD, "--shard", "A=x", "-o", str(tmp_path / "new")]) == 0
    assert sorted(path.name for path in (tmp_path / "new").iterdir()) == [
        "lowering.mlir",
        "payload.mlir",
        "schedule.mlir",
        "spmd.mlir",
    ]
    assert "memref<50xf32>" in (tmp_path / "new/spmd.mlir").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["explain", "absent.mlir"], "absent.mlir: can't read"),
        (["explain", "absent.py"], "absent.py: there is no such script"),
        (["explain", ADD, "--shard", "A=y"], 'no axis "y"'),
        (["explain", ADD, "--shard", "a=x"], '--shard a=x: there is no tensor "a"'),
        (["explain", ADD, "--mesh", "x"], 'lacks its "="'),
        (["explain", ADD, "--topology", "absent.yaml"], "absent.yaml"),
        (["emit", ADD, "--name", "add"], "Add --object"),
        (["explain", MLP], "dynamic shape"),
        (["run", ADD, "--input", ADD], "can't read this input"),
        (["run", str(ROOT / "schedules/add.py"), "-n", "2"], "--ranks is for .mlir files"),
    ],
)
def test_bad_input_is_one_message(words, message, capsys):
    assert main(words) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [("x = 1", "leaves no plan"), ("\nplan = undefined", "bad.py:2: NameError"), ("(", "bad.py:1: ")],
)
def test_a_bad_script_is_one_message(text, message, tmp_path, capsys):
    (tmp_path / "bad.py").write_text(text)
    assert main(["explain", str(tmp_path / "bad.py")]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_under_a_launcher_one_rank_speaks(tmp_path):
    done = launch(
        3, "meshdsl", "run", str(ROOT / "schedules/add.py"), "--check", "--trace", str(tmp_path / "t.json")
    )
    assert done.returncode == 0, done.stderr
    assert '"rank 2"' in (tmp_path / "t.json").read_text()
    assert done.stdout.count("matches NumPy") == done.stdout.count("matches one rank") == 1


@pytest.mark.slow
def test_the_wrong_number_of_ranks_is_refused():
    done = launch(2, "meshdsl", "run", str(ROOT / "schedules/add.py"))
    assert done.returncode != 0
    assert "mpiexec -n 3" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("command", "output"), [("run", "schedule.mlir"), ("hostfile", "./schedule.mlir"), ("emit", ".")]
)
def test_an_output_never_replaces_the_program(command, output, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (program := tmp_path / "schedule.mlir").write_text(text := (ROOT / "schedules/add.mlir").read_text())
    assert main([command, program.name, "-o", output]) == 1
    assert "this is an input" in capsys.readouterr().err
    assert (program.read_text(), list(tmp_path.iterdir())) == (text, [program])
