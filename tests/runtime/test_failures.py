"""Local ranks that fail, hang or lose their parent."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import meshdsl as md
from meshdsl.errors import Error
from meshdsl.lowering.compiler import compile_spmd
from meshdsl.runtime.local.pool import stop_local_ranks
from meshdsl.runtime.run import run
from meshdsl.support.isolated_call import IsolatedModule
from tests.runtime.jobs import TIME_LIMIT, increment, local_job

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds the ranks through /proc")


def descendants(pid):
    found = []
    with suppress(OSError):  # It has just ended.
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in map(int, listing.read_text().split()):
                found += [child, *descendants(child)]
    return found


def running(pids, word=""):
    """Those of the processes whose command line has the word. A zombie has no command line."""
    alive = []
    for pid in pids:
        try:
            command = Path(f"/proc/{pid}/cmdline").read_text()
        except OSError:
            continue
        if command and word in command:
            alive.append(pid)
    return alive


def wait_until(condition, pause=0.05):
    deadline = time.monotonic() + TIME_LIMIT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(pause)


def rank_process(rank):
    names = [f"OMPI_COMM_WORLD_RANK={rank}", f"PMI_RANK={rank}"]
    for pid in running(descendants(os.getpid()), "runtime.local.worker"):
        if set(names) & set(Path(f"/proc/{pid}/environ").read_text().split("\0")):
            return pid
    raise LookupError(rank)


def add_one():
    u = np.zeros((8, 2), np.int32)
    run(increment(), [u, 1], timeout=TIME_LIMIT)
    assert (u == 1).all()


def shared_memory(pids):
    words = (word for pid in pids for word in Path(f"/proc/{pid}/maps").read_text().split())
    return {Path(word) for word in words if word.startswith("/dev/shm/")}


def test_ranks_stay_warm():
    add_one()
    before = rank_process(2)
    add_one()
    assert rank_process(2) == before


def kill_rank_1():
    threading.Timer(0.5, os.kill, [rank_process(1), signal.SIGKILL]).start()


def interrupt():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background ignores it.
    threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "timeout", "disturb", "error", "message"),
    [
        (-1, TIME_LIMIT, None, Error, "Rank 2 failed: the step is negative"),
        (0, 0.5, None, Error, r"did not finish within 0\.5 s\. Ranks still at work"),
        (0, TIME_LIMIT, kill_rank_1, Error, "Rank 1 died: it was killed"),
        (0, TIME_LIMIT, interrupt, KeyboardInterrupt, None),
    ],
)
def test_a_failed_run_leaves_nothing_behind(
    step, timeout, disturb, error, message, tmp_path_factory, monkeypatch
):
    stop_local_ranks()
    folder = tmp_path_factory.mktemp("t")
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    add_one()
    processes = running(descendants(os.getpid()), "runtime.local.worker")
    segments = shared_memory(processes)
    u = np.zeros((8, 2), np.int32)
    if disturb:
        disturb()
    with pytest.raises(error, match=message):
        run(increment(), [u, step], timeout=timeout)
    assert not u.any()
    wait_until(lambda: not running(processes))
    assert [*folder.iterdir(), *filter(Path.exists, segments)] == []


@pytest.mark.slow
def test_a_rank_killed_between_runs_is_replaced():
    stop_local_ranks()
    add_one()
    victim = rank_process(0)
    os.kill(victim, signal.SIGKILL)
    wait_until(lambda: not Path(f"/proc/{victim}").exists())  # Its last thread has closed the channel.
    add_one()


def test_a_crash_of_the_compiler_is_an_error():
    programs = [f"func.func @main() {{ return }} // {number}" for number in range(2)]
    compile_spmd(programs[0], "main")
    [compiler] = running(descendants(os.getpid()), "lowering.stages")
    os.kill(compiler, signal.SIGSTOP)  # So that it dies with the next request unanswered.
    threading.Timer(0.5, os.kill, [compiler, signal.SIGKILL]).start()
    with pytest.raises(Error, match="The compiler crashed"):
        compile_spmd(programs[1], "main")
    assert compile_spmd(programs[1], "main").object_file


def test_a_child_is_replaced_before_its_leaks_add_up(monkeypatch):
    monkeypatch.setattr("meshdsl.support.isolated_call._MOST_CALLS", 2)
    child = IsolatedModule("os", "The child")
    first, second, third = (child.call("getpid") for _ in range(3))
    assert first == second != third
    assert not running([first])


def test_a_script_that_crashes_the_parser_is_an_error():
    script = "// transform.named_sequence\nmodule attributes {a = " + "[" * 200_000
    with pytest.raises(Error, match=r"The compiler crashed|limit"):
        md.Topology.uniform(1).mesh(x=1).lower_with(script)


def test_a_failed_allocation_names_its_size_and_the_next_run_works():
    code = """
      %size = tensor.extract %n[%c0] : tensor<1xindex>
      %empty = tensor.empty(%size) : tensor<?xindex>
      %full = linalg.fill ins(%size : index) outs(%empty : tensor<?xindex>) -> tensor<?xindex>
      %y_end = tensor.extract_slice %full[3] [2] [1] : tensor<?xindex> to tensor<2xindex>
    """
    job = local_job(code, inputs={"n": "index"}, results={"y": "2xindex"})
    with pytest.raises(Error, match=f"Rank 0 failed: out of memory: could not allocate {2**61:,} bytes"):
        run(job, [2**58], timeout=TIME_LIMIT)
    assert run(job, [9], timeout=TIME_LIMIT).tolist() == [9, 9]


@pytest.mark.slow
def test_busy_ranks_end_with_a_killed_parent():
    script = """if True:
        import sys, numpy
        from meshdsl.runtime.run import run
        from tests.runtime.jobs import increment
        run(increment(), [numpy.zeros((8, 2), "i4"), 1], timeout=60)
        print("mpi4py.MPI" in sys.modules, flush=True)
        run(increment(), [numpy.zeros((8, 2), "i4"), 0], timeout=60)
    """
    root = Path(__file__).parents[2]
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=root, stdout=subprocess.PIPE, text=True
    ) as parent:
        imported_mpi = parent.stdout.readline()
        processes = descendants(parent.pid)
        time.sleep(0.3)
        parent.kill()
    assert imported_mpi == "False\n"
    assert len(processes) > 3
    wait_until(lambda: not running(processes))
