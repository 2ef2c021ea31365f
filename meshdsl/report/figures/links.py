"""Each link's load, with the bottleneck marked."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure

from meshdsl.report.figures.labels import short
from meshdsl.report.figures.network_diagram import NODE, WRAPPING, NetworkDiagram
from meshdsl.report.figures.style import ALERT, FAINT, canvas, duration, heading, time_axis
from meshdsl.report.links import LinkLoads
from meshdsl.report.text import counted, size
from meshdsl.topology.units import BANDWIDTH

_SHADES = LinearSegmentedColormap.from_list("load", ["#a8cfec", "#3c8dc5", "#0b2559"])


def draw(loads: LinkLoads, title: str = "Links in one call", ax: Axes | None = None) -> Figure:
    """A link shows its busier direction."""
    diagram = NetworkDiagram(loads.network)
    carried = loads.nbytes[diagram.channels].max(axis=1)
    busy = carried / diagram.bandwidth
    with canvas(ax, height=diagram.height + 0.7) as (figure, ax):
        idle, used = np.flatnonzero(busy == 0), np.argsort(busy, kind="stable")[(busy == 0).sum() :]
        diagram.draw_links(ax, idle.tolist(), [FAINT] * len(idle), gid="idle", zorder=1)
        diagram.draw_vertices(ax, dict.fromkeys(loads.network.nodes, NODE))
        finding = "No link carries anything."
        if len(used):
            scale = ScalarMappable(Normalize(0, busy.max()), _SHADES)
            diagram.draw_links(ax, used.tolist(), list(map(tuple, scale.to_rgba(busy[used]))), gid="links")
            for alike in (used[diagram.is_port[used]], used[~diagram.is_port[used]]):
                diagram.label_links(ax, {link: _roughly(carried[link]) for link in alike.tolist()})
            finding = _mark_bottleneck(ax, diagram, loads, int(np.isclose(busy, busy.max(), 1e-3, 0).sum()))
            tall = min(0.8, 1.8 / diagram.height)
            bar = figure.colorbar(
                scale, cax=ax.inset_axes((1.02, 0.5 - tall / 2, 0.015, tall)), label="time busy"
            )
            bar.outline.set_visible(False)
            time_axis(bar.ax.yaxis)
        heading(ax, title, finding, WRAPPING * diagram.wraps)
    return figure


def _roughly(nbytes: float) -> str:
    number, unit = size(nbytes).split()
    return f"{float(f'{float(number):.3g}'):g} {unit}"


def _mark_bottleneck(ax: Axes, diagram: NetworkDiagram, loads: LinkLoads, ties: int) -> str:
    channel = loads.busiest(1)[0]
    link = int((diagram.channels == channel).any(axis=1).argmax())
    diagram.draw_links(ax, [link], [ALERT], extra_width=4, gid="bottleneck", zorder=2.1)
    diagram.draw_links(ax, [link], [_SHADES(1.0)], zorder=2.2)
    nbytes, rate = loads.nbytes[channel], loads.bandwidth[channel]
    return (
        f"Bottleneck, in red: {short(loads.name(channel), 44)}, "
        f"{size(nbytes)} at {BANDWIDTH.show(rate)} in {duration(nbytes / rate)}"
        + f"; {counted(ties - 1, 'other link')} as busy"
        * (ties > 1)
    )
