"""What tracing a loop and tracing a branch have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from meshdsl.errors import Error
from meshdsl.frontends.numpy.arrays import cast
from meshdsl.frontends.numpy.frames import here
from meshdsl.frontends.numpy.recording import DATA, Origins, current, recording_call, uncatchable
from meshdsl.frontends.numpy.storage import CapturingBlock
from meshdsl.scalar.expressions import Scalar
from meshdsl.tensor.dtypes import BOOL
from meshdsl.tensor.facts import current_facts
from meshdsl.tensor.ir import Value


class RegionTracer:
    def __init__(self, call: str, origins: Origins = frozenset([DATA])) -> None:
        self._call, self._location, self._trace, self._origins = call, here(), current(), origins

    def _block(self, *facts: Scalar, is_loop: bool = False) -> CapturingBlock:
        return CapturingBlock(
            facts=(*current_facts(), *facts),
            location=self._location,
            origins=self._origins,
            is_loop=is_loop,
            conditions=facts,
        )

    @contextmanager
    def _recording(self) -> Iterator[None]:
        """For the ops that belong to the call itself, and not to the user's code inside it."""
        with recording_call(self._call, self._location):
            self._trace.origins = self._origins
            yield

    def _refuse(self, message: str) -> NoReturn:
        raise uncatchable(Error(f"{message}.", self._location))

    def _condition(self, answer: Any) -> Value:
        with self._recording():
            flag = cast(answer, BOOL)
            if flag.size != 1:
                self._refuse(f"the condition has the shape {flag.shape}. Reduce it with .any() or .all()")
            value: Value = flag.reshape(()).value()
        return value
