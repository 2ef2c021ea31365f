"""When each rank computes, communicates and waits."""

import math
import textwrap

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from meshdsl.report.figures.labels import FittedLabel, short
from meshdsl.report.figures.panels import rectangles
from meshdsl.report.figures.style import (
    COMMUNICATION,
    COMPUTE,
    FAINT,
    INK,
    MUTED,
    PALETTE,
    canvas,
    duration,
    heading,
    legend,
)
from meshdsl.report.figures.time_axis import set_time_axis, summaries
from meshdsl.report.timeline import MUCH_WAITING, Timeline
from meshdsl.spmd.analysis.clocks import Activity
from meshdsl.support.element_types import Floats, Integers

SUMMARY = "#f1f3f5"

_LOOKS: dict[Activity, tuple[str, str]] = {
    "compute": ("computing", COMPUTE),
    "communication": ("communicating", COMMUNICATION),
    "overlapped": ("overlapped", PALETTE[3]),
    "waiting": ("waiting", FAINT),
}
_MOST_LANES = 16
"""Up to this many ranks have a lane each. Beyond it, neighbours that do the same share a bar."""
_MOST_BARS = 30_000
_MOST_VECTORS = 5000
_MOST_NAMED = 160


def height(timeline: Timeline) -> float:
    return float(np.clip(0.26 * timeline.ranks, 0.6, 2.2))


def draw(timeline: Timeline, ax: Axes | None = None) -> Figure:
    with canvas(ax, height=height(timeline) + 0.8) as (figure, ax):
        spans, near, far, stride = _bars(timeline)
        activities, lanes = timeline.activities[spans], timeline.ranks <= _MOST_LANES
        overlapped = activities == "overlapped"
        top = _make_room(near, far, overlapped, timeline.ranks)
        key: list[tuple[Artist, str]] = []
        for activity, (words, colour) in _LOOKS.items():
            if (chosen := activities == activity).any():
                bars = rectangles(near[chosen], far[chosen], facecolors=colour, gid=activity)
                bars.set(linewidth=0, antialiased=lanes, rasterized=len(spans) > _MOST_VECTORS)
                ax.add_collection(bars)
                key.append((Patch(facecolor=colour), words))
        # Lines part one span from the next, but would hide slivers.
        wide = (far - near)[:, 0] > timeline.detailed_seconds / 60
        if lanes and wide.any():
            ax.vlines(far[wide, 0], near[wide, 1], far[wide, 1], "white", linewidth=0.6)
        _name_spans(ax, timeline, spans, near, far)
        if timeline.critical_path and timeline.bubble_fraction > MUCH_WAITING:
            key.append((_draw_critical_path(ax, timeline), "critical path"))
        for start, stop, name in (squeezed := summaries(timeline)):
            ax.axvspan(start, stop, facecolor=SUMMARY, gid="summary")
            wordings = (textwrap.fill(short(name, 60), width) for width in (16, 10))
            FittedLabel(ax, (start, -0.5), (stop - start, timeline.ranks), *wordings, "…", color=MUTED)
        set_time_axis(ax, max(timeline.seconds, timeline.stops.max(initial=0)), squeezed)
        step = 1 if timeline.ranks <= _MOST_LANES else 2 ** math.ceil(math.log2(timeline.ranks / 8))
        ax.set(ylim=(timeline.ranks - 0.5, top), yticks=range(0, timeline.ranks, step), ylabel="rank")
        ax.spines["left"].set_visible(False)
        ax.tick_params(axis="y", length=0 if lanes else 2.5)
        source = "measured" if timeline.measured else "predicted"
        title = f"{short(timeline.name)}: {duration(timeline.seconds)} a call, {source}"
        heading(ax, title, _shares(timeline) + f" One rank in {stride} is shown." * (stride > 1))
        legend(ax, key)
    return figure


def _bars(timeline: Timeline) -> tuple[Integers, Floats, Floats, int]:
    """Each bar's span and two corners, and the stride between the ranks that are drawn."""
    stride = 1
    while True:
        starts, stops = timeline.starts[:, ::stride], timeline.stops[:, ::stride]
        begins = np.ones((len(starts), starts.shape[1] + 1), bool)
        if timeline.ranks > _MOST_LANES:
            begins[:, 1:-1] = (np.diff(starts) != 0) | (np.diff(stops) != 0)
        (spans, first), (_, last) = begins[:, :-1].nonzero(), begins[:, 1:].nonzero()
        near = np.c_[starts[spans, first], first * stride - 0.5]
        far = np.c_[stops[spans, first], np.minimum((last + 1) * stride, timeline.ranks) - 0.5]
        kept = far[:, 0] > near[:, 0]
        if kept.sum() <= _MOST_BARS or stride * _MOST_LANES >= timeline.ranks:
            return spans[kept], near[kept], far[kept], stride
        stride *= 2


def _name_spans(ax: Axes, timeline: Timeline, spans: Integers, near: Floats, far: Floats) -> None:
    """Label the spans in each lane. Without lanes, label each once, at its median times."""
    if timeline.ranks > _MOST_LANES:
        spans = np.arange(len(timeline.spans))
        near, far = (
            np.c_[np.median(times, axis=1), np.full(len(spans), edge - 0.5)]
            for times, edge in ((timeline.starts, 0), (timeline.stops, timeline.ranks))
        )
    named = np.flatnonzero(np.isin(timeline.activities[spans], ["compute", "communication"]))
    for at in named[np.argsort((near - far)[named, 0], kind="stable")[:_MOST_NAMED]]:
        activity, name, _ = timeline.spans[spans[at]]
        wordings = short(name, 48), short(name.rsplit(" of ", 1)[0])
        ink = "white" if activity == "compute" else INK
        FittedLabel(ax, near[at], far[at] - near[at], *wordings, color=ink, gid="span")


def _draw_critical_path(ax: Axes, timeline: Timeline) -> Line2D:
    """Along the upper edges of its bars, clear of their names."""
    spans, ranks = np.array(timeline.critical_path).T
    times = np.c_[timeline.starts[spans, ranks], timeline.stops[spans, ranks]].ravel()
    (line,) = ax.plot(times, ranks.repeat(2) - 0.42, color=INK, linewidth=1.2, gid="critical path")
    return line


def _make_room(near: Floats, far: Floats, overlapped: np.ndarray, ranks: int) -> float:
    """Move overlapped exchanges under each lane, or into one above all. Returns the top of the axes."""
    if ranks > _MOST_LANES:
        near[overlapped, 1], far[overlapped, 1] = -0.5 - 0.07 * ranks, -0.5 - 0.015 * ranks
        return float(near[:, 1].min(initial=-0.5))
    near[:, 1] += np.where(overlapped, 0.72, 0.08)
    far[:, 1] -= np.where(overlapped, 0.08, 0.3 if overlapped.any() else 0.08)
    return -0.5


def _shares(timeline: Timeline) -> str:
    means = {
        words: float(timeline.totals[activity].mean())
        for activity, (words, _) in _LOOKS.items()
        if activity in timeline.totals
    }
    parts = [f"{duration(seconds)} {words}" for words, seconds in means.items() if seconds]
    return f"A rank's mean: {', '.join(parts)}." if parts else "Nothing takes any time."
