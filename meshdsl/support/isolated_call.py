"""Call a module's functions in a child process, which a failed assertion or Ctrl-C can end without harm.

The child is kept between calls.
"""

import atexit
import os
import subprocess
import sys
import threading
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from typing import Any

from meshdsl.errors import Error
from meshdsl.support.child_errors import TIME_LIMIT, ToolError, describe_signal, first_diagnostics
from meshdsl.support.deadline import seconds_left
from meshdsl.support.own_process import collect_garbage_rarely
from meshdsl.support.process_group import ProcessGroup, memory_file, python_module
from meshdsl.support.progress import check_deadline, forward_progress, note_progress

_MOST_CALLS = 200
"""Then a new child takes over. The compiler keeps some 50 KiB of every program."""


class IsolatedModule:
    """A module in a reusable child process. Errors call the child by its `title`."""

    def __init__(self, module: str, title: str) -> None:
        self._module, self._title = module, title
        self._idle: list[_Child] = []
        self._lock = threading.Lock()
        atexit.register(self._stop)
        os.register_at_fork(after_in_child=self._reset_after_fork)

    def start(self) -> None:
        """Have the child do its imports while this process goes on."""
        with self._lock:
            if not self._idle:
                self._idle.append(_Child(self._module, self._title))

    def call(self, function: str, *arguments: object) -> Any:
        with self._lock:
            if self._idle and not self._idle[0].is_reusable:
                self._stop()
            child = self._idle.pop() if self._idle else _Child(self._module, self._title)
            try:
                answer = child.call(function, arguments)
            except BaseException:
                child.stop()
                raise
            self._idle.append(child)
        if isinstance(answer, Error):
            raise answer
        return answer

    def _stop(self) -> None:
        while self._idle:
            self._idle.pop().stop()

    def _reset_after_fork(self) -> None:
        self._lock = threading.Lock()
        self._stop()


class _Child:
    def __init__(self, module: str, title: str) -> None:
        self._title, self._group, self._log = title, ProcessGroup(), memory_file()
        self._calls = 0
        self._channel, theirs = Pipe()
        command, variables = python_module(__name__)
        with theirs:
            self._process = self._group.start(
                [*command, module, str(theirs.fileno())],
                env=os.environ | variables,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
            )

    @property
    def is_reusable(self) -> bool:
        return self._process.poll() is None and self._calls < _MOST_CALLS

    def call(self, function: str, arguments: tuple[object, ...]) -> Any:
        self._calls += 1
        try:
            self._channel.send((function, arguments))
            while self._channel.poll(seconds_left(TIME_LIMIT)):
                is_answer, message = self._channel.recv()
                if is_answer:
                    return message
                note_progress(message)
            check_deadline()
            raise ToolError(f"{self._title} did not finish within {TIME_LIMIT:g} s.")
        except (EOFError, OSError):
            status = self._process.wait()
            self._log.seek(0)
            cause = describe_signal(-status) if status < 0 else f"status {status}"
            diagnostics = first_diagnostics(self._log.read())
            raise ToolError(f"{self._title} crashed: {cause}.\n{diagnostics}".strip()) from None

    def stop(self) -> None:
        self._group.close()
        self._channel.close()
        self._log.close()


def _serve(name: str, channel: Connection) -> None:
    collect_garbage_rarely()
    module = import_module(name)
    forward_progress(lambda detail: channel.send((False, detail)))
    while True:
        try:
            function, arguments = channel.recv()
        except EOFError:
            return
        try:
            channel.send((True, getattr(module, function)(*arguments)))
        except Error as error:
            channel.send((True, error))


if __name__ == "__main__":
    _serve(sys.argv[1], Connection(int(sys.argv[2])))
