"""The seconds from starting Python to the first result of a large program, with an empty cache."""

import os
import subprocess
import sys
import tempfile
import time

from benchmarks.ranks import ROOT, TIME_LIMIT


def seconds(case, size):
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"MESHDSL_CACHE": cache, "MESHDSL_PROGRESS": "off"}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        command = [sys.executable, "-m", "benchmarks.turnaround.cases", case, str(size)]
        began = time.time()
        return float(subprocess.check_output(command, env=environment, cwd=ROOT, timeout=TIME_LIMIT)) - began


def judge(name, figure, bar, unit=" s"):
    verdict = "met" if figure <= bar else "MISSED"
    print(f"{name:<44}{figure:5.1f}{unit}, bar {bar}{unit}  [{verdict}]", flush=True)
    return figure <= bar


def multigrid():
    return [
        judge("multigrid 65², 4 ranks", seconds("multigrid", 65), 10),
        judge("multigrid 16385², planned for 512 ranks", seconds("multigrid_plan", 16385), 15),
    ]


def code_size():
    short, long = seconds("stencil_steps", 100), seconds("stencil_steps", 400)
    return [judge("100 stencil steps", short, 8), judge("400 steps over 100", long / short, 4, "×")]


if __name__ == "__main__":
    seconds("stencil_steps", 2)  # Python writes its bytecode, which an installed package has.
    sys.exit(not all({"multigrid": multigrid, "code-size": code_size}[sys.argv[1]]()))
