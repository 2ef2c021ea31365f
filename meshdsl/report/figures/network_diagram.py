"""Draw a network's nodes, switches, ranks and links, in the caller's colours."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from meshdsl.report.figures.labels import LabelGroup, short
from meshdsl.report.figures.style import INK, MUTED, Colour
from meshdsl.support.element_types import Floats
from meshdsl.topology.layout import lay_out
from meshdsl.topology.network import Network

NODE, SWITCH, UNUSED = "#cfe3f7", "#fbe3b5", "#f3f4f6"

WRAPPING = "Links that leave one side return by the other."

_MOST_NAMED = 128
_MOST_LABELLED_LINKS = 24


class NetworkDiagram:
    """Its links are the graph's, and then the ports of ranks that share a node."""

    def __init__(self, network: Network) -> None:
        self.network, graph, routes = network, network.graph, network.routes
        sharing = {
            name: count for name, count in Counter(network.nodes).items() if graph.nodes[name]["ranks"] > 1
        }
        self.layout = layout = lay_out(graph, sharing)
        places = {name: iter(points) for name, points in layout.ranks.items()}
        self.ranks = {rank: next(places[name]) for rank, name in enumerate(network.nodes) if name in places}
        ends = zip(routes.tails.tolist(), routes.heads.tolist(), strict=True)
        channel = {(routes.names[tail], routes.names[head]): at for at, (tail, head) in enumerate(ends)}
        pairs = [(channel[one, other], channel[other, one]) for one, other in graph.edges]
        pairs += [(len(channel) + rank, len(channel) + network.size + rank) for rank in self.ranks]
        self.channels = np.array(pairs, dtype=np.int64).reshape(-1, 2)
        """Each link's two directions."""
        self.bandwidth: Floats = network.capacity[self.channels[:, 0]]
        self.latency: Floats = np.concatenate([routes.latency, network.local_latency])[self.channels[:, 0]]
        ports = [np.array([point, layout.points[network.nodes[rank]]]) for rank, point in self.ranks.items()]
        self._strokes = [*(layout.strokes[link] for link in graph.edges), *([line] for line in ports)]
        self.is_port = np.arange(len(self.channels)) >= len(graph.edges)
        self._middles = [*map(layout.middle, graph.edges), *(0.6 * line[0] + 0.4 * line[1] for line in ports)]

    @property
    def height(self) -> float:
        """The preferred height in inches."""
        low, high = self.layout.bounds
        if self.layout.in_rows:
            return float(0.5 + (0.7 if len(self.layout.points) < 13 else 1.15) * (high - low)[1])
        return float(
            np.clip(6 * (high - low)[1] / (high - low)[0], 2, 2.5 + len(self.channels) / 30).clip(max=5.6)
        )

    @property
    def wraps(self) -> bool:
        return any(len(lines) > 1 for lines in self._strokes)

    @property
    def widths(self) -> Floats:
        """Faster links are thicker, and all are thinner if there are many."""
        doublings = np.log2(self.bandwidth / self.bandwidth.min(initial=np.inf))
        thinning = np.clip(9 / np.sqrt(len(doublings) + 1), 0.25, 1.2)
        return np.asarray(thinning * (1.3 + 1.7 * doublings / max(doublings.max(initial=0), 3)))

    def draw_links(
        self, ax: Axes, links: Sequence[int], colours: Sequence[Colour], extra_width: float = 0, **style: Any
    ) -> None:
        """Later ones are drawn over earlier ones."""
        widths = self.widths + extra_width
        lines = [
            (line, link, colour)
            for link, colour in zip(links, colours, strict=True)
            for line in self._strokes[link]
        ]
        collection = LineCollection([line for line, _, _ in lines], **style)
        collection.set(
            color=[colour for *_, colour in lines], linewidth=[widths[link] for _, link, _ in lines]
        )
        ax.add_collection(collection)

    def label_links(self, ax: Axes, labels: Mapping[int, str]) -> None:
        """Call it after `draw_vertices`, since these labels avoid the vertices' names."""
        if 0 < len(labels) <= _MOST_LABELLED_LINKS:
            earlier = list(ax.texts)
            box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "linewidth": 0, "alpha": 0.9}
            texts = [
                _text(ax, self._middles[link], words, bbox=box, gid="load") for link, words in labels.items()
            ]
            LabelGroup(ax, texts, margin=0.5, obstacles=earlier)

    def draw_vertices(self, ax: Axes, colours: Mapping[str, Colour]) -> None:
        """Draw each as a dot, covered by its name if the row has room for names."""
        graph, layout = self.network.graph, self.layout
        rows = defaultdict(list)
        for name, point in layout.points.items():
            rows[graph.nodes[name]["kind"] == "switch", point[1] * layout.in_rows].append(name)
        for (is_switch, _), names in rows.items():
            fills = [SWITCH if is_switch else colours.get(name, UNUSED) for name in names]
            points = [layout.points[name] for name in names]
            self._draw_row(ax, points, [short(name, 22) for name in names], fills, "s")
        if self.ranks:
            self._draw_row(
                ax, list(self.ranks.values()), list(map(str, self.ranks)), ["white"] * len(self.ranks), "o"
            )
        low, high = layout.bounds
        margin = np.maximum(high - low, 0.5) * 0.04 + (0.2 if layout.in_rows else 0.3)
        ax.set(xlim=(low[0] - margin[0], high[0] + margin[0]), ylim=(low[1] - margin[1], high[1] + margin[1]))
        ax.set_axis_off()

    def _draw_row(
        self, ax: Axes, points: list[Floats], names: list[str], fills: Sequence[Colour], marker: str
    ) -> None:
        side = float(np.clip((400 if self.layout.in_rows else 700) / len(points), 2.2, 6))
        crowded = side < 3 and self.layout.in_rows
        x, y = np.transpose(points)
        dots = [MUTED if crowded and each != UNUSED else each for each in fills]
        outline = 0 if crowded else 0.4
        ax.scatter(x, y, side**2, dots, marker=marker, zorder=3, linewidths=outline, edgecolors=MUTED)
        if len(names) > _MOST_NAMED:
            return
        is_round, in_rows = marker == "o", self.layout.in_rows
        texts = []
        for point, name, fill in zip(points, names, fills, strict=True):
            shape = "circle,pad=0.2" if is_round else "round,pad=0.3"
            box = {"boxstyle": shape, "edgecolor": MUTED, "linewidth": 0.6, "facecolor": fill}
            texts.append(_text(ax, point, name, bbox=box, color=MUTED if fill == UNUSED else INK, gid="name"))
        LabelGroup(ax, texts, margin=0.8 if in_rows or is_round else 1.1, may_turn=in_rows and not is_round)


def _text(ax: Axes, point: Floats, words: str, **style: Any) -> Any:
    return ax.text(point[0], point[1], words, ha="center", va="center", zorder=4, **style)
