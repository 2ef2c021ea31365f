"""A user's process that is interrupted, killed or short of room, at each stage of its work."""

import os
import resource
import signal
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import meshdsl as md
from meshdsl.runtime.local import memory_files
from meshdsl.runtime.local.launcher import launch_command
from meshdsl.runtime.local.pool import stop_local_ranks
from tests.harness import ROOT, TIME_LIMIT, mesh_of
from tests.runtime.faulty import X, limit_memory, quotients
from tests.runtime.launching import IS_OPEN_MPI
from tests.runtime.test_failures import descendants, rank_process, running, shared_memory, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds the processes through /proc")

ENDLESS = """func.func @main(%x: f32) -> f32 {
  %n = arith.constant 1000000000000000 : index
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %y = scf.for %i = %c0 to %n step %c1 iter_args(%s = %x) -> f32 {
    %t = math.cos %s : f32
    scf.yield %t : f32
  }
  return %y : f32
}"""
HARD_CHOICE = """import itertools, numpy
from meshdsl.solver.solve import solve
random = numpy.random.default_rng(0).random
solve([random(9)] * 40, [(*pair, random((9, 9))) for pair in itertools.combinations(range(40), 2)])
"""


def has_mapped(pid, word):
    try:
        return word in Path(f"/proc/{pid}/maps").read_text()
    except OSError:
        return False


def ranks_of(pid):
    return [
        each for each in running(descendants(pid), "runtime.local.worker") if not running([each], "--bind-to")
    ]


STAGES = {
    "solving": lambda pid: any(has_mapped(each, "highspy") for each in descendants(pid)),
    "starting ranks": ranks_of,
    "partitioning": lambda pid: running(descendants(pid), "transform-interpreter"),
    "compiling": lambda pid: running(descendants(pid), "bin/opt") or running(descendants(pid), "bin/llc"),
    "running": lambda pid: any(has_mapped(each, "memfd:meshdsl") for each in ranks_of(pid)),
}


@pytest.fixture
def start(tmp_path, tmp_path_factory):
    """Starts a command with a temporary folder of its own, as a shell does."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background ignores it.
    started, folder = [], tmp_path_factory.mktemp("t")

    def popen(*command, **variables):
        started.append(
            subprocess.Popen(
                list(map(str, command)),
                cwd=ROOT,
                env=os.environ | {"TMPDIR": str(folder)} | variables,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
                process_group=0,
            )
        )
        return started[-1]

    (tmp_path / "endless.mlir").write_text(ENDLESS)
    popen.folder = folder
    popen.endless = [sys.executable, "-m", "meshdsl", "run", tmp_path / "endless.mlir"]
    yield popen
    for process in started:
        process.terminate()
        process.communicate()


def end(process, number, folder):
    """Signals the process's group, as a terminal does, and waits until nothing is left of it."""
    family = descendants(process.pid)
    watchdogs = [Path(f"/proc/{pid}/cmdline").read_text() for pid in running(family, "/dev/shm/meshdsl-")]
    segments = [Path(word) for line in watchdogs for word in line.split("\0") if word.startswith("/dev/shm/")]
    os.killpg(process.pid, number)
    process.wait(TIME_LIMIT)
    wait_until(lambda: not running(family))
    assert [*folder.iterdir(), *filter(Path.exists, segments)] == []
    return process.stderr.read()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage", "number"),
    [*product(STAGES, [signal.SIGINT, signal.SIGKILL]), ("compiling", signal.SIGTERM)],
    ids=lambda each: getattr(each, "name", each),
)
def test_nothing_outlives_the_process(stage, number, start):
    command = [sys.executable, "-c", HARD_CHOICE] if stage == "solving" else start.endless
    process = start(*command, MESHDSL_CACHE="off")
    wait_until(lambda: STAGES[stage](process.pid), pause=0.005)
    said = end(process, number, start.folder)
    if number == signal.SIGINT and stage == "solving":
        assert said.endswith("KeyboardInterrupt\n")
    elif number == signal.SIGINT:
        assert (process.returncode, said) == (130, "meshdsl: interrupted\n")


@pytest.mark.slow
def test_ctrl_c_ends_a_launcher_whose_rank_is_compiling(start):
    process = start(*launch_command(2)[0], *start.endless, MESHDSL_CACHE="off")
    wait_until(lambda: running(descendants(process.pid), "lowering.stages"))
    end(process, signal.SIGINT, start.folder)
    assert process.returncode != 0


@pytest.mark.slow
def test_the_commands_time_limit(start):
    process = start(*start.endless, "--timeout", 0.2)
    assert "did not finish within 0.2 s. " in process.communicate(timeout=TIME_LIMIT)[1]
    assert (process.returncode, list(start.folder.iterdir())) == (1, [])


