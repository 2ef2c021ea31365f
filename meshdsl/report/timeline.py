"""What each rank does and when, predicted or measured: as arrays, and as a Chrome trace."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from meshdsl.report.text import counted, seconds
from meshdsl.spmd.analysis.clocks import Activity
from meshdsl.support import outputs
from meshdsl.support.display import Plottable
from meshdsl.support.element_types import Floats
from meshdsl.support.terminal import printable

MUCH_WAITING = 0.1
"""Above this part of the ranks' time, reports point out the critical path."""
_MOST_EVENTS = 500_000
"""In a trace: about 65 MB. Above it, the trace has an even sample of the ranks."""


class Span(NamedTuple):
    activity: Activity
    name: str
    details: Mapping[str, str | float | bool]


@dataclass(frozen=True, eq=False, repr=False)
class Timeline(Plottable):
    """A sequence of spans that all ranks go through, each at its own times.

    Example:
        >>> plan.timeline.spans[0].activity, plan.timeline.seconds == plan.cost.seconds
        ('compute', True)
    """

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
    """Each rank's seconds by activity, including the time inside summaries."""
    critical_path: tuple[tuple[int, int], ...] = ()
    """The spans that the end waits for, in order: each one's position, and its rank. Only predicted."""

    @property
    def ranks(self) -> int:
        """The number of ranks."""
        return len(self.hosts)

    @cached_property
    def activities(self) -> NDArray[np.str_]:
        """Each span's activity."""
        return np.array([span.activity for span in self.spans], dtype=np.str_)

    @property
    def bubble_fraction(self) -> float:
        """The part of all ranks' time in which they wait."""
        return float(self.totals["waiting"].mean()) / self.seconds if self.seconds else 0.0

    @property
    def detailed_seconds(self) -> float:
        """When all ranks have reached the first summary."""
        return float(self.starts[self.activities == "summary"].max(axis=1).min(initial=self.seconds))

    def _picture(self) -> tuple[object, ...]:
        return "timelines", self

    def write_trace(self, path: str | PathLike[str]) -> None:
        """Write a file in Chrome's Trace Event Format, which Perfetto opens.

        Args:
            path: The file. In it, each host is a process and each rank a thread.

        Example:
            >>> plan.timeline.write_trace("predicted.json")
        """
        outputs.write_text(path, outputs.TRACE, trace_text(self))

    def __repr__(self) -> str:
        return (
            f"<{'Measured' if self.measured else 'Predicted'} timeline of {printable(self.name)}: "
            f"{counted(len(self.spans), 'span')} on {counted(self.ranks, 'rank')}, {seconds(self.seconds)}>"
        )


def trace_text(timeline: Timeline) -> Iterator[str]:
    ranks = _ranks_shown(timeline)
    about = {
        "program": timeline.name,
        "timeline": "measured" if timeline.measured else "predicted",
        "ranks": timeline.ranks,
        "ranks_shown": len(ranks),
    }
    yield '{"traceEvents": [\n'
    for at, event in enumerate(_events(timeline, ranks)):
        yield ",\n" * bool(at) + json.dumps(event, separators=(",", ":"), allow_nan=False)
    yield f'\n], "otherData": {json.dumps(about)}}}\n'


def _ranks_shown(timeline: Timeline) -> list[int]:
    """An even sample, with the rank that computes longest."""
    events = np.count_nonzero(timeline.stops > timeline.starts)
    count = max(timeline.ranks * _MOST_EVENTS // max(int(events), _MOST_EVENTS), 1)
    spread = np.linspace(0, timeline.ranks - 1, count).round().astype(int).tolist()
    return sorted({*spread, int(timeline.totals["compute"].argmax())})


def _events(timeline: Timeline, ranks: list[int]) -> Iterator[dict[str, object]]:
    # Viewers take 0 for the idle task, and a thread with its process's number for the main one.
    hosts = dict.fromkeys(timeline.hosts[rank] for rank in ranks)
    pids = {host: pid for pid, host in enumerate(hosts, 1)}
    for host, pid in pids.items():
        yield from _metadata("process", host, pid, pid)
    for rank in ranks:
        pid, tid = pids[timeline.hosts[rank]], len(pids) + 1 + 2 * rank
        yield from _metadata("thread", f"rank {rank}", pid, tid)
        if timeline.totals["overlapped"][rank]:
            yield from _metadata("thread", f"rank {rank}, background", pid, tid + 1)
        # The spans of a thread must not overlap, so both ends are rounded to the viewers' nanoseconds.
        starts, stops = (np.rint(1e9 * each[:, rank]).tolist() for each in (timeline.starts, timeline.stops))
        reached = {tid: 0.0, tid + 1: 0.0}
        for span, start, stop in zip(timeline.spans, starts, stops, strict=True):
            lane = tid + (span.activity == "overlapped")
            if stop > (start := max(start, reached[lane])):
                reached[lane] = stop
                yield {
                    "name": f"waiting {span.name}" if span.activity == "waiting" else span.name,
                    "cat": span.activity,
                    "ph": "X",
                    "ts": start / 1e3,
                    "dur": (stop - start) / 1e3,
                    "pid": pid,
                    "tid": lane,
                    "args": span.details,
                }


def _metadata(kind: str, name: str, pid: int, tid: int) -> Iterator[dict[str, object]]:
    common = {"ph": "M", "ts": 0, "pid": pid, "tid": tid}
    yield {"name": f"{kind}_name", **common, "args": {"name": name}}
    yield {"name": f"{kind}_sort_index", **common, "args": {"sort_index": tid}}
