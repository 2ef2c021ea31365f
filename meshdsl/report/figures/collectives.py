"""A collective's link loads, and the time of each algorithm."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from meshdsl.collectives.selection import Exchange
from meshdsl.report.figures import links
from meshdsl.report.figures.network_diagram import NetworkDiagram
from meshdsl.report.figures.style import (
    COMMUNICATION,
    INK,
    WIDTH,
    canvas,
    duration,
    heading,
    house_style,
    new_figure,
    time_axis,
    tint,
)
from meshdsl.report.links import LinkLoads

_WIDEST_LINEAR_RANGE = 30


def draw(exchange: Exchange, others: Sequence[Exchange], ax: Axes | None = None) -> Figure:
    """Its links' loads above its algorithms, or only the algorithms in the caller's axes."""
    if ax is not None:
        return _draw_algorithms(exchange, others, ax)
    network = exchange.network
    heights = [NetworkDiagram(network).height, 0.22 * (len(others) + 1)]
    with house_style():
        figure = new_figure(WIDTH, sum(heights) + 1.5)
        above, below = figure.subfigures(2, squeeze=False, height_ratios=np.add(heights, 0.7)).flat
        title = f"{exchange.kind} by {exchange.algorithm}: {duration(exchange.seconds)}"
        links.draw(LinkLoads.of([(exchange, 1)]), title, above.add_subplot())
        return _draw_algorithms(exchange, others, below.add_subplot())


def _draw_algorithms(exchange: Exchange, others: Sequence[Exchange], ax: Axes) -> Figure:
    algorithms = sorted([exchange, *others], key=lambda each: float(f"{each.seconds:.6g}"))
    times, bound = [each.seconds for each in algorithms], exchange.lower_bound
    with canvas(ax) as (figure, ax):
        colours = [tint(COMMUNICATION, 1 if each is exchange else 0.35) for each in algorithms]
        bars = ax.barh(range(len(algorithms)), times, 0.7, color=colours)
        ax.bar_label(bars, list(map(duration, times)), padding=3, fontsize=7.5)
        if bound:
            ax.axvline(bound, color=INK, linewidth=0.8, linestyle="--", gid="bound")
        ax.set_yticks(range(len(algorithms)), [each.algorithm for each in algorithms], color=INK)
        ax.set_ylim(len(algorithms) - 0.4, -0.6)
        ax.tick_params(axis="y", length=0)
        if times[-1] > _WIDEST_LINEAR_RANGE * times[0] > 0:
            ax.set_xscale("log")
            ax.set_xlim((bound or times[0]) / 2, times[-1] * (times[-1] / times[0]) ** 0.2)
        else:
            ax.set_xlim(0, 1.15 * times[-1] or 1)
        time_axis(ax.xaxis)
        heading(ax, "Algorithms", f"None can beat {duration(bound)}, the dashed line." * bool(bound))
    return figure
