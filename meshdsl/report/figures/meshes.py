"""The rank at each position of a mesh, coloured by its part of the cluster."""

import re
from itertools import product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from meshdsl.report.figures.labels import FittedLabel, short
from meshdsl.report.figures.panels import MOST_LABELLED, Panels, rectangles
from meshdsl.report.figures.style import PASTELS, canvas, duration, heading, legend
from meshdsl.report.text import counted
from meshdsl.sharding.grid import Grid
from meshdsl.topology.hostlist import compress
from meshdsl.topology.levels import find_levels
from meshdsl.topology.network import Network
from meshdsl.topology.units import BANDWIDTH


def draw(grid: Grid, network: Network, ax: Axes | None = None) -> Figure:
    panels = Panels([np.arange(extent + 1) for extent in grid.shape])
    names = [short(name, 16) for name in grid.axes]
    notes = [_worst_path(grid, network, axis) for axis, extent in grid.axes.items() if extent > 1]
    groups = _rank_groups(network)
    width, height = panels.inches
    height = max(height, 0.16 * min(len(groups), len(PASTELS))) + 0.7 + 0.14 * len(notes)
    with canvas(ax, min(max(width, 3.4) + 2, 8), height) as (figure, ax):
        ranks = grid.ranks.ravel().tolist()
        near, far = panels.cells(np.indices(grid.shape).reshape(len(names), -1).T)
        colour = {rank: PASTELS[at % len(PASTELS)] for at, group in enumerate(groups) for rank in group}
        cells = rectangles(near, far, edgecolors="white", linewidths=panels.line_width, gid="ranks")
        cells.set_facecolor([colour[rank] for rank in ranks])
        ax.add_collection(cells)
        if grid.size <= MOST_LABELLED:
            for rank, corner, room in zip(ranks, near, far - near, strict=True):
                with_host = f"rank {rank}\n{short(network.nodes[rank], 20)}"
                FittedLabel(ax, corner, room, with_host, str(rank), gid="rank")
        captions = [
            ", ".join(f"{names[dim]}={at}" for dim, at in zip(panels.sliced, position, strict=True))
            for position in product(*map(range, panels.shape))
        ]
        panels.frame(ax, [[each, re.sub(r"[^ ]*=", "", each)] for each in captions], centred=True)
        ax.set(xlabel=names[panels.across or 0], ylabel="" if panels.down is None else names[panels.down])
        title = ", ".join(f"{name}={extent}" for name, extent in zip(names, grid.shape, strict=True))
        heading(ax, short(title, 70), *notes)
        hosts = [
            short(compress(list(dict.fromkeys(network.nodes[rank] for rank in group))), 24)
            for group in groups
        ]
        if len(hosts) > len(PASTELS):
            hosts[len(PASTELS) - 1 :] = [f"and {counted(len(hosts) - len(PASTELS) + 1, 'group')} more"]
        legend(ax, [(Patch(facecolor=fill), words) for fill, words in zip(PASTELS, hosts, strict=False)])
    return figure


def _rank_groups(network: Network) -> list[list[int]]:
    """Group the ranks by host, rack or pod: the finest level that the palette has enough colours for."""
    order, levels = find_levels(network, np.arange(network.size))
    parted = [starts for starts in levels if len(starts) > 1] or levels
    starts = next((each for each in parted if len(each) <= len(PASTELS)), parted[-1])
    return sorted(sorted(group.tolist()) for group in np.split(order, starts[1:]))


def _worst_path(grid: Grid, network: Network, axis: str) -> str:
    groups = grid.groups((axis,))
    ends = groups[:, :-1], groups[:, 1:]
    slowest, longest = network.bandwidth(*ends).min(), network.latency(*ends).max()
    return f"Neighbours along {short(axis, 16)}: at worst {BANDWIDTH.show(slowest)} and {duration(longest)}."
