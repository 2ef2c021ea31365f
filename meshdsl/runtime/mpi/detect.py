"""Whether a launcher started this process as a rank, and what it says of the job."""

import os
import sys
from typing import NamedTuple

from meshdsl.runtime.mpi import procfs
from meshdsl.support.ranks import RANK_VARIABLES

_HYDRA = "MPICH's launcher, or one like it,"
_DAEMONS = ("prterun", "prte", "orted", "orterun", "mpiexec", "mpirun", "hydra_pmi_proxy", "slurmstepd")
"""How the names of the ranks' parents begin."""


class Launch(NamedTuple):
    launcher: str
    size: int | None = None
    local_size: int | None = None
    """How many of the ranks are on this machine."""
    has_pmi: bool = True
    """Whether the launcher offers MPI a process management interface, through which ranks can meet."""

    @property
    def is_srun(self) -> bool:
        return self.launcher == "srun"

    @property
    def is_open_mpi(self) -> bool:
        return self.launcher.startswith("Open MPI")


def under_launcher() -> bool:
    """Whether `mpiexec`, `srun` or the like started this process as a rank."""
    return current_launch() is not None


def current_launch() -> Launch | None:
    """Slurm comes late, because the ranks of an `mpiexec` inherit its variables from an enclosing step."""
    for prefix, library in (("OMPI", "Open MPI"), ("MV2", "MVAPICH")):
        if size := _number(f"{prefix}_COMM_WORLD_SIZE"):
            return Launch(f"{library}'s launcher", size, _number(f"{prefix}_COMM_WORLD_LOCAL_SIZE"))
    size, tasks = _number("PMI_SIZE"), _number("SLURM_STEP_NUM_TASKS")
    if "PMI_ID" in os.environ:  # With -pmi-port there is no size, or only an enclosing step's.
        return Launch(_HYDRA, None, _number("MPI_LOCALNRANKS"))
    if size and ("MPI_LOCALNRANKS" in os.environ or (size != tasks and "PMI_JOBID" not in os.environ)):
        return Launch(_HYDRA, size, _number("MPI_LOCALNRANKS"))
    has_pmi = any(name in os.environ for name in RANK_VARIABLES)
    if tasks and os.environ.get("PMIX_NAMESPACE", "slurm").startswith("slurm"):
        local_tasks = os.environ.get("SLURM_GTIDS")
        launch = Launch("srun", tasks, len(local_tasks.split(",")) if local_tasks else None, has_pmi)
        return launch if tasks > 1 and _all_tasks_run_this(has_pmi) else None
    return Launch("The launcher", size) if has_pmi else None


def own_task(launch: Launch) -> int | None:
    """The process that the launcher started: this one, or a wrapper around it. A container may hide it."""
    for pid, parent in procfs.ancestry():
        name = procfs.name(parent)
        if launch.is_srun and name is None:  # /proc may hide root's processes.
            return pid if parent > 1 and pid == _number("SLURM_TASK_PID") else None
        if name and name.startswith(_DAEMONS):
            return pid
    return None


def _all_tasks_run_this(has_pmi: bool) -> bool:
    """Not so at the prompt of an `srun --pty`, or in a batch script that was submitted from a step."""
    task = own_task(Launch("srun"))
    if task and procfs.command_line(procfs.parent(task) or 0).rstrip("\0 ").endswith(".batch]"):
        return False
    if "SLURM_PTY_PORT" not in os.environ:
        return True
    if task and any(procfs.is_pipe(task, descriptor) for descriptor in (0, 1)):
        return True  # An ordinary step, which was started from such a prompt.
    return has_pmi and task == os.getpid() and not hasattr(sys, "ps1")


def _number(variable: str) -> int | None:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else None
