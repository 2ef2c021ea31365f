"""What each rank does and when, as arrays. Predictions and measurements share this form."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from meshdsl.report.text import counted, seconds
from meshdsl.support import outputs
from meshdsl.support.display import Plottable
from meshdsl.support.element_types import Floats
from meshdsl.support.terminal import printable

Activity = Literal["compute", "communication", "waiting", "overlapped", "summary"]
"""An overlapped exchange lies beside the other spans, which never overlap. A summary stands for many."""

COUNTED: tuple[Activity, ...] = ("compute", "communication", "waiting", "overlapped")


class Span(NamedTuple):
    activity: Activity
    name: str
    details: Mapping[str, str | float | bool]


@dataclass(frozen=True, eq=False, repr=False)
class Timeline(Plottable):
    """All ranks go through the same spans, each at its own times."""

    name: str
    measured: bool
    seconds: float
    hosts: tuple[str, ...]
    """Each rank's node."""
    spans: tuple[Span, ...]
    starts: Floats
    """A row for each span, and a column for each rank."""
    stops: Floats
    """Equal to the start, where a rank has no part in a span."""
    totals: Mapping[Activity, Floats]
    """Each rank's seconds by activity, with those in summaries."""

    @property
    def ranks(self) -> int:
        return len(self.hosts)

    @cached_property
    def activities(self) -> NDArray[np.str_]:
        return np.array([span.activity for span in self.spans], dtype=np.str_)

    @property
    def detailed_seconds(self) -> float:
        """When the first summary starts."""
        return float(self.starts[self.activities == "summary"].min(initial=self.seconds))

    def _picture(self) -> tuple[object, ...]:
        return "timelines", self

    def write_trace(self, path: str | PathLike[str]) -> None:
        """Write a Chrome trace file, which Perfetto opens."""
        from meshdsl.report.trace import trace_text

        outputs.write_text(path, outputs.TRACE, trace_text(self))

    def __repr__(self) -> str:
        return (
            f"<{'Measured' if self.measured else 'Predicted'} timeline of {printable(self.name)}: "
            f"{counted(len(self.spans), 'span')} on {counted(self.ranks, 'rank')}, {seconds(self.seconds)}>"
        )
