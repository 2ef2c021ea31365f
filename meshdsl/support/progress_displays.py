"""Where progress is shown: in a terminal, in a notebook or in a log."""

import math
import os
import sys
import time
from typing import Any, NamedTuple, Protocol, TextIO

from meshdsl.support.ranks import is_first_rank
from meshdsl.support.terminal import length, printable

_SECONDS_BEFORE_A_DISPLAY = 0.5
"""So that quick work, such as a sweep under a slider, doesn't flicker."""
_SECONDS_BEFORE_A_LINE = 2.0
_SECONDS_BETWEEN_LINES = 30.0


class ProgressStatus(NamedTuple):
    text: str
    stage: str
    seconds_in_stage: float


class ProgressDisplay(Protocol):
    delay: float

    def show(self, status: ProgressStatus) -> None: ...

    def clear(self) -> None: ...


def choose_display() -> ProgressDisplay | None:
    if sys.stderr is None or getattr(sys.stderr, "closed", False) or not is_first_rank():
        return None
    if (ipython := sys.modules.get("IPython")) and hasattr(ipython.get_ipython(), "kernel"):
        return _Notebook()
    is_terminal = hasattr(sys.stderr, "isatty") and sys.stderr.isatty()
    return _Terminal(sys.stderr) if is_terminal else _Log(sys.stderr)


class _Terminal:
    """One line, which each update overwrites."""

    def __init__(self, stream: TextIO) -> None:
        self.delay, self._stream, self._shown = _SECONDS_BEFORE_A_DISPLAY, stream, ""

    def show(self, status: ProgressStatus) -> None:
        text, room = printable(status.text), self._columns() - 1
        while length(text) > room:  # A line that wrapped couldn't be overwritten.
            text = text[:-1]
        self._write(text)

    def clear(self) -> None:
        self._write("")

    def _write(self, text: str) -> None:
        if text != self._shown:
            self._stream.write(f"\r{text}{' ' * (length(self._shown) - length(text))}\r")
            self._stream.flush()
            self._shown = text

    def _columns(self) -> int:
        try:
            return os.get_terminal_size(self._stream.fileno()).columns or 80
        except OSError:
            return 80


class _Notebook:
    """An output of the cell, which is updated in place and emptied at the end."""

    def __init__(self) -> None:
        self.delay, self._shown = _SECONDS_BEFORE_A_DISPLAY, ""
        self._handle: Any = None

    def show(self, status: ProgressStatus) -> None:
        if not self._handle:
            self._handle = sys.modules["IPython.display"].DisplayHandle()
            self._handle.display({"text/plain": status.text}, raw=True)
        elif status.text != self._shown:
            self._handle.update({"text/plain": status.text}, raw=True)
        self._shown = status.text

    def clear(self) -> None:
        if self._shown:
            self._handle.update({"text/plain": ""}, raw=True)
            self._shown = ""


class _Log:
    """A line for each long stage, and another now and then."""

    def __init__(self, stream: TextIO) -> None:
        self.delay, self._stream = _SECONDS_BEFORE_A_LINE, stream
        self._stages: set[str] = set()
        self._next_line = -math.inf

    def show(self, status: ProgressStatus) -> None:
        is_news = status.stage not in self._stages and status.seconds_in_stage >= self.delay
        if is_news or time.monotonic() >= self._next_line:
            self._stream.write(f"{printable(status.text)}\n")
            self._stream.flush()
            self._stages.add(status.stage)
            self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES

    def clear(self) -> None:
        pass
