"""A time axis on which a loop's summarised iterations take little room."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, MaxNLocator

from meshdsl.report.figures.style import MUTED, time_axis
from meshdsl.report.timeline import Timeline
from meshdsl.support.element_types import Floats

_ROOM_FOR_SUMMARIES = 0.25
"""As a fraction of the time that is shown in detail."""
_MOST_BREAKS = 4
_LEAST_TICK_GAP = 0.11


def summaries(timeline: Timeline) -> list[tuple[float, float, str]]:
    """The start, the stop and the name of each, while all ranks are in it."""
    found = [
        (float(timeline.starts[at].max()), float(timeline.stops[at].min()), timeline.spans[at].name)
        for at in np.flatnonzero(timeline.activities == "summary")
    ]
    return sorted(each for each in found if each[0] < each[1])


def set_time_axis(ax: Axes, seconds: float, squeezed: list[tuple[float, float, str]]) -> None:
    """Compress the `squeezed` intervals by the axis's scale, so that data stays in seconds."""
    seconds = seconds or 1e-6
    knots = np.maximum.accumulate([0, *(time for each in squeezed for time in each[:2]), seconds])
    lengths = np.diff(knots)
    if squeezed and (detailed := lengths[::2].sum()):
        lengths[1::2] *= min(1, _ROOM_FOR_SUMMARIES * detailed / lengths[1::2].sum())
        places = np.append(0, lengths.cumsum()) / lengths.sum()
        functions: Any = (lambda x: np.interp(x, knots, places), lambda x: np.interp(x, places, knots))
        ax.set_xscale("function", functions=functions)
        time_axis(ax.xaxis)
        ax.xaxis.set_major_locator(FixedLocator(_ticks(knots, places)))
        for start, stop, _ in squeezed if lengths.sum() < seconds and len(squeezed) <= _MOST_BREAKS else ():
            mark: dict[str, Any] = {
                "marker": [(-0.5, -1), (0.5, 1)],
                "color": MUTED,
                "markersize": 6,
                "linewidth": 0,
            }
            times = start + (stop - start) * np.array([0.48, 0.52])
            ax.plot(times, [0, 0], transform=ax.get_xaxis_transform(), clip_on=False, gid="break", **mark)
    else:
        time_axis(ax.xaxis)
    ax.set_xlim(0, seconds)


def _ticks(knots: Floats, places: Floats) -> list[float]:
    """The two ends, round times before the first summary, and the summaries' ends where there is room."""
    early = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(0, knots[1])
    kept: dict[float, float] = {}
    for time in [0, knots[-1], *(each for each in early if 0 < each <= knots[1]), *knots]:
        place = float(np.interp(time, knots, places))
        if all(abs(place - other) > _LEAST_TICK_GAP for other in kept.values()):
            kept[float(time)] = place
    return sorted(kept)
