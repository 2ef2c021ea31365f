"""Child processes and temporary folders that never outlive this process, however it ends."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Self

from meshdsl.errors import Error
from meshdsl.support.deadline import seconds_left
from meshdsl.support.progress import check_deadline

_WATCHDOG = 'trap "" TERM; read _; kill -TERM 0; sleep 2; rm -rf -- "$@"; kill -KILL 0'
"""The group's leader. Its input closes when this process ends, even by SIGKILL, and it kills the group."""
_STOP_SECONDS = 5.0


class ProcessGroup:
    """A process group, and a private folder in each of the `parents`. Closing it ends and removes them.

    The group's leader keeps the `held` files open.
    """

    def __init__(self, *parents: Path, held: Sequence[IO[bytes]] = ()) -> None:
        self.folders = [parent / f"meshdsl-{os.urandom(6).hex()}" for parent in parents]
        self._started: list[subprocess.Popen[bytes]] = []
        theirs, ours = os.pipe()
        self._release = weakref.finalize(self, os.close, ours)
        self._release.atexit = False
        _groups.add(self)
        try:
            self._watchdog = _popen(
                ["/bin/sh", "-c", _WATCHDOG, "meshdsl", *map(str, self.folders)],
                stdin=theirs,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={"PATH": os.pathsep.join([os.defpath, *os.get_exec_path()])},
                cwd="/",
                pass_fds=[file.fileno() for file in held],
                process_group=0,
            )
        finally:
            os.close(theirs)
        try:
            for folder in self.folders:
                folder.mkdir(mode=0o700)
        except OSError as error:
            self.close()
            raise Error(
                f"can't make a folder in {folder.parent}: {error.strerror}. Make room there."
            ) from None

    def start(self, command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        """Ctrl-C doesn't reach the group. It goes to this process alone, which then closes the group."""
        self._started.append(_popen(command, process_group=self._watchdog.pid, **options))
        return self._started[-1]

    def close(self) -> None:
        if not self._release.alive:
            return
        try:
            self._signal(signal.SIGTERM)  # A launcher then ends its ranks, which are in other groups.
            with suppress(subprocess.TimeoutExpired):
                for process in self._started:
                    process.wait(_STOP_SECONDS)
        finally:
            self._signal(signal.SIGKILL)
            self._release()
            for folder in self.folders:
                shutil.rmtree(folder, ignore_errors=True)
            for process in (*self._started, self._watchdog):
                process.wait()

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._watchdog.pid, number)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def run_in_group(
    command: Sequence[str], data: bytes, timeout: float, **options: Any
) -> subprocess.CompletedProcess[bytes]:
    """`subprocess.run` in a `ProcessGroup`, with `data` as the input and the output captured."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with ProcessGroup() as group, group.start(command, **pipes, **options) as process, group:
        try:
            stdout, stderr = process.communicate(data, seconds_left(timeout))
        except subprocess.TimeoutExpired:
            check_deadline()
            raise
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def python_module(name: str) -> tuple[list[str], dict[str, str]]:
    """The command and the variables that run a module in a child which imports what this process does."""
    path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    return [sys.executable, "-P", "-m", name], {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"}


def memory_file(contents: bytes | bytearray = b"", label: str = "meshdsl") -> IO[bytes]:
    """A file with no name and no disk. Only a process that is given its descriptor can open it."""
    if hasattr(os, "memfd_create"):
        file: IO[bytes] = os.fdopen(os.memfd_create(label), "w+b")
    else:
        file = tempfile.TemporaryFile()  # noqa: SIM115
    file.write(contents)
    file.seek(0)
    return file


def path_in_child(file: IO[bytes]) -> str:
    """Where a child that inherits the descriptor finds the file."""
    return f"/dev/fd/{file.fileno()}"


def _popen(command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(command, **options)
    except OSError as error:
        raise Error(f"{command[0]} can't be started: {error.strerror}.") from None


_groups: weakref.WeakSet[ProcessGroup] = weakref.WeakSet()


def _release_after_fork() -> None:
    """Close a forked child's ends of the pipes, so that the watchdogs still see the parent end."""
    for group in _groups:
        group._release()


os.register_at_fork(after_in_child=_release_after_fork)
