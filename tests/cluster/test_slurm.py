"""Each way to start a script under Slurm, on a real cluster of two nodes."""

import os
import re
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

import meshdsl as md
from tests.cluster.slurm import PATH, PROGRAMS, two_nodes
from tests.cluster.test_site_mpi import system_library

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        os.geteuid() != 0 or not all(shutil.which(each, path=PATH) for each in (*PROGRAMS, "mpiexec.mpich")),
        reason="needs root, and Debian's slurm-wlm and mpich",
    ),
]

TASKS = f"{sys.executable} -m tests.cluster.tasks"
EARLY = f"{sys.executable} -m tests.runtime.early"
SRUN = "srun --nodes=2 --ntasks=2"
MPIEXEC = f"{Path(sysconfig.get_path('scripts'), 'mpiexec')} --allow-run-as-root"


@pytest.fixture(scope="module")
def slurm():
    with two_nodes() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def mpich(slurm):
    """The variables that put Debian's MPICH in place of the wheel."""
    (slurm.folder / "libmpi.so.12").symlink_to(system_library("libmpich.so.12"))
    return {"MPI4PY_LIBMPI": "libmpi.so.12", "LD_LIBRARY_PATH": str(slurm.folder)}


def said(done):
    assert done.returncode == 0, done.stdout
    return re.findall(r"(?:local ranks|job of \d) on [a-z\d,]+", done.stdout)


def in_terminal(command):
    return f"script --quiet --return --command '{command}' /dev/null"


def test_a_batch_script_has_local_ranks(slurm):
    output = slurm.folder / "batch"
    submit = f"sbatch --nodes=2 --ntasks=2 --output={output} --wrap='{TASKS} alone'"
    done = slurm.run(f'{submit} && while [ "$(squeue --noheader)" ]; do sleep 0.2; done; cat {output}')
    assert said(done) == ["local ranks on node0"]


def test_an_allocations_shell_has_local_ranks(slurm, mpich):
    done = slurm.run(f"salloc --nodes=2 --ntasks=2 {TASKS} alone", MESHDSL_MPIEXEC="mpiexec.mpich", **mpich)
    assert said(done) == ["local ranks on node0"]


@pytest.mark.parametrize("interface", ["pmix", "pmi2"])
def test_a_step_of_one_task_has_local_ranks(slurm, interface):
    done = slurm.run(f"srun --ntasks=1 --nodelist=node1 --mpi={interface} {TASKS} alone")
    assert said(done) == ["local ranks on node1"]


def test_a_terminal_has_local_ranks_and_can_start_a_step(slurm):
    typed = f"{TASKS} alone && {SRUN} --overlap --mpi=pmix timeout 100 {TASKS} together; exit\n"
    done = slurm.run(in_terminal(f"{SRUN} --pty --mpi=pmix sh"), typed)
    assert said(done) == ["local ranks on node0", "job of 2 on node0,node1"]


def test_a_script_that_is_itself_the_task_of_a_terminal_is_a_rank(slurm):
    done = slurm.run(in_terminal(f"{SRUN} --pty --mpi=pmix {TASKS} together"))
    assert said(done) == ["job of 2 on node0,node1"]


@pytest.mark.parametrize(("library", "interface"), [("Open MPI", "pmi2"), ("MPICH", "none")])
def test_the_advice_on_an_interface_works(slurm, mpich, library, interface):
    variables = mpich if library == "MPICH" else {}
    refused = slurm.run(f"{SRUN} --mpi={interface} {TASKS} together", **variables)
    advice = re.search(rf"srun started 2 processes, but {library}.* Add (\S+),", refused.stdout)
    assert refused.returncode and advice, refused.stdout
    assert said(slurm.run(f"{SRUN} {advice[1]} {TASKS} together", **variables)) == ["job of 2 on node0,node1"]


@pytest.mark.parametrize(
    ("launcher", "order", "command"),
    [
        ("slurm", "101", "SLURM_HOSTFILE={} srun --mpi=pmix --distribution=arbitrary"),
        ("openmpi", "110", f"salloc --nodes=2 --ntasks-per-node=2 {MPIEXEC} --hostfile {{}} -n 3"),
        ("mpich", "011", "salloc --nodes=2 --ntasks-per-node=2 mpiexec.mpich -pmi-port -f {} -n 3"),
    ],
    ids=["slurm", "openmpi", "mpich"],
)
def test_a_host_file_places_the_ranks(slurm, mpich, launcher, order, command):
    hosts = [f"node{digit}" for digit in order]
    nodes = [
        {"name": f"rank{at}", "host": host, "compute": "1 GFLOP/s", "memory": "1 GiB"}
        for at, host in enumerate(hosts)
    ]
    links = [{"between": [node["name"], "hub"], "bandwidth": "1 GB/s", "latency": "1 us"} for node in nodes]
    topology = md.Topology.describe(nodes=nodes, switches=["hub"], links=links)
    topology.mesh(x=3).write_hostfile(path := slurm.folder / launcher, launcher)
    done = slurm.run(f"{command.format(path)} {TASKS} together 3", **(mpich if launcher == "mpich" else {}))
    assert said(done) == [f"job of 3 on {','.join(hosts)}"]


@pytest.mark.parametrize(
    ("launcher", "scenario", "message"),
    [
        (f"{SRUN} --mpi=pmix timeout 100", "before_joining", "rank 1 has ended before joining"),
        (f"{SRUN} --mpi=pmix", "by_an_exception", "ZeroDivisionError.*rank 1 has ended before joining"),
        (f"{SRUN} --mpi=pmix", "with_status_3", "rank 1 failed: it exited with status 3"),
        ("srun --nodes=2 --ntasks=3 --mpi=pmix", "by_a_signal", "task(s 0-| )1: Killed|Job step aborted"),
        (f"salloc --nodes=2 --ntasks=2 {MPIEXEC} -n 2", "before_joining", "rank 1 has ended, without a call"),
    ],
    ids=["ends", "raises", "exits", "is killed", "ends under mpiexec"],
)
def test_a_rank_that_ends_early_ends_the_job(launcher, scenario, message):
    # After an abort, Slurm now and then drains a node, which would keep later jobs waiting.
    with two_nodes() as slurm:
        done = slurm.run(f"{launcher} {EARLY} {scenario}")
    assert done.returncode not in (0, 124), done.stdout
    assert "forcing job termination" not in done.stdout, "the time limit ended it"
    assert re.search(message, " ".join(done.stdout.split())), done.stdout


def test_tasks_that_run_no_plan_end_as_they_like_and_leave_nothing(slurm):
    before = set(slurm.folder.glob(".local/state/meshdsl/*"))
    script = "import meshdsl, os, time; rank = int(os.getenv('SLURM_PROCID')); time.sleep(rank); 1 / rank"
    done = slurm.run(f'{SRUN} --mpi=pmix {sys.executable} -c "{script}; print(7 * 6 * 101)"')
    assert done.returncode == 1 and "4242" in done.stdout, done.stdout
    assert set(slurm.folder.glob(".local/state/meshdsl/*")) == before
