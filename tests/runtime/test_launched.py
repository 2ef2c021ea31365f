"""Runs under an MPI launcher."""

import re
import signal

import numpy as np
import pytest

from tests.runtime import printing
from tests.runtime.launching import IS_OPEN_MPI, launch


@pytest.mark.slow
def test_runs_and_executables():
    done = launch(3, "tests.runtime.launched", "success")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("passed") == 3


@pytest.mark.slow
def test_output_is_written_once_and_a_failed_write_ends_the_job(tmp_path, monkeypatch, capsys):
    ours, theirs = tmp_path / "ours" / "snapshots", tmp_path / "theirs" / "snapshots"
    ours.mkdir(parents=True)
    theirs.mkdir(parents=True)
    done = launch(3, "tests.runtime.printing", ours.parent)
    monkeypatch.chdir(theirs.parent)
    printing.advance(printing.U.copy())
    lines = capsys.readouterr().out.splitlines()

    assert done.stdout.splitlines()[:3] == [*lines, lines[0]], done.stderr
    assert sorted(each.name for each in ours.iterdir()) == ["u0.npy", "u0.npz", "u1.npy", "u1.npz"]
    for name in ("u0", "u1"):
        assert (ours / f"{name}.npy").read_bytes() == (theirs / f"{name}.npy").read_bytes()
        with np.load(ours / f"{name}.npz") as archive:
            assert (archive["u"] == np.load(theirs / f"{name}.npy")).all()
    assert done.returncode != 0
    assert re.search(r"printing.py:\d+: .*snapshots/u0.npy: can't write this file", done.stderr), done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "messages"),
    [
        ("exception", ["only here", "rank 1 failed: uncaught ValueError"]),
        ("assertion", ["rank 2 failed: the step is negative"]),
        ("overrun", ["did not finish within 0.3 s"]),
    ],
)
def test_one_rank_ends_the_job(scenario, messages):
    done = launch(3, "tests.runtime.launched", scenario)
    assert done.returncode != 0
    assert all(message in done.stderr for message in messages), done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ("exits_with_3", "rank 1 (has ended|failed: it exited with status 3)"),
        ("exits_with_0", "rank 1 has ended"),
        ("hides_its_error", "rank 1 has ended"),
        ("misplaces", '"u" .*rank 1 failed: uncaught Error'),
        ("runs_out_of_memory", "rank 1 failed: uncaught .*MemoryError"),
        ("exits_before_the_first_run", "no input.*rank 1 failed: it exited with status 1"),
        ("raises_before_the_first_run", "rank 1 failed: uncaught Error"),
        ("fails_in_the_command", "missing.mlir.*rank 1 failed: it exited with status 1"),
    ],
)
def test_a_fault_of_rank_1_is_named(scenario, message):
    done = launch(3, "tests.runtime.faulty", scenario)
    assert done.returncode != 0
    assert re.search(message, " ".join(done.stderr.split())), done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        # Open MPI's launcher notices this itself if the others have begun to join by then.
        ("before_the_import", 'has ended before joining the others|without calling "init"'),
        ("after_joining", "rank 1 has ended"),
        ("by_finalizing", "rank 1 has ended"),
        ("after_a_split", "rank 1 has ended"),
        ("without_threads", "rank 1 has ended"),
    ],
)
def test_a_rank_that_ends_early_ends_the_job(scenario, message):
    done = launch(2, "tests.runtime.early", scenario)
    assert done.returncode != 0
    assert re.search(message, " ".join(done.stderr.split())), done.stderr


@pytest.mark.slow
@pytest.mark.skipif(not IS_OPEN_MPI, reason="only Open MPI's launcher has this fault")
def test_the_launcher_survives_a_failure_beside_a_rank_that_finalizes():
    done = launch(2, "tests.runtime.early", "while_the_launcher_lags")
    assert done.returncode in (1, 128 + signal.SIGKILL), done.stderr


def test_a_job_that_runs_on_only_some_of_its_ranks_ends_well():
    done = launch(3, "tests.runtime.early", "while_the_others_run_alone")
    assert (done.returncode, done.stdout.count("passed"), done.stderr) == (0, 2, "")


def test_the_launcher_names_the_signal_that_killed_a_rank():
    done = launch(3, "tests.runtime.faulty", "is_killed")
    assert done.returncode != 0
    if IS_OPEN_MPI:
        assert re.search("rank 1 .* signal 9", " ".join(done.stderr.split())), done.stderr
    else:  # MPICH's launcher knows the process, and not its rank.
        assert "(signal 9)" in done.stdout


@pytest.mark.slow
def test_a_rank_that_crashes_names_its_signal_and_its_line():
    done = launch(3, "tests.runtime.faulty", "divides_by_zero")
    said = " ".join(done.stderr.split())
    assert done.returncode != 0
    assert re.search(r"Floating.point exception.*faulty.py.*divides_by_zero", said), done.stderr
    if IS_OPEN_MPI:
        assert re.search("rank 1 .* signal 8", said), done.stderr


def test_ranks_that_exit_alike_are_not_aborted():
    done = launch(3, "tests.runtime.faulty", "all_exit_with_2")
    assert done.returncode == 2
    assert "meshdsl:" not in done.stderr


@pytest.mark.slow
def test_a_rank_may_leave_after_the_last_step():
    done = launch(3, "tests.runtime.faulty", "leaves_when_all_is_done")
    assert (done.returncode, done.stdout.count("passed"), done.stderr) == (0, 2, "")
