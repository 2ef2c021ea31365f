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

_WARDEN = 'trap "" TERM; read _; kill -TERM 0; sleep 2; rm -rf -- "$@"; kill -KILL 0'
"""It leads the process group. Its input closes when this process ends, even by SIGKILL."""
_STOP_SECONDS = 5.0


class Tether:
    """A process group, and a private folder in each of the `parents`. Closing it ends and removes them.

    The group's leader keeps the `held` files open.
    """

    def __init__(self, *parents: Path, held: Sequence[IO[bytes]] = ()) -> None:
        self.folders = [parent / f"meshdsl-{os.urandom(6).hex()}" for parent in parents]
        self._started: list[subprocess.Popen[bytes]] = []
        theirs, ours = os.pipe()
        self._let_go = weakref.finalize(self, os.close, ours)
        self._let_go.atexit = False
        _tethers.add(self)
        try:
            self._warden = _popen(
                ["/bin/sh", "-c", _WARDEN, "meshdsl", *map(str, self.folders)],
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
        """Ctrl-C doesn't reach the group. It goes to this process alone, which then closes the tether."""
        self._started.append(_popen(command, process_group=self._warden.pid, **options))
        return self._started[-1]

    def close(self) -> None:
        if not self._let_go.alive:
            return
        try:
            self._signal(signal.SIGTERM)  # A launcher then ends its ranks, which are in other groups.
            with suppress(subprocess.TimeoutExpired):
                for process in self._started:
                    process.wait(_STOP_SECONDS)
        finally:
            self._signal(signal.SIGKILL)
            self._let_go()
            for folder in self.folders:
                shutil.rmtree(folder, ignore_errors=True)
            for process in (*self._started, self._warden):
                process.wait()

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._warden.pid, number)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def run_to_end(
    command: Sequence[str], data: bytes, timeout: float, **options: Any
) -> subprocess.CompletedProcess[bytes]:
    """`subprocess.run` on a tether, with `data` as the input and the output captured."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with Tether() as tether, tether.start(command, **pipes, **options) as process, tether:
        stdout, stderr = process.communicate(data, timeout)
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


def describe_signal(number: int) -> str:
    """What a process that died of the signal has probably done."""
    causes = {
        signal.SIGFPE: "an integer division by zero, or one that overflowed",
        signal.SIGKILL: "it was killed, by someone or for lack of memory",
        signal.SIGTERM: "it was told to end",
        signal.SIGSEGV: "it touched memory that isn't its own, or overflowed its stack",
        signal.SIGBUS: "shared memory is full, or a file that it maps has shrunk",
        signal.SIGXCPU: "it used up its limit of processor time",
    }
    known = [f"{cause} ({each.name})" for each, cause in causes.items() if each == number]
    return known[0] if known else f"signal {number} ({signal.strsignal(number)})"


def _popen(command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(command, **options)
    except OSError as error:
        raise Error(f"{command[0]} can't be started: {error.strerror}.") from None


_tethers: weakref.WeakSet[Tether] = weakref.WeakSet()


def _let_go_after_fork() -> None:
    """They belong to the parent, and their wardens must see it end."""
    for tether in _tethers:
        tether._let_go()


os.register_at_fork(after_in_child=_let_go_after_fork)
