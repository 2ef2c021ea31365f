"""A cluster, with a key to its kinds of nodes and links."""

from collections import Counter

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from meshdsl.report.figures.network_diagram import NODE, SWITCH, WRAPPING, NetworkDiagram
from meshdsl.report.figures.style import MUTED, PALETTE, Colour, canvas, duration, heading, legend, tint
from meshdsl.report.text import counted
from meshdsl.topology.cluster import Cluster
from meshdsl.topology.hardware import ANY_TYPE, ComputeNode, names_of
from meshdsl.topology.hostlist import compress
from meshdsl.topology.units import BANDWIDTH, COMPUTE, SIZE
from meshdsl.topology.writer import group_nodes

_NODE_COLOURS = (NODE, "#c9ebd9", "#f0d5e6", "#ddd5ee")
_LINK_COLOURS = (PALETTE[0], PALETTE[5], PALETTE[2], PALETTE[3], PALETTE[6])
_WIDEST_LIST = 24

Key = list[tuple[Artist, str]]


def draw(cluster: Cluster, ax: Axes | None = None) -> Figure:
    diagram = NetworkDiagram(cluster.select(range(cluster.size)))
    nodes, switches = (names_of(cluster.graph, kind) for kind in ("node", "switch"))
    with canvas(ax, height=diagram.height + 1.1) as (figure, ax):
        colours, key = _colour_nodes(cluster)
        if switches:
            key.append((_patch(SWITCH), f"{len(switches):,} switch{'es' * (len(switches) > 1)}"))
        key += _draw_links(ax, diagram)
        diagram.draw_vertices(ax, colours)
        heading(
            ax, f"{counted(cluster.size, 'rank')} on {counted(len(nodes), 'node')}", WRAPPING * diagram.wraps
        )
        legend(ax, key, columns=2 if len(key) > 2 else 1)
    return figure


def _colour_nodes(cluster: Cluster) -> tuple[dict[str, Colour], Key]:
    kinds: dict[str, list[str]] = {}
    for node, names in group_nodes(cluster.graph):
        kinds.setdefault(_figures(node), []).extend(names)
    if len(kinds) > len(_NODE_COLOURS):
        kinds = {f"{len(kinds)} kinds": names_of(cluster.graph, "node")}
    coloured = list(zip(kinds.items(), _NODE_COLOURS, strict=False))
    return (
        {name: colour for (_, names), colour in coloured for name in names},
        [(_patch(colour), f"{_nodes(names)}: {words}") for (words, names), colour in coloured],
    )


def _figures(node: ComputeNode) -> str:
    element, rate = max(node.compute.items(), key=lambda each: each[1])
    return f"{COMPUTE.show(rate)}{f' {element}' * (element != ANY_TYPE)}, {SIZE.show(node.memory)}"


def _draw_links(ax: Axes, diagram: NetworkDiagram) -> Key:
    """Slow links go on top. Where the kinds are many, the key has the slowest and the fastest."""
    links = list(
        zip(diagram.is_port.tolist(), diagram.bandwidth.tolist(), diagram.latency.tolist(), strict=True)
    )
    counts, widths = Counter(links), dict(zip(links, diagram.widths, strict=True))
    kinds = sorted(counts)
    cables = [kind for kind in kinds if not kind[0]]
    colours = dict.fromkeys(kinds, tint(MUTED, 0.45))
    if len(cables) <= len(_LINK_COLOURS):
        colours |= zip(reversed(cables), (tint(each, 0.75) for each in _LINK_COLOURS), strict=False)
    order = sorted(range(len(links)), key=links.__getitem__, reverse=True)
    diagram.draw_links(ax, order, [colours[links[at]] for at in order], gid="links")
    if len(kinds) > len(_LINK_COLOURS) + 2 or len(cables) > len(_LINK_COLOURS):
        kinds = [extreme(kinds, key=lambda kind: kind[1]) for extreme in (min, max)]
    return [
        (
            Line2D([], [], color=colours[kind], linewidth=max(widths[kind], 1)),
            f"{counts[kind]:,} × {BANDWIDTH.show(kind[1])}, {duration(kind[2])}" + ", rank to node" * kind[0],
        )
        for kind in kinds
    ]


def _nodes(names: list[str]) -> str:
    return hosts if len(hosts := compress(names)) <= _WIDEST_LIST else counted(len(names), "node")


def _patch(colour: Colour) -> Patch:
    return Patch(facecolor=colour, edgecolor=MUTED, linewidth=0.6)
