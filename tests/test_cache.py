"""The cache on disk: what it spares, and all that may go wrong with it."""

import os
import resource
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from meshdsl.lowering import compiler
from meshdsl.lowering.native import PLAIN, PROFILED, NativeCode
from meshdsl.mlir import cache
from tests.harness import ROOT, TIME_LIMIT


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MESHDSL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def ask(*inputs, otherwise=b"new"):
    return cache.cached(inputs, lambda: otherwise)


def test_only_the_same_inputs_find_an_entry(folder):
    ask("a", "b", otherwise=b"old")
    assert [ask("a", "b"), ask("ab"), ask("b", "a")] == [b"old", b"new", b"new"]


def test_entries_are_private(folder):
    ask("a")
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o700, 0o600]


def _flip_a_bit(path):
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


def _swap_for_another(path):
    ask("other", otherwise=b"other")
    next(each for each in path.parent.iterdir() if each != path).replace(path)


def _swap_for_a_pipe(path):
    path.unlink()
    os.mkfifo(path)


DAMAGE = {
    "emptied": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "flipped": _flip_a_bit,
    "swapped": _swap_for_another,
    "a pipe": _swap_for_a_pipe,
    "writable by others": lambda path: path.chmod(0o666),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_made_again(folder, damage):
    ask("a", otherwise=b"old")
    DAMAGE[damage](*folder.iterdir())
    assert ask("a") == b"new"
    assert ask("a", otherwise=b"third") == b"new"


def test_another_users_entry_is_not_used(folder, monkeypatch):
    ask("a", otherwise=b"old")
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert ask("a") == b"new"


def test_a_folder_that_cannot_be_made_is_no_error(folder):
    folder.write_text("a file")
    assert [ask("a", otherwise=b"old"), ask("a")] == [b"old", b"new"]


def test_a_write_that_fails_half_way_leaves_nothing(folder):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        made = ask("a", otherwise=bytes(1000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert made == bytes(1000)
    assert not list(folder.iterdir())


def test_the_least_recently_used_entries_make_room(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 2500)
    for name in "ab":
        ask(name, otherwise=bytes(1000))
    (folder / "notes.txt").write_bytes(bytes(5000))
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    ask("a")
    ask("c", otherwise=bytes(1000))
    assert [ask(name) for name in "acb"] == [bytes(1000), bytes(1000), b"new"]
    assert (folder / "notes.txt").exists()


def test_the_variables_choose_the_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    monkeypatch.delenv("MESHDSL_CACHE")
    assert cache.folder() == tmp_path / ".cache/meshdsl"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.folder() == tmp_path / "meshdsl"
    monkeypatch.setenv("MESHDSL_CACHE", "off")
    assert [ask("a", otherwise=b"old"), ask("a")] == [b"old", b"new"]


def _hammer():
    cache.MOST_BYTES = 300_000  # So that each job also evicts what the others are reading.
    contents = {str(key): bytes([key]) * 100_000 for key in range(5)}
    return all(ask(key, otherwise=data) == data for _ in range(20) for key, data in contents.items())


@pytest.mark.slow
def test_concurrent_jobs_get_whole_entries(folder):
    with ProcessPoolExecutor(3, get_context("spawn")) as jobs:
        assert all(job.result(TIME_LIMIT) for job in [jobs.submit(_hammer) for _ in range(3)])


def test_native_code_is_kept_apart_by_variant_and_processor(folder, monkeypatch):
    made = []

    def in_child(*_):
        made.append(NativeCode(b"\n%d" % len(made), ("ü\n",), 1, 2))
        return made[-1]

    monkeypatch.setattr(compiler._STAGES, "call", in_child)
    monkeypatch.setattr(compiler, "_compile", compiler._compile.__wrapped__)
    compile_anew = compiler.compile_spmd
    codes = [compile_anew("", "main", variant) for variant in (PLAIN, PROFILED, PLAIN)]
    monkeypatch.setattr(compiler, "processor", lambda: "another")
    assert [*codes, compile_anew("", "main", PLAIN)] == [made[at] for at in (0, 1, 0, 2)]


def test_small_entries_do_not_pile_up(folder, monkeypatch):
    monkeypatch.setattr("meshdsl.mlir.cache.MOST_ENTRIES", 3)
    for key in "abcdef":
        cache.cached([key], lambda: b"x")
    assert len(list(folder.iterdir())) == 3


_COUNT_CHILDREN = """
import sys
started = []
sys.addaudithook(lambda event, details: event == "subprocess.Popen" and started.append(str(details[1])))
import numpy as np, meshdsl as md
md.start_ranks(2)
plan = md.plan(md.Program.load(sys.argv[1]), md.Topology.uniform(2).mesh(x=2))
a, b, c = (np.ones(100, np.float32) for _ in range(3))
plan.run(a, b, c, timeout=60)
assert (c == 2).all()
print(*(sum(name in each for each in started) for name in ("mlir-opt", "lowering.stages", "local.worker")))
"""


@pytest.mark.slow
def test_a_second_process_compiles_nothing_until_meshdsl_changes(folder, tmp_path):
    shutil.copytree(ROOT / "meshdsl", tmp_path / "meshdsl")

    def children():
        command = [sys.executable, "-c", _COUNT_CHILDREN, ROOT / "schedules/add.mlir"]
        return subprocess.check_output(command, cwd=tmp_path, text=True, timeout=TIME_LIMIT).split()

    assert [children(), children()] == [["2", "1", "1"], ["0", "0", "1"]]
    with (tmp_path / "meshdsl/lowering/rtlib/support.mlir").open("a") as source:
        source.write("\n")
    assert children() == ["2", "1", "1"]
