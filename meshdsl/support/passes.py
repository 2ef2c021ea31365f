"""The pass manager of all IRs: it times named passes, and verifies and prints the IR after each."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Generic, NamedTuple, TypeVar

IR = TypeVar("IR")

PRINT_IR = "MESHDSL_PRINT_IR"
"""`all`, or names of stages and passes with commas between."""
VERIFY_IR = "MESHDSL_VERIFY_IR"


class InvalidIR(AssertionError):
    """A verifier's finding. It is a fault of meshdsl, never of the user's program."""


class Dump(NamedTuple):
    stage: str
    after: str
    seconds: float
    text: str


_RECORDED: ContextVar[list[Dump] | None] = ContextVar("dumps", default=None)


@contextmanager
def recorded_dumps() -> Iterator[list[Dump]]:
    """Collects the IR after every pass that runs inside."""
    dumps: list[Dump] = []
    token = _RECORDED.set(dumps)
    try:
        yield dumps
    finally:
        _RECORDED.reset(token)


@dataclass(frozen=True)
class Stage(Generic[IR]):
    """An IR, by its name, its printer and its verifier."""

    name: str
    show: Callable[[IR], str]
    verify: Callable[[IR], None]

    def run(self, name: str, make: Callable[[], IR]) -> IR:
        """Runs one pass, which may also be the conversion from the stage before."""
        start = time.perf_counter()
        result = make()
        self.report(name, time.perf_counter() - start, result)
        return result

    def report(self, name: str, seconds: float, result: IR) -> None:
        """Prints and verifies what a pass has made, as far as that is asked for."""
        is_printed = not {"all", self.name, name}.isdisjoint(os.environ.get(PRINT_IR, "").split(","))
        if is_printed:
            heading = f"// ----- {self.name} IR after {name} ({1e3 * seconds:.1f} ms) -----"
            print(heading, self.show(result), sep="\n", file=sys.stderr, flush=True)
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
