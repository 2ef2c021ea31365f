"""Debian's MPI libraries in place of the wheel, and launchers that don't fit the library."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import ROOT, TIME_LIMIT
from tests.runtime.test_locality import has_namespaces, listeners

pytestmark = pytest.mark.slow

OPEN_MPI = ["mpiexec.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
MPICH = ["mpiexec.mpich", "-n", "2"]
needs_debians = pytest.mark.skipif(
    not (shutil.which(OPEN_MPI[0]) and shutil.which(MPICH[0])), reason="needs Debian's openmpi-bin and mpich"
)


def product(launcher, **variables):
    return subprocess.run(
        [*launcher, sys.executable, "-m", "tests.cluster.launched", "product"],
        env=os.environ | {"MPIEXEC_TIMEOUT": str(TIME_LIMIT)} | variables,
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=2 * TIME_LIMIT,
    )


def system_library(name):
    return next(Path("/usr/lib").glob(f"*/{name}"))


@needs_debians
def test_debians_open_mpi():
    library = str(system_library("libmpi.so.40"))
    version = subprocess.run([OPEN_MPI[0], "--version"], capture_output=True, text=True, timeout=60).stdout
    done = product(OPEN_MPI, MPI4PY_LIBMPI=library)
    assert done.stdout.count("passed") == 2, done.stderr
    assert str(tuple(map(int, version.splitlines()[0].split()[-1].split(".")))) in done.stdout
    local = product([], MPI4PY_LIBMPI=library, MESHDSL_MPIEXEC=OPEN_MPI[0])
    assert "passed" in local.stdout, local.stderr


@needs_debians
def test_debians_mpich(tmp_path):
    (tmp_path / "libmpi.so.12").symlink_to(system_library("libmpich.so.12"))
    done = product(MPICH, MPI4PY_LIBMPI="libmpi.so.12", LD_LIBRARY_PATH=str(tmp_path))
    assert done.stdout.count("passed") == done.stdout.count("MPICH") == 2, done.stderr


@needs_debians
@pytest.mark.parametrize(("launcher", "variables"), [(MPICH, {}), ([], {"MESHDSL_MPIEXEC": MPICH[0]})])
def test_another_librarys_launcher_is_refused(launcher, variables):
    done = product(launcher, **variables)
    assert done.returncode != 0
    assert "would run as separate copies. Use Open MPI's own mpiexec" in done.stderr


def test_srun_without_a_process_interface_is_refused():
    assert "Add --mpi=pmix, or use Open MPI's own mpiexec" in product([], SLURM_STEP_NUM_TASKS="2").stderr


def test_a_library_that_cant_be_loaded_is_named():
    assert "Error: MPI can't be loaded" in product([], PMI_RANK="0", MPI4PY_LIBMPI="libabsent.so").stderr


@needs_debians
@pytest.mark.skipif(not has_namespaces(), reason="needs user namespaces and iproute2")
def test_debians_launchers_listen_on_loopback(tmp_path):
    (tmp_path / "libmpi.so.12").symlink_to(system_library("libmpich.so.12"))
    libraries = {OPEN_MPI[0]: str(system_library("libmpi.so.40")), MPICH[0]: "libmpi.so.12"}
    for launcher, library in libraries.items():
        paths = {"LD_LIBRARY_PATH": str(tmp_path)}
        found = listeners(MPI4PY_LIBMPI=library, MESHDSL_MPIEXEC=launcher, **paths)
        assert found
        assert all(address.is_loopback for address in found), found
