"""A plan's measured times and bytes, beside the predicted ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Self

from meshdsl.report.measurement import measured_timeline
from meshdsl.report.tables import TextTable
from meshdsl.report.text import seconds, size
from meshdsl.report.timeline import Timeline
from meshdsl.runtime.profiling import CallTiming, ExchangeTiming
from meshdsl.spmd.analysis.time import Communication, Cost

_NEVER_RUN = ExchangeTiming(runs=0, nbytes=0, seconds=0.0, waiting=0.0)


@dataclass(frozen=True)
class ExchangeProfile:
    """One exchange. Each figure is the total of its runs in one call."""

    tensor: str
    kind: str
    algorithm: str
    predicted_runs: int
    measured_runs: int
    predicted_bytes: int
    measured_bytes: int
    predicted_seconds: float
    measured_seconds: float
    """Counted from when all ranks have arrived. Unlike the prediction, it includes packing and arithmetic."""
    waiting_seconds: float
    """The longest that a rank waited for the others to arrive."""
    estimated: bool
    """The predicted runs depend on values at run time."""


@dataclass(frozen=True, repr=False)
class Profile:
    """The measured time of a call and of each exchange, beside the predictions. `plan.profile` makes one."""

    predicted_seconds: float
    measured_seconds: float
    steps: tuple[ExchangeProfile, ...]
    """In the order of `plan.communication`."""
    timeline: Timeline = field(compare=False)
    """The quickest instrumented call."""

    @classmethod
    def of(cls, name: str, communication: Sequence[Communication], cost: Cost, timing: CallTiming) -> Self:
        pairs = zip_longest(communication, timing.exchanges)
        steps = tuple(_step(predicted, measured or _NEVER_RUN) for predicted, measured in pairs)
        assert timing.recording
        return cls(
            cost.seconds, timing.seconds, steps, measured_timeline(name, communication, timing.recording)
        )

    @property
    def table(self) -> TextTable:
        """The exchanges as text, measured and predicted."""
        headings = ("tensor", "exchange", "algorithm", "runs", "sent", "time", "waiting")
        return TextTable(
            headings,
            list(map(_row, self.steps)),
            [step.measured_seconds for step in self.steps],
            foldable=["algorithm", "sent"],
        )

    def __repr__(self) -> str:
        whole = (
            f"One call took {seconds(self.measured_seconds)}; predicted: {seconds(self.predicted_seconds)}."
        )
        if not self.steps:
            return f"{whole} It has no exchanges."
        return f"{whole}\n\nExchanges, measured (predicted):\n{self.table.text()}"


def _step(predicted: Communication, measured: ExchangeTiming) -> ExchangeProfile:
    return ExchangeProfile(
        predicted.tensor,
        predicted.kind,
        predicted.algorithm,
        predicted_runs=predicted.count,
        measured_runs=measured.runs,
        predicted_bytes=predicted.count * predicted.nbytes,
        measured_bytes=measured.nbytes,
        predicted_seconds=predicted.count * predicted.seconds,
        measured_seconds=measured.seconds,
        waiting_seconds=measured.waiting,
        estimated=predicted.estimated,
    )


def _row(step: ExchangeProfile) -> tuple[str, ...]:
    about = "about " * step.estimated
    return (
        step.tensor,
        step.kind,
        step.algorithm,
        f"{step.measured_runs} ({about}{step.predicted_runs})",
        f"{size(step.measured_bytes)} ({about}{size(step.predicted_bytes)})",
        f"{seconds(step.measured_seconds)} ({about}{seconds(step.predicted_seconds)})",
        seconds(step.waiting_seconds),
    )
