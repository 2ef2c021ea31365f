"""Memory use during a call."""

from collections import Counter
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from meshdsl.report.figures.labels import short
from meshdsl.report.figures.style import ALERT, INK, PALETTE, canvas, heading, legend, size_axis, tint
from meshdsl.report.figures.time_axis import set_time_axis, summaries
from meshdsl.report.figures.timelines import SUMMARY
from meshdsl.report.memory import MemoryUse
from meshdsl.report.text import size
from meshdsl.report.timeline import Timeline

_MOST_TENSORS_NAMED = 4


def draw(memory: MemoryUse, timeline: Timeline | None = None, ax: Axes | None = None) -> Figure:
    """Given a timeline, the figure shares its time axis."""
    times, held = np.append(memory.times, memory.seconds), np.vstack([memory.nbytes, memory.nbytes[-1]])
    rank = int((held.max(axis=0) / memory.capacity).argmax())
    least = int(held.max(axis=0).argmin())
    peak, capacity = int(held[:, rank].max()), float(memory.capacity[rank])
    with canvas(ax, height=2.4) as (figure, ax):
        for start, stop, _ in (squeezed := summaries(timeline) if timeline else []):
            ax.axvspan(start, stop, facecolor=SUMMARY, gid="summary")
        ax.fill_between(times, held[:, rank], step="post", color=PALETTE[2], alpha=0.2, linewidth=0)
        key: list[tuple[Artist, str]] = []

        def line(which: int, word: str, **look: Any) -> None:
            (drawn,) = ax.step(times, held[:, which], where="post", gid=word, **look)
            key.append((drawn, f"rank {which}, {word}"))

        line(rank, "fullest", color=PALETTE[2], linewidth=1.3, clip_on=False)
        others = {int(held.max(axis=0).argmax()): "most", least: "least"}
        for (other, word), dashes in zip(others.items(), (":", "--"), strict=False):
            if (held[:, other] != held[:, rank]).any():
                line(other, word, color=tint(INK, 0.7), linewidth=0.8, linestyle=dashes)
        when = times[held[:, rank].argmax()]
        (dot,) = ax.plot(when, peak, "o", color=INK, markersize=3.5, clip_on=False, gid="peak")
        key.append((dot, "peak"))
        top = float(held.max())
        if capacity <= 2 * top:
            key.append((ax.axhline(capacity, color=ALERT, linewidth=0.9, gid="capacity"), "its capacity"))
            top = max(top, capacity)
        ax.set_ylim(0, 1.1 * top or 1)
        ax.grid(axis="y")
        size_axis(ax.yaxis)
        set_time_axis(ax, memory.seconds, squeezed)
        heading(ax, f"Memory: {size(peak)} of {size(capacity)} on the fullest rank", _at_peak(memory, rank))
        legend(ax, key)
    return figure


def _at_peak(memory: MemoryUse, rank: int) -> str:
    held = Counter[str]()
    for name, nbytes in memory.at_peak(rank):
        held[name] += nbytes
    parts = [f"{short(name, 16)} {size(nbytes)}" for name, nbytes in held.most_common(_MOST_TENSORS_NAMED)]
    more = f" and {len(held) - len(parts)} more" * (len(held) > len(parts))
    return f"At the peak: {', '.join(parts)}{more}." if parts else ""
