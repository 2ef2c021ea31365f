"""Where a cluster's nodes, switches, ranks and links go in a picture."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import networkx as nx
import numpy as np

from meshdsl.support.element_types import Floats, Integers
from meshdsl.topology.hardware import TopologyGraph, names_of
from meshdsl.topology.torus_detection import find_grid

Points = dict[str, Floats]
Strokes = dict[tuple[str, str], list[Floats]]

_POINTS_OF_A_CURVE = 17
_CROWDED = range(13, 65)


class GraphLayout(NamedTuple):
    """Neighbours are about 1 apart, and y points up."""

    points: Points
    strokes: Strokes
    """The lines of each link. One that wraps around a torus leaves by one side and returns by the other."""
    ranks: Points
    """A row for each rank that hangs from a node."""
    in_rows: bool = False
    """The rows are at whole heights, and can be stretched apart."""

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        lines = (line for lines in self.strokes.values() for line in lines)
        everything = np.vstack([*self.points.values(), *self.ranks.values(), *lines])
        return everything.min(axis=0), everything.max(axis=0)

    def middle(self, link: tuple[str, str]) -> Floats:
        """The place for its label: in rows, towards the lower end, where links are further apart."""
        line = self.strokes[link][0]
        before, after = line[(len(line) - 1) // 2], line[len(line) // 2]
        return np.asarray(
            before + (0.4 if self.in_rows and before[1] != after[1] else 0.5) * (after - before)
        )


def lay_out(graph: TopologyGraph, ranks: Mapping[str, int] | None = None) -> GraphLayout:
    """A tree in rows, a torus on a grid, and the rest in rings. `ranks` hangs that many from some nodes."""
    nodes, switches, ranks = names_of(graph, "node"), names_of(graph, "switch"), ranks or {}
    if graph.subgraph(nodes).number_of_edges():
        grid = find_grid(graph)
        return _on_a_grid(graph, *grid, ranks) if grid else _in_rings(graph, nodes, ranks)
    lowest = [name for name in switches if any(graph.nodes[each]["kind"] == "node" for each in graph[name])]
    if lowest == switches and nx.cycle_basis(graph.subgraph(switches)):
        return _in_rings(graph, _by_switch(graph, nodes), ranks)
    return _in_rows(graph, nodes, ranks)


def _by_switch(graph: TopologyGraph, nodes: list[str]) -> list[str]:
    """File order, but for nodes of the same switches, which stand together unless they have several."""
    if any(graph.degree[name] != 1 for name in nodes):
        return nodes
    groups: dict[str, list[str]] = {}
    for name in nodes:
        groups.setdefault(next(iter(graph[name])), []).append(name)
    return [name for group in groups.values() for name in group]


def _in_rows(graph: TopologyGraph, nodes: list[str], ranks: Mapping[str, int]) -> GraphLayout:
    nodes = _by_switch(graph, nodes)
    below = _private_switches(graph, nodes)
    rows = [[name for name in row if name not in below] for row in nx.bfs_layers(graph, nodes)][1:]
    placed = {*nodes, *below}.union(*rows)
    rows = [row for row in [*rows, [name for name in graph if name not in placed]] if row]
    width = max(map(len, [nodes, *rows]))
    order = {name: index for index, name in enumerate(graph)}
    points: Points = {}

    def centre(name: str) -> tuple[float, int]:
        return float(np.mean([points[each][0] for each in graph[name] if each in points] or [0])), order[name]

    for height, row in [(0, nodes), *enumerate(rows, start=1), (-1 - bool(ranks), below)]:
        for x, name in zip(_spread(len(row)), sorted(row, key=centre) if height else row, strict=True):
            points[name] = np.array([width * x, height])
    crowds = Counter(point[1] for point in points.values())
    strokes: Strokes = {}
    for link in graph.edges:
        low, high = sorted((points[name] for name in link), key=lambda point: point[1])
        if low[1] == high[1]:
            # It arches over any boxes between its ends.
            apart = abs(high[0] - low[0]) / width
            strokes[link] = [_curve(low, high, (0, (apart * crowds[low[1]] > 1.5) * (0.2 + apart / 2)))]
        else:
            # Links leave a crowded row upright, so that it is plain whose they are.
            up, down = (np.array([0, 0.25 * (crowds[end[1]] in _CROWDED)]) for end in (low, high))
            strokes[link] = [np.array([low, low + up, high - down, high])]
    hanging = {
        name: points[name] + np.c_[0.9 * width / len(nodes) * _spread(count), np.full(count, -0.8)]
        for name, count in ranks.items()
    }
    return GraphLayout(points, strokes, hanging, in_rows=True)


def _private_switches(graph: TopologyGraph, nodes: list[str]) -> list[str]:
    """Those that join only a run of nodes with other links, as NVLink does. They go under the nodes."""
    place = {name: index for index, name in enumerate(nodes)}
    found: list[str] = []
    for switch in names_of(graph, "switch"):
        members = list(graph[switch])
        if members and all(name in place and graph.degree[name] > 1 for name in members):
            is_a_run = np.ptp([place[name] for name in members]) < len(members)
            if is_a_run and not any(each in found for name in members for each in graph[name]):
                found.append(switch)
    return found


def _in_rings(graph: TopologyGraph, nodes: list[str], ranks: Mapping[str, int]) -> GraphLayout:
    switches = names_of(graph, "switch")
    outer = max(len(nodes) / math.tau, len(switches) / math.tau / 0.68, 1.5)
    angles = dict(zip(nodes, math.tau * _spread(len(nodes)), strict=True))
    switches.sort(key=lambda name: np.mean([angles[each] for each in graph[name] if each in angles] or [0]))
    points = {name: outer * _towards(angle) for name, angle in angles.items()}
    inner = 0.68 * outer * (len(switches) > 1)
    points |= zip(switches, inner * _towards(math.tau * _spread(len(switches))), strict=True)
    hanging = {
        name: 1.3 * outer * _towards(angles[name] + min(0.85 * math.tau / len(nodes), 1) * _spread(count))
        for name, count in ranks.items()
    }
    return GraphLayout(points, {(a, b): [np.array([points[a], points[b]])] for a, b in graph.edges}, hanging)


def _on_a_grid(
    graph: TopologyGraph, shape: list[int], positions: Mapping[str, Integers], ranks: Mapping[str, int]
) -> GraphLayout:
    """The two longest axes go down and across, and the others along a short diagonal at each crossing."""
    *deep, first, second = sorted(range(len(shape)), key=shape.__getitem__)
    down, across = sorted([first, second])
    steps, depth = np.zeros((len(shape), 2)), 1
    for axis in reversed(deep):
        steps[axis], depth = (0.55 * depth, -0.55 * depth), depth * shape[axis]
    pitch = 0.55 * depth + 1
    steps[down], steps[across] = (0, -pitch), (pitch, 0)
    points = {name: position @ steps for name, position in positions.items()}
    strokes: Strokes = {}
    for link in graph.edges:
        low, high = sorted(link, key=lambda name: tuple(positions[name]))
        start, end, apart = points[low], points[high], positions[high] - positions[low]
        axis = int(apart.argmax())
        if axis in deep:
            bend = 0.2 * (end - start)[::-1] * (-1, 1) * (apart[axis] > 1 or axis != deep[-1])
            strokes[link] = [_curve(start, end, tuple(bend))]
        elif apart[axis] == 1:
            strokes[link] = [np.array([start, end])]
        elif apart[axis] == shape[axis] - 1:
            stub = steps[axis] * 0.8 / pitch
            strokes[link] = [np.array([start, start - stub]), np.array([end, end + stub])]
        else:
            strokes[link] = [_curve(start, end, (0.3, 0.3))]
    hanging = {
        name: points[name] + 0.6 * _towards(-0.75 * math.pi - 1.3 * _spread(count))
        for name, count in ranks.items()
    }
    return GraphLayout(points, strokes, hanging)


def _spread(count: int) -> Floats:
    """The middles of equal parts of the range from -0.5 to 0.5."""
    return (np.arange(count) + 0.5) / max(count, 1) - 0.5


def _towards(angles: Floats | float) -> Floats:
    """Clockwise from the top."""
    return np.stack([np.sin(angles), np.cos(angles)], axis=-1)


def _curve(start: Floats, end: Floats, bend: tuple[float, ...]) -> Floats:
    along = np.linspace(0, 1, _POINTS_OF_A_CURVE if any(bend) else 2)[:, None]
    return np.asarray(start + along * (end - start) + 4 * along * (1 - along) * np.array(bend))
