"""From a function to its first result, in new processes with empty caches, beside Numba."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.first_result.programs import NAMES, arguments_of, function_of
from benchmarks.ranks import ROOT

PYTHONS = {"meshdsl": Path(sys.executable), "Numba": ROOT / ".venv-numba/bin/python"}
MEASURES = ("whole process", "first call")
BAR_OF_LARGEST, TIME_LIMIT = 15, 60
BEYOND_NUMBA = {"deriche", "ludcmp", "nussinov"}  # It has no `reversed`.


def first_result(compiler, name):
    """The seconds of each measure, then the result and the arguments as the call leaves them."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "arguments").write_bytes(pickle.dumps(arguments_of(name)))
        environment = os.environ | {"MESHDSL_CACHE": str(Path(folder, "cache"))}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # Python's own bytecode is kept, as installed.
        command = [PYTHONS[compiler], "-m", "benchmarks.first_result.first_call", compiler, name, folder]
        began = time.time()
        subprocess.run(
            command, env=environment, cwd=ROOT, timeout=TIME_LIMIT, capture_output=True, text=True, check=True
        )
        called, finished, values = pickle.loads(Path(folder, "outcome").read_bytes())
    return (finished - began, finished - called), values


def check(name, values):
    args = arguments_of(name)
    for actual, wanted in zip(values, [function_of(name)(*args), *args], strict=True):
        if wanted is not None:
            tolerance = 1e-4 if np.result_type(wanted) == np.float32 else 1e-9
            np.testing.assert_allclose(actual, wanted, rtol=0, atol=tolerance * np.abs(wanted).max())


def seconds_of(compiler, name):
    """Without the right result, they are infinite."""
    try:
        seconds, values = first_result(compiler, name)
        check(name, values)
    except (subprocess.SubprocessError, AssertionError) as error:
        print(f"{name} fails with {compiler}: {error}", getattr(error, "stderr", None) or "", flush=True)
        return np.inf, np.inf
    return seconds


def measure(name, turns):
    """Each compiler's median seconds. Which goes first changes with the turn and with the program."""
    times = {"meshdsl": []} if name in BEYOND_NUMBA else {"meshdsl": [], "Numba": []}
    for turn in range(turns):
        for compiler in sorted(times, reverse=(NAMES.index(name) + turn) % 2 == 0):
            times[compiler].append(seconds_of(compiler, name))
    medians = {compiler: np.median(each, axis=0) for compiler, each in times.items()}
    figures = [f"{compiler} {whole:5.2f} s ({call:5.2f} s)" for compiler, (whole, call) in medians.items()]
    print(f"{name:<28}{', '.join(figures)}", flush=True)
    return medians if np.isfinite(list(times.values())).all() else None


def judge(name, figures, met):
    print(f"{name:<28}{figures}  [{'met' if met else 'MISSED'}]")
    return met


def summarise(measured, column):
    """The medians are over the programs that both compile."""
    ours, theirs = (
        {name: each[compiler][column] for name, each in measured.items() if compiler in each}
        for compiler in PYTHONS
    )
    figures = [
        f"{compiler} {max(times.values()):.2f} s ({max(times, key=times.get)})"
        for compiler, times in zip(PYTHONS, (ours, theirs), strict=True)
        if times
    ]
    is_short = max(ours.values()) <= BAR_OF_LARGEST
    yield judge(f"{MEASURES[column]}, largest", f"{', '.join(figures)}, bar {BAR_OF_LARGEST} s", is_short)
    if theirs:
        our, their = (np.median([times[name] for name in theirs]) for times in (ours, theirs))
        figures = f"meshdsl {our:.2f} s, Numba {their:.2f} s: {our / their:.2f}× over {len(theirs)} programs"
        yield judge(f"{MEASURES[column]}, median", f"{figures}, bar 1.0×", our <= their)


def main(names=NAMES, turns=1):
    """Whether every program gives NumPy's result, and the bars are met."""
    if not PYTHONS["Numba"].exists():
        print("There is no .venv-numba. `make bench` sets it up.", file=sys.stderr)
        return False
    for compiler in PYTHONS:  # This reads its files from the disk, and writes their bytecode.
        seconds_of(compiler, "mlp")
    print("The whole process (the first call alone)")
    outcomes = {name: measure(name, turns) for name in names}
    measured = {name: each for name, each in outcomes.items() if each}
    verdicts = [judge("right results", f"{len(measured)} of {len(outcomes)}", len(measured) == len(outcomes))]
    if measured:
        for column in range(len(MEASURES)):
            verdicts += summarise(measured, column)
    return all(verdicts)
