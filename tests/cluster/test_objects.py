"""Plans as object files, called from C and Fortran with the site's MPI."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import meshdsl as md
from meshdsl.cli import main
from tests.cluster.test_site_mpi import MPICH, OPEN_MPI
from tests.harness import ROOT, TIME_LIMIT, kinds, mesh_of, narrow_links

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
LAYER = """func.func @"a layer */"(%x: tensor<3x200000xf32>) -> tensor<200000xf32> {
  %w = arith.constant dense<[1.0, 2.0, 3.0]> : tensor<3xf32>
  %zero = arith.constant dense<0.0> : tensor<200000xf32>
  %true = arith.constant true
  cf.assert %true, "a \\"message\\" ??/"
  %t = math.tanh %x : tensor<3x200000xf32>
  %y = linalg.vecmat ins(%w, %t : tensor<3xf32>, tensor<3x200000xf32>) outs(%zero : tensor<200000xf32>)
      -> tensor<200000xf32>
  return %y : tensor<200000xf32>
}"""


def run(folder, *command):
    variables = os.environ | {"MPIEXEC_TIMEOUT": str(TIME_LIMIT)}
    done = subprocess.run(
        command, cwd=folder, env=variables, capture_output=True, text=True, timeout=2 * TIME_LIMIT
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    folder, mesh, grid = tmp_path_factory.mktemp("objects"), mesh_of(x=2), md.spec((13, 13), "float64")
    jacobi = md.Program.load(ROOT / "schedules/polybench/jacobi-2d.mlir").specialize(3, 13, grid, grid)
    md.plan(jacobi, mesh, mesh.shard("A", None, "x"), mesh.shard("B", None, "x")).emit_object(
        folder, "jacobi"
    )
    directives = mesh.shard("x", "x", None), mesh.shard("w", "x"), mesh.threads(2), mesh.force("library")
    md.plan(md.Program.parse(LAYER), mesh, *directives).emit_object(folder, "layer")
    return folder


@pytest.mark.parametrize(("compiler", "launcher"), [("mpicc.openmpi", OPEN_MPI), ("mpicc.mpich", MPICH)])
def test_a_c_caller_with_a_communicator_of_its_own(objects, compiler, launcher):
    if not (shutil.which(compiler) and shutil.which(launcher[0])):
        pytest.skip(f"needs {compiler}")
    strict = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-I."]
    run(
        objects,
        compiler,
        *strict,
        HERE / "caller.c",
        "jacobi.o",
        "layer.o",
        "-lm",
        "-lpthread",
        "-o",
        "caller",
    )
    assert run(objects, *launcher[:-1], "3", "./caller").count("right") == 2


@pytest.mark.skipif(not (shutil.which("mpif90.openmpi") and shutil.which("gfortran")), reason="needs mpif90")
def test_a_fortran_caller(objects):
    run(objects, "mpicc.openmpi", "-c", "-x", "c", "-DLAYER_FORTRAN", "layer.h", "-o", "layer_fortran.o")
    sources = ["layer_module.f90", HERE / "caller.f90", "layer.o", "layer_fortran.o"]
    run(objects, "mpif90.openmpi", "-std=f2018", *sources, "-lm", "-lpthread", "-o", "fortran")
    assert run(objects, *OPEN_MPI, "./fortran").count("right") == 2


@pytest.mark.skipif(not shutil.which("mpicc.openmpi"), reason="needs mpicc.openmpi")
def test_indexed_exchanges_from_c(tmp_path):
    """One pattern is a constant. The other is an argument, which the caller changes between runs."""
    A = sp.diags_array([1.0, 2.0], offsets=[-7, 1], shape=(300, 300)).tocsr()

    def shift(x, p):
        return (A.T @ (A @ x))[p]

    mesh, program = narrow_links(x=3), md.trace(shift, np.ones(300), np.arange(1, 301) % 300)
    plan = md.plan(program, mesh, *(mesh.shard(each, "x") for each in ("x", "p", program.results[0])))
    assert sorted(kinds(plan)) == ["fetch_rows", "fetch_rows", "reduce_rows"]
    plan.emit_object(tmp_path)
    run(tmp_path, "mpicc.openmpi", "-I.", HERE / "indexed_caller.c", "shift.o", "-lm", "-lpthread")
    run(tmp_path, *OPEN_MPI[:-1], "3", "./a.out")
    actual = np.hstack([np.fromfile(tmp_path / f"{rank}.out").reshape(3, -1) for rank in range(3)])
    rows = np.arange(300)
    np.testing.assert_array_equal(actual, [shift(rows**2.0, (rows * step + 1) % 300) for step in (1, 7, 0)])


def test_the_command_names_its_files_after_the_function(tmp_path, capsys):
    (tmp_path / "layer.mlir").write_text(LAYER)
    command = ["emit", str(tmp_path / "layer.mlir"), "--object", "-o", str(tmp_path)]
    assert main(command) == 0
    assert [Path(line).name for line in capsys.readouterr().out.split()] == [
        "a_layer.o",
        "a_layer.h",
        "a_layer_module.f90",
    ]
    assert main([*command, "--name", "../up"]) == 1
