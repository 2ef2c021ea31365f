"""Keep ranks from waiting in `MPI_Init` for one that has ended without calling it.

On one machine, a watchdog of those that wait sees that it has gone. For other machines it posts an exit
notice, or starts a proxy process that calls `MPI_Init` in its place.
"""

import atexit
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from meshdsl.runtime.mpi import failure_hooks, procfs
from meshdsl.runtime.mpi.detect import Launch, own_task

_MPI = "mpi4py.MPI"
_PROXY = "from mpi4py import MPI; import meshdsl"
_SECONDS_AFTER_FAILURE = 10
"""If all ranks fail alike, their proxies meet in this time and each rank keeps its status."""


def guard_mpi_init(launch: Launch) -> None:
    if launch.has_pmi and launch.size != 1:
        sys.meta_path.insert(0, _ImportHook(launch))
        atexit.register(_at_exit, launch, os.getpid())
        _start_collective_watchdog()


def stop_guarding() -> None:
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, _ImportHook)]
    atexit.unregister(_at_exit)


class _ImportHook:
    """mpi4py calls `MPI_Init` as it is imported, which the user's script may do too."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._loader: Any = None

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        for finder in sys.meta_path if name == _MPI else ():
            if (
                finder is not self
                and hasattr(finder, "find_spec")
                and (spec := finder.find_spec(name, path, target))
            ):
                self._loader, spec.loader = spec.loader, self  # type: ignore[assignment]
                return spec
        return None

    def create_module(self, spec: ModuleSpec) -> Any:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._loader
        with _init_watchdog(self._launch):
            self._loader.exec_module(module)
        _start_collective_watchdog()


@contextmanager
def _init_watchdog(launch: Launch) -> Iterator[None]:
    """Another process, because `MPI_Init` holds the GIL. Most calls return before it has started."""
    import json

    from meshdsl.support.process_group import ProcessGroup, python_module

    command, variables = python_module("meshdsl.runtime.mpi.init_watchdog")
    delayed = ["/bin/sh", "-c", 'sleep 2; exec "$@"', "meshdsl", *command]
    with ProcessGroup() as group:
        group.start([*delayed, str(os.getpid()), json.dumps(launch)], env=os.environ | variables)
        yield


def _start_collective_watchdog() -> None:
    if failure_hooks.is_in_job():
        from meshdsl.runtime.mpi.collective_watchdog import watchdog

        watchdog()


def _at_exit(launch: Launch, importer: int) -> None:
    if os.getpid() != importer:
        return
    if failure_hooks.is_in_job():  # The script may have called MPI.Init itself.
        from meshdsl.runtime.mpi.collective_watchdog import watchdog

        watchdog().at_exit()
    has_initialised = _MPI in sys.modules and sys.modules[_MPI].Is_initialized()
    is_all_here = launch.size is not None and launch.size == launch.local_size
    if has_initialised or is_all_here or not _is_whole_task(launch):
        return
    if launch.is_srun:
        from meshdsl.runtime.mpi.exit_notices import SlurmStepFolder

        rank = int(os.environ["SLURM_PROCID"])
        SlurmStepFolder(launch).post(rank, failure_hooks.status, has_initialised=False)
    else:
        _run_proxy()


def _is_whole_task(launch: Launch) -> bool:
    """Not a rank's child, nor one command of a shell script. A wrapper, such as `time`, names its command."""
    task, arguments = own_task(launch), sys.orig_argv[1:]
    if task is None or task == os.getpid():
        return task is not None
    is_copy = procfs.command_line(os.getppid()) == procfs.command_line(os.getpid())
    return not is_copy and procfs.command_line(task).endswith("\0".join(["", *arguments, ""]))


def _run_proxy() -> None:
    """It joins the job and leaves it, as any rank can. In a child, a failure of `MPI_Init` does no harm."""
    import subprocess

    from meshdsl.support.process_group import python_module

    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    with suppress(subprocess.TimeoutExpired):
        subprocess.run(
            [sys.executable, "-P", "-c", _PROXY],
            env=os.environ | python_module(__name__)[1],
            close_fds=False,  # PMI may use one.
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_SECONDS_AFTER_FAILURE if failure_hooks.status else None,
            check=False,
        )
