"""Figures of sweeps: lines, crossovers, scaling, bars, and time against memory."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import cycle, pairwise
from numbers import Real
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Annotation
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator
from matplotlib.transforms import Bbox

from meshdsl.errors import Error, caller
from meshdsl.report.figures import style
from meshdsl.report.figures.labels import short
from meshdsl.report.figures.style import COMMUNICATION, COMPUTE, INK, MUTED, PALETTE, canvas, heading
from meshdsl.report.sweeps.columns import Row, percentage
from meshdsl.report.sweeps.kinds import MessageSweep, Scaling
from meshdsl.report.sweeps.table import Table
from meshdsl.report.text import counted, size

_MOST_TICKS = 11
_MOST_LETTERS_ON_AN_AXIS = 70
_MOST_BARS = 24
_MOST_LABELS = 12
_BELOW, _ABOVE, _RIGHT = (0, -11, "center"), (0, 6, "center"), (5, -2, "left")
_WIDEST_LINEAR_RANGE = 7
"""Values that differ by a greater factor get a logarithmic axis."""


def lines(table: Table, x: str | None, y: str, by: str | None, ax: Axes | None) -> Figure:
    x = x or next((name for name in table.parameters if _varies(table, name)), table.parameters[0])
    others = [by] if by else [name for name in table.parameters if name != x and _varies(table, name)]
    series = defaultdict(list)
    for row in _rows_with(table, y, x):
        series[_label(table, row, others)].append(row)
    with canvas(ax) as (figure, ax):
        places = _x_axis(ax, table, x)
        # Lines often coincide, so each lets the others show through.
        looks = zip(cycle("osD^v"), cycle(["-", "--", ":"]), strict=False)
        for (label, rows), (marker, dashes) in zip(series.items(), looks, strict=False):
            points = sorted((places[row[x]], row[y]) for row in rows)
            ax.plot(*zip(*points, strict=True), marker=marker, ls=dashes, mfc="none", label=label)
        _y_axis(ax, table, y, table.column(y))
        _mark_refusals(ax, table, x, places)
        heading(ax, f"{table.columns[y].heading.capitalize()} against {table.columns[x].heading}")
        _legend(ax)
    return figure


def crossovers(table: MessageSweep, y: str, ax: Axes | None) -> Figure:
    rows, runs = sorted(_rows_with(table, y), key=lambda row: row["nbytes"]), table.crossovers.rows
    winners = dict(zip(dict.fromkeys(run["algorithm"] for run in runs), cycle(PALETTE), strict=False))
    with canvas(ax) as (figure, ax):
        _x_axis(ax, table, "nbytes")
        others = zip(cycle(PALETTE[len(winners) :] or PALETTE), cycle(["--", ":", "-."]), strict=False)
        for name in dict.fromkeys([*winners, *(row["algorithm"] for row in rows)]):
            colour, dashes = (winners[name], "-") if name in winners else next(others)
            look: dict[str, Any] = {"lw": 2, "zorder": 3} if name in winners else {"lw": 1, "alpha": 0.8}
            points = [(row["nbytes"], row[y]) for row in rows if row["algorithm"] == name]
            marker = "o" if len(points) == 1 else ""
            ax.plot(*zip(*points, strict=True), color=colour, ls=dashes, marker=marker, label=name, **look)
        if y == "seconds":
            bounds = {row["nbytes"]: row["lower_bound"] for row in rows}
            ax.plot(list(bounds), list(bounds.values()), color=INK, lw=0.6, label="lower bound")
        borders = [math.sqrt(one["largest"] * other["smallest"]) for one, other in pairwise(runs)]
        ends = ax.get_xlim()
        for run, (start, stop) in zip(runs, pairwise([ends[0], *borders, ends[1]]), strict=True):
            ax.axvspan(start, stop, color=style.tint(winners[run["algorithm"]], 0.13), lw=0, zorder=0)
        ax.set_xlim(ends)
        _y_axis(ax, table, y, table.column(y))
        heading(ax, table.title, "The background has the colour of the fastest algorithm")
        _legend(ax)
    return figure


def scaling(table: Scaling, y: str, ax: Axes | None) -> Figure:
    rows = _rows_with(table, y)
    ranks, seconds = ([row[name] for row in rows] for name in ("ranks", y))
    ideal = [row["seconds"] * row["efficiency"] for row in rows]
    with canvas(ax) as (figure, ax):
        places = _x_axis(ax, table, "ranks")
        ax.plot(ranks, seconds, color=INK, marker="o", markersize=4, zorder=4, label="a call")
        shown = [*seconds, *ideal]
        for name, colour in [("compute_seconds", COMPUTE), ("communication_seconds", COMMUNICATION)]:
            # A part that is next to nothing would squeeze the rest of the picture.
            part = [row[name] if row[name] > min(ideal) / 20 else np.nan for row in rows]
            if not np.isnan(part).all():
                ax.plot(ranks, part, color=colour, marker=".", label=table.columns[name].heading)
                shown += [] if table.is_weak else [np.nanmin(part)]
        ax.plot(ranks, ideal, color=MUTED, ls="--", lw=1, label="ideal")
        for row in rows[:: math.ceil(len(rows) / _MOST_LABELS)]:
            _note(ax, percentage(row["efficiency"]), row["ranks"], row["seconds"])
        _y_axis(ax, table, "seconds", shown)
        _mark_refusals(ax, table, "ranks", places)
        heading(
            ax,
            "Weak scaling" if table.is_weak else "Strong scaling",
            f"Each point has its efficiency, which is 50% or more up to {counted(table.limit(), 'rank')}",
        )
        _legend(ax)
    return figure


def bars(table: Table, y: str, ax: Axes | None) -> Figure:
    rows = _rows_with(table, y)[:_MOST_BARS]
    seconds, computing = (np.array([row[name] for row in rows]) for name in ("seconds", "compute_seconds"))
    with canvas(ax, height=1.1 + 0.22 * len(rows)) as (figure, ax):
        places = np.arange(len(rows))
        ax.barh(places, computing, color=COMPUTE, label="computing")
        exposed = ax.barh(
            places, seconds - computing, left=computing, color=COMMUNICATION, label="communicating"
        )
        ax.bar_label(exposed, list(map(style.duration, seconds)), padding=3, color=MUTED, fontsize=7.5)
        ax.set_yticks(places, [_label(table, row, table.parameters) for row in rows])
        ax.set_ylim(len(rows) - 0.4, -0.6)
        ax.set_xlim(0, 1.12 * seconds.max() or 1)
        style.time_axis(ax.xaxis)
        heading(ax, "Time of a call", f"The first {len(rows)} of {len(table)}" * (len(table) > len(rows)))
        _legend(ax)
    return figure


def time_against_memory(table: Table, ax: Axes | None) -> Figure:
    rows = sorted(_rows_with(table, "seconds", "memory"), key=lambda row: (row["memory"], row["seconds"]))
    front: list[Row] = []
    for row in rows:
        if not front or row["seconds"] < front[-1]["seconds"] * (1 - 1e-6):
            front.append(row)
    dominated = [row for row in rows if row not in front]
    with canvas(ax) as (figure, ax):
        for group, look in [
            (front, {"color": COMPUTE, "drawstyle": "steps-post", "label": "Pareto front", "zorder": 3}),
            (dominated, {"color": MUTED, "ls": "", "alpha": 0.5, "label": "dominated"}),
        ]:
            if group:
                memory, seconds = ([row[name] for row in group] for name in ("memory", "seconds"))
                ax.plot(memory, seconds, marker="o", markersize=5, **look)  # type: ignore[arg-type]
        if _is_wide(table.column("memory")):
            ax.set_xscale("log", base=2)
        ax.margins(x=0.15)
        ax.set_xlabel(table.columns["memory"].heading)
        style.size_axis(ax.xaxis)
        _y_axis(ax, table, "seconds", table.column("seconds"), from_zero=False)
        names = [name for name in table.parameters if _varies(table, name)] or table.parameters
        _label_apart(
            ax, [(_label(table, row, names), row["memory"], row["seconds"]) for row in front + dominated]
        )
        heading(ax, "Time against memory")
        _legend(ax)
    return figure


def _rows_with(table: Table, figure: str, *others: str) -> list[Row]:
    columns = [table.column(name) for name in (figure, *others)]
    rows = [row for row, *values in zip(table.rows, *columns, strict=True) if None not in values]
    if not rows or not all(isinstance(row[figure], Real) for row in rows):
        raise Error(f'"{figure}" has no numbers to plot. Print the table to see what it holds.', caller())
    return rows


def _varies(table: Table, name: str) -> bool:
    return len(set(map(repr, table.column(name)))) > 1


def _label(table: Table, row: Row, names: Sequence[str]) -> str:
    for name in names:
        table.column(name)
    return ", ".join(
        short(row[name], 48)
        if isinstance(row[name], str)
        else f"{table.columns[name].heading}={table.show(name, row[name])}"
        for name in names
    )


def _is_wide(values: Sequence[Any]) -> bool:
    numbers = [each for each in values if each is not None]
    return bool(min(numbers) > 0 and max(numbers) > _WIDEST_LINEAR_RANGE * min(numbers))


def _x_axis(ax: Axes, table: Table, name: str) -> dict[Any, float]:
    """Put ticks at the column's values, and return each value's position. Text is spaced evenly."""
    values = [each for each in dict.fromkeys(table.column(name)) if each is not None]
    if all(isinstance(each, Real) for each in values):
        places = {each: float(each) for each in sorted(values)}
        if _is_wide(values):
            ax.set_xscale("log")
    else:
        places = {each: float(at) for at, each in enumerate(values)}
    ends = ax.xaxis.get_transform().transform(np.array(list(places.values())))
    ticks, last = {}, -math.inf
    for (value, place), end in zip(places.items(), ends, strict=True):
        if end - last >= np.ptp(ends) / _MOST_TICKS:
            ticks[place], last = short(_shown(table, name, value)), end
    ax.set_xticks(list(ticks), list(ticks.values()))
    if len(ticks) * max(map(len, ticks.values())) > _MOST_LETTERS_ON_AN_AXIS:
        ax.set_xticks(list(ticks), list(ticks.values()), rotation=30, ha="right")
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set_xlabel(table.columns[name].heading)
    return places


def _y_axis(ax: Axes, table: Table, name: str, values: Sequence[Any], from_zero: bool = True) -> None:
    axis: Axis = ax.yaxis
    if _is_wide(values):
        ax.set_yscale("log")
        ax.margins(y=0.08)
        decades = np.ptp(np.log10(ax.get_ylim()))
        axis.set_major_locator(LogLocator(subs=(1,) if decades > 2.5 else (1, 2, 5)))
    else:
        numbers = [each for each in values if each is not None]
        low, high = (0 if from_zero else 0.94 * min(numbers)), (1.12 if from_zero else 1.06) * max(numbers)
        ax.set_ylim(min(low, 1.12 * min(numbers)), max(0, high) or 1)
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: _shown(table, name, value) if value else "0"))
    if table.columns[name].show is size:
        style.size_axis(axis)
    ax.set_ylabel(table.columns[name].heading)
    ax.grid(axis="y")


def _shown(table: Table, name: str, value: Any) -> str:
    return style.with_mu(table.show(name, value))


def _mark_refusals(ax: Axes, table: Table, x: str, places: dict[Any, float]) -> None:
    if refused := [places[row[x]] for row in table.rows if row.get("reason") and row[x] is not None]:
        heights, transform = [0.04] * len(refused), ax.get_xaxis_transform()
        ax.plot(refused, heights, "x", color=style.ALERT, transform=transform, label="doesn't fit")


def _note(ax: Axes, text: str, x: float, y: float, side: tuple[int, int, str] = _ABOVE) -> Annotation:
    return ax.annotate(
        text, (x, y), side[:2], textcoords="offset points", ha=side[2], color=MUTED, fontsize=7
    )


def _label_apart(ax: Axes, points: Sequence[tuple[str, float, float]]) -> None:
    """Each label goes on the first side of its point that is free, or is left out."""
    ax.autoscale_view()
    taken = [Bbox([at, at]).padded(3) for at in ax.transData.transform([point[1:] for point in points])]
    for point in points[:_MOST_LABELS]:
        for side in (_BELOW, _ABOVE, _RIGHT):
            box = (note := _note(ax, *point, side)).get_window_extent()
            if not box.count_overlaps(taken):
                taken.append(box)
                break
            note.remove()


def _legend(ax: Axes) -> None:
    style.legend(ax, list(zip(*ax.get_legend_handles_labels(), strict=True)))
