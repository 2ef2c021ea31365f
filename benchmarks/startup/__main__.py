"""From source to the first result of Jacobi on 2 ranks, in fresh processes, beside Devito."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.comparison import Turns
from benchmarks.devito_peer import DEVITO
from benchmarks.ranks import ROOT, TIME_LIMIT
from meshdsl.runtime.local.launcher import launch_command

SIDE, STEPS = 512, 20
BARS = {"plan, cold": 1.0, "plan, warm": None, "jit, cold": None, "jit, warm": 0.3}


def first_result(command, environment, folder):
    """The seconds from starting the command until it has its result, and that result."""
    result = folder / "result.npz"
    began = time.time()
    arguments = [folder / "grid.npy", str(STEPS), result]
    subprocess.run([*command, *arguments], env=environment, cwd=ROOT, timeout=TIME_LIMIT, check=True)
    with np.load(result) as saved:
        return float(saved["finished"]) - began, saved["grid"]


def turn(folder):
    """Each side starts with an empty cache of compiled code. Python's own bytecode is kept, as installed."""
    launcher, environment = launch_command(2)
    environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def ours(module):
        cache = {"MESHDSL_CACHE": tempfile.mkdtemp(dir=folder)}
        return [sys.executable, "-m", f"benchmarks.startup.{module}"], environment | cache

    planned, jitted = ours("with_meshdsl"), ours("with_jit")
    settings = {"TMPDIR": tempfile.mkdtemp(dir=folder), "DEVITO_MPI": "1", "DEVITO_LOGGING": "ERROR"}
    devito = (
        [DEVITO / "mpiexec", *launcher[1:], DEVITO / "python", Path(__file__).with_name("with_devito.py")],
        environment | settings | {"PATH": f"{DEVITO}{os.pathsep}{environment['PATH']}"},
    )
    sides = {
        "plan, cold": planned,
        "jit, cold": jitted,
        "devito": devito,
        "jit, warm": jitted,
        "plan, warm": planned,
    }
    measured = {name: first_result(*side, folder) for name, side in sides.items()}
    for name in BARS:
        np.testing.assert_allclose(measured[name][1], measured["devito"][1], rtol=1e-9)
    return {name: seconds for name, (seconds, _) in measured.items()}


def main(turns=7):
    if not DEVITO.exists():
        sys.exit(f"There is no {DEVITO.parent.name}. `make bench` sets it up.")
    with tempfile.TemporaryDirectory() as name:
        np.save(Path(name, "grid.npy"), np.random.default_rng(0).random((SIDE, SIDE)))
        _, *times = [turn(Path(name)) for _ in range(turns + 1)]
    missed = False
    for state, bar in BARS.items():
        measured = Turns(*(np.array([each[side] for each in times]) for side in (state, "devito")))
        is_missed = bar is not None and measured.ratio > bar
        verdict = f", bar {bar}×  [{'MISSED' if is_missed else 'met'}]" if bar else ""
        print(f"{f'first result, {state}':<28}{measured.describe('meshdsl', 'Devito, cold')}{verdict}")
        missed |= is_missed
    sys.exit(missed)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
