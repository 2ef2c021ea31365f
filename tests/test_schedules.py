"""Every example: it runs, it matches NumPy, and stock `mlir-opt` makes its SPMD program."""

import runpy
import shutil
import subprocess

import pytest

from meshdsl.cli import main
from meshdsl.mlir.tools import toolchain_file
from tests.harness import ROOT, TIME_LIMIT

pytestmark = pytest.mark.slow

SCRIPTS = sorted((ROOT / "schedules").glob("*.py"))
each_script = pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)


@each_script
def test_matches_numpy(script, capsys):
    assert main(["run", str(script), "--repeat", "1", "--timeout", str(TIME_LIMIT)]) == 0
    assert "matches NumPy" in capsys.readouterr().out


@each_script
def test_stock_mlir_opt_prints_the_spmd_program(script, tmp_path):
    plan = runpy.run_path(str(script))["plan"]
    plan.emit(tmp_path)
    assert (tmp_path / "spmd.mlir").read_text() == plan.spmd_ir
    flags = ["--transform-preload-library=transform-library-paths=schedule.mlir", "--transform-interpreter"]
    for tool in filter(None, [toolchain_file("bin/mlir-opt"), shutil.which("mlir-opt-22")]):
        printed = subprocess.check_output(
            [tool, "payload.mlir", *flags], cwd=tmp_path, text=True, timeout=TIME_LIMIT
        )
        assert printed == plan.spmd_ir
    assert "unrealized_conversion_cast" not in plan.spmd_ir
    assert ("mpi.isend" in plan.spmd_ir) == bool(plan.communication)