def can_mount():
    command = "unshare -Urm mount -t tmpfs none /dev/shm"
    return subprocess.run(command, shell=True, capture_output=True, timeout=TIME_LIMIT).returncode == 0


@pytest.mark.slow
@pytest.mark.skipif(not can_mount(), reason="needs a mount namespace")
@pytest.mark.parametrize(
    "mounts",
    [
        {"$TMPDIR": "size=4k", "$MESHDSL_CACHE": "size=4k"},
        {"$TMPDIR": "ro", "$MESHDSL_CACHE": "ro", "/dev/shm": "size=4k"},
    ],
)
def test_a_full_or_read_only_folder_is_passed_over(mounts, start, tmp_path_factory):
    steps = [f'mount -t tmpfs -o {options} none "{folder}"' for folder, options in mounts.items()]
    run = [sys.executable, "-m", "meshdsl", "run", "schedules/add.mlir"]
    script = " && ".join([*steps, '"$@"', 'test -z "$(ls -A "$TMPDIR")"'])
    cache = str(tmp_path_factory.mktemp("cache"))
    process = start("unshare", "-Urm", "sh", "-c", script, "sh", *run, MESHDSL_CACHE=cache)
    complaint = process.communicate(timeout=TIME_LIMIT)[1]
    if IS_OPEN_MPI or "/dev/shm" not in mounts:
        assert (complaint, process.returncode) == ("", 0)
    else:  # MPICH can keep its shared memory nowhere else.
        assert "shared memory is full" in complaint and process.returncode == 1


def test_no_room_anywhere_is_an_error(monkeypatch):
    stop_local_ranks()
    monkeypatch.setattr("meshdsl.runtime.local.tempdirs._SEGMENT_BYTES", 2**60)
    with pytest.raises(md.Error, match=r"/dev/shm and .* are full or read-only"):
        md.start_ranks(2)


@pytest.mark.slow
def test_a_division_by_zero_is_named():
    plan = quotients()
    with pytest.raises(md.Error, match=r"Rank 1 died: an integer division by zero"):
        plan.run(X * (X != 6), timeout=TIME_LIMIT)
    np.testing.assert_array_equal(plan.run(X, timeout=TIME_LIMIT), 720 // X)


def total(size):
    mesh, x = mesh_of(x=3), np.broadcast_to(np.int8(1), size)
    return md.plan(md.trace(lambda x: x.max(), x), mesh, mesh.shard("x", "x")), x


@pytest.mark.slow
def test_running_out_of_memory(monkeypatch):
    plan, x = total(2**27)
    stop_local_ranks()
    assert plan.run(x, timeout=TIME_LIMIT) == 1
    limit_memory(rank_process(2), 2**27 + 2**23)
    with pytest.raises(md.Error, match=r"Rank 2 failed: out of memory"):
        plan.run(x, timeout=TIME_LIMIT)

    before = resource.getrlimit(resource.RLIMIT_AS)
    limit_memory(os.getpid(), 2**26)
    try:
        with pytest.raises(md.Error, match=r"take 134,\S+ bytes, which can't be mapped"):
            plan.run(x, timeout=TIME_LIMIT)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
    assert plan.run(x, timeout=TIME_LIMIT) == 1

    monkeypatch.setattr(memory_files, "memory_limit", lambda: 2**27)
    with pytest.raises(md.Error, match=r"take 268,\S+ bytes on local ranks, but this machine has 134,"):
        plan.run(x, timeout=TIME_LIMIT)


def test_too_many_local_ranks_are_refused():
    with pytest.raises(md.Error, match="over the limit of 1,024 local ranks"):
        md.start_ranks(1025)


@pytest.mark.slow
def test_only_the_user_can_reach_the_ranks():
    stop_local_ranks()
    md.start_ranks(3)
    wait_until(lambda: ranks_of(os.getpid()))
    address = Path(Path(f"/proc/{ranks_of(os.getpid())[0]}/cmdline").read_text().split("\0")[-2])
    assert address.is_socket()
    quotients().run(X, timeout=TIME_LIMIT)
    assert not address.exists()
    segments = [each for each in shared_memory(ranks_of(os.getpid())) if each.exists()]
    assert {each.parent.stat().st_mode & 0o777 for each in (address, *segments)} == {0o700}


def usage(pid):
    """Resident MiB, descriptors and threads."""
    resident = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * resource.getpagesize() / 2**20
    return resident, *(len(list(Path(f"/proc/{pid}/{name}").iterdir())) for name in ("fd", "task"))


@pytest.mark.slow
def test_runs_leave_no_memory_descriptors_or_threads():
    plan, samples = quotients(), []
    for _ in range(2):
        for _ in range(50):
            plan.run(X, timeout=TIME_LIMIT)
        samples.append([usage(pid) for pid in (os.getpid(), rank_process(0))])
    assert (np.diff(samples, axis=0) <= (1, 0, 0)).all(), samples
