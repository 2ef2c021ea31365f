"""Reporting a child process that failed, crashed or ran out of time."""

import signal

from meshdsl.errors import Error

TIME_LIMIT = 600.0
"""Seconds that one run of a tool may take."""

_DIAGNOSTIC_LINES = 30
_DIAGNOSTIC_WIDTH = 300


class ToolError(Error):
    """A tool refused its input, crashed or ran out of time."""


def first_diagnostics(stderr: bytes) -> str:
    """The cause comes first; a stack dump or the whole module may follow it."""
    cause = stderr.decode(errors="replace").partition("PLEASE submit a bug report")[0]
    return "\n".join(line[:_DIAGNOSTIC_WIDTH] for line in cause.splitlines()[:_DIAGNOSTIC_LINES])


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
