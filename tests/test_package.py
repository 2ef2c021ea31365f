"""What importing and using the package does to the process."""

import subprocess
import sys

import pytest

import meshdsl as md
from meshdsl.cli import main
from tests.harness import ROOT, TIME_LIMIT

WITHOUT_GC_CONTROLS = """
import gc, sys

def refuse(*args):
    sys.exit("the collector was changed")

gc.disable = gc.enable = gc.freeze = gc.unfreeze = gc.set_threshold = refuse
import meshdsl as md
from meshdsl.cli import main

assert "numpy" not in sys.modules
for name in md.__all__:
    getattr(md, name)
assert main(["explain", "schedules/add.py"]) == 0
"""


def test_names_load_on_demand_and_the_garbage_collector_is_left_alone():
    command = [sys.executable, "-c", WITHOUT_GC_CONTROLS]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=TIME_LIMIT)
    assert (done.returncode, done.stderr) == (0, "")
    assert "scatter" in done.stdout


def test_the_command_prints_the_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"meshdsl {md.__version__}\n"
