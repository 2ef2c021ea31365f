"""A cluster graph as a picture, in SVG or for Graphviz. Thicker lines are faster links."""

import math
from xml.etree import ElementTree

import numpy as np

from meshdsl.errors import Error
from meshdsl.topology.hardware import TopologyGraph
from meshdsl.topology.layout import lay_out
from meshdsl.topology.units import BANDWIDTH, TIME

_COLOURS = {"node": "#cfe3f7", "switch": "#fbe3b5"}
_MOST_DRAWN = 400
_MOST_LABELLED_LINKS = 24
_LETTER_WIDTH = 7
_ROW_HEIGHT = 130


def to_dot(graph: TopologyGraph) -> str:
    # Names hold no quotes or backslashes, so they need no escaping.
    lines = ["graph cluster {", "  node [shape=box, style=filled];"]
    lines += [f'  "{name}" [fillcolor="{_COLOURS[each["kind"]]}"];' for name, each in graph.nodes.items()]
    for (one, other), width in _widths(graph).items():
        lines.append(f'  "{one}" -- "{other}" [label="{_label(graph, one, other)}", penwidth={width:.1f}];')
    return "\n".join([*lines, "}\n"])


def to_svg(graph: TopologyGraph) -> str:
    if len(graph) > _MOST_DRAWN:
        raise Error(f"An SVG shows up to {_MOST_DRAWN} nodes and switches. Write a .dot file for Graphviz.")
    box = _LETTER_WIDTH * max(map(len, graph)) + 14
    layout = lay_out(graph)
    scale = np.array([box + 14, -_ROW_HEIGHT if layout.in_rows else -box - 14])
    low, high = np.sort(np.array(layout.bounds) * scale, axis=0)
    corner = low - (box, 30)
    width, height = high + np.array([box, 30]) - corner
    svg = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg")
    svg.attrib |= {
        "viewBox": f"0 0 {width:.0f} {height:.0f}",
        "style": "font: 11px monospace; text-anchor: middle",
    }

    def add(tag: str, text: str = "", **attributes: float | str) -> ElementTree.Element:
        written = {
            key.replace("_", "-"): v if isinstance(v, str) else f"{v:.1f}" for key, v in attributes.items()
        }
        element = ElementTree.SubElement(svg, tag, written)
        element.text = text
        return element

    add("rect", width=width, height=height, fill="white")
    for (one, other), thickness in _widths(graph).items():
        strokes = (stroke * scale - corner for stroke in layout.strokes[one, other])
        curve = " ".join("M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in stroke) for stroke in strokes)
        line = add("path", d=curve, fill="none", stroke="#a9b4bf", stroke_width=thickness)
        ElementTree.SubElement(line, "title").text = f"{one} – {other}: {_label(graph, one, other)}"
    for one, other in graph.edges if len(graph.edges) <= _MOST_LABELLED_LINKS else ():
        x, y = layout.middle((one, other)) * scale - corner
        add("text", BANDWIDTH.show(graph.edges[one, other]["bandwidth"]), x=x, y=y, font_size=9)
    for name, attributes in graph.nodes.items():
        x, y = layout.points[name] * scale - corner
        fill = _COLOURS[attributes["kind"]]
        add("rect", x=x - box / 2, y=y - 12, width=box, height=24, rx=4, fill=fill, stroke="#55606b")
        add("text", name, x=x, y=y + 4)
    return ElementTree.tostring(svg, encoding="unicode") + "\n"


def _widths(graph: TopologyGraph) -> dict[tuple[str, str], float]:
    rates = {(one, other): link["bandwidth"] for one, other, link in graph.edges(data=True)}
    slowest = min(rates.values(), default=1)
    return {pair: min(1 + math.log2(rate / slowest), 6) for pair, rate in rates.items()}


def _label(graph: TopologyGraph, one: str, other: str) -> str:
    link = graph.edges[one, other]
    return f"{BANDWIDTH.show(link['bandwidth'])}, {TIME.show(link['latency'])}"
