"""The pass manager of all IRs: it times named passes, and verifies and prints the IR after each."""

import atexit
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from meshdsl.errors import suggest
from meshdsl.support.progress import clear_progress, note_progress

IR = TypeVar("IR")

PRINT_IR = "MESHDSL_PRINT_IR"
"""`all`, or names of stages and passes with commas between."""
VERIFY_IR = "MESHDSL_VERIFY_IR"


class InvalidIR(AssertionError):
    """A verifier's finding. It is a fault of meshdsl, never of the user's program."""


def expect(holds: bool, finding: str) -> None:
    if not holds:
        raise InvalidIR(finding)


class Dump(NamedTuple):
    stage: str
    after: str
    seconds: float
    text: str


_RECORDED: ContextVar[list[Dump] | None] = ContextVar("dumps", default=None)
_HEADING = re.compile(r"^// ----- (\S+) IR after (\S+) ", re.MULTILINE)
_names_run: dict[str, None] = {}
_last_printed: Dump | None = None


@contextmanager
def recorded_dumps() -> Iterator[list[Dump]]:
    """Collects the IR after every pass that runs inside."""
    dumps: list[Dump] = []
    token = _RECORDED.set(dumps)
    try:
        yield dumps
    finally:
        _RECORDED.reset(token)


def forward_dumps(text: str) -> None:
    """Prints what the passes of a child process have printed."""
    _names_run.update((name, None) for names in _HEADING.findall(text) for name in names)
    clear_progress()
    print(text, end="", file=sys.stderr, flush=True)


def _print(dump: Dump) -> None:
    global _last_printed
    last, _last_printed = _last_printed, dump
    is_unchanged = last and last.after != dump.after and last.text == dump.text
    clear_progress()
    heading = f"// ----- {dump.stage} IR after {dump.after} ({1e3 * dump.seconds:.1f} ms) -----"
    print(heading, "// unchanged" if is_unchanged else dump.text, sep="\n", file=sys.stderr, flush=True)


def _requested_names() -> list[str]:
    return os.environ.get(PRINT_IR, "").replace(",", " ").split()


@atexit.register
def _warn_of_unmatched_names() -> None:
    """Only at the end is it known which passes run."""
    for name in _requested_names():
        if _names_run and name != "all" and name not in _names_run:
            advice = suggest(name, _names_run)
            print(
                f'meshdsl: {PRINT_IR} has "{name}", but no such stage or pass ran. {advice}', file=sys.stderr
            )


@dataclass(frozen=True)
class Stage(Generic[IR]):
    """An IR, by its name, its printer and its verifier."""

    name: str
    show: Callable[[IR], str]
    verify: Callable[[IR], None]

    def run(self, name: str, make: Callable[[], IR]) -> IR:
        """Runs one pass, which may also be the conversion from the stage before."""
        note_progress(name)
        start = time.perf_counter()
        result = make()
        self.report(name, time.perf_counter() - start, result)
        return result

    def report(self, name: str, seconds: float, result: IR) -> None:
        """Prints and verifies what a pass has made, as far as that is asked for."""
        _names_run.update(dict.fromkeys((self.name, name)))
        is_printed = not {"all", self.name, name}.isdisjoint(_requested_names())
        if is_printed:
            _print(Dump(self.name, name, seconds, self.show(result)))
        if (dumps := _RECORDED.get()) is not None:
            dumps.append(Dump(self.name, name, seconds, self.show(result)))
        if is_printed or os.environ.get(VERIFY_IR):
            try:
                self.verify(result)
            except InvalidIR as finding:
                raise InvalidIR(f"The {self.name} IR is invalid after {name}: {finding}") from finding

    def run_all(self, passes: Mapping[str, Callable[[IR], IR]], program: IR) -> IR:
        for name, transform in passes.items():
            program = self.run(name, partial(transform, program))
        return program
