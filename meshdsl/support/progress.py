"""Say what a long wait is for: the stages under way, and how far the innermost has come.

A thread shows them, so that the seconds tick on while the work is in native code or in a child process.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from typing import TypeVar

from meshdsl.support.deadline import overrun, seconds_left
from meshdsl.support.progress_displays import ProgressDisplay, ProgressStatus, choose_display

Item = TypeVar("Item")
Detail = str | Callable[[], str | None]
"""A function is asked at each update. With None it holds the display back, as at a debugger's prompt."""

PROGRESS = "MESHDSL_PROGRESS"
"""`off` shows nothing."""
_SECONDS_BETWEEN_UPDATES = 0.2


@dataclass(eq=False)
class _Activity:
    title: str
    detail: Detail
    began: float = field(default_factory=time.monotonic)

    def text(self) -> str | None:
        detail = self.detail if isinstance(self.detail, str) else self.detail()
        return self.title if detail == "" else detail and f"{self.title}: {detail}"


class _Wait:
    """Nested activities, and the thread that shows them."""

    def __init__(self, display: ProgressDisplay | None) -> None:
        self.activities: list[_Activity] = []
        self._display, self._lock, self._ended = display, threading.Lock(), threading.Event()
        self._quiet_until = 0.0

    def start(self) -> None:
        if self._display:
            with suppress(RuntimeError):  # There is no room for a thread.
                threading.Thread(target=copy_context().run, args=[self._tick], daemon=True).start()

    def end(self) -> None:
        self._ended.set()
        self.clear()

    def clear(self) -> None:
        with self._lock, suppress(OSError, ValueError):
            if self._display:
                self._quiet_until = time.monotonic() + self._display.delay
                self._display.clear()

    def _tick(self) -> None:
        assert self._display
        self._ended.wait(self._display.delay)
        while not self._ended.is_set():
            with self._lock, suppress(OSError, ValueError):  # The stream may have been closed.
                if time.monotonic() >= self._quiet_until and not self._ended.is_set():
                    if status := _status(list(self.activities)):
                        self._display.show(status)
                    else:
                        self._display.clear()
            self._ended.wait(_SECONDS_BETWEEN_UPDATES)


def _status(activities: Sequence[_Activity]) -> ProgressStatus | None:
    """It names the innermost activity, and those outer ones that have more to say than their title."""
    texts = [each.text() for each in activities if each.detail or each is activities[-1]]
    if not texts or None in texts:
        return None
    now, innermost = time.monotonic(), activities[-1]
    text = f"meshdsl: {', '.join(map(str, texts))} ({now - activities[0].began:.0f} s)"
    return ProgressStatus(text, innermost.title, now - innermost.began)


_WAIT: ContextVar[_Wait | None] = ContextVar("wait", default=None)
_FORWARD: ContextVar[Callable[[str], None] | None] = ContextVar("forward", default=None)


@contextmanager
def activity(title: str, detail: Detail = "", *, shown: bool = True) -> Iterator[None]:
    """A stage of work. Whether the outermost one is `shown` decides for all inside it."""
    outer = _WAIT.get()
    wait = outer or _Wait(choose_display() if shown and os.environ.get(PROGRESS) != "off" else None)
    token, depth = _WAIT.set(wait), len(wait.activities)
    try:
        wait.activities.append(_Activity(title, detail))
        if not outer:
            wait.start()
        yield
    finally:
        _WAIT.reset(token)
        del wait.activities[depth:]
        if not outer:
            wait.end()


def note_progress(detail: str) -> None:
    """Notes how far the innermost activity has come, and ends it if its time is up."""
    if forward := _FORWARD.get():
        forward(detail)
    if wait := _WAIT.get():
        wait.activities[-1].detail = detail
    check_deadline()


def with_progress(items: Sequence[Item], noun: str) -> Iterator[Item]:
    """Notes each item as its turn comes."""
    for number, item in enumerate(items, 1):
        note_progress(f"{noun} {number:,} of {len(items):,}")
        yield item


def check_deadline() -> None:
    if not seconds_left():
        wait = _WAIT.get()
        state = f"It was still {wait.activities[-1].title}. " if wait else ""
        raise overrun(f"{state}Give it more time.")


def forward_progress(receiver: Callable[[str], None]) -> None:
    """For a child process, whose parent shows its progress."""
    _FORWARD.set(receiver)


def clear_progress() -> None:
    """Makes way for other output. The progress comes back after its usual delay."""
    if wait := _WAIT.get():
        wait.clear()


os.register_at_fork(after_in_child=lambda: _WAIT.set(None))
