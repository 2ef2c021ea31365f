"""What-if changes to a cluster's graph. Each gives a new graph, and leaves the old one as it was."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import networkx as nx

from meshdsl.errors import AtCaller, Error, caller, suggest
from meshdsl.topology import reader
from meshdsl.topology.hardware import (
    LIBRARY_TIMES,
    Link,
    TopologyBuilder,
    TopologyGraph,
    names_of,
    node_at,
    unrouted_pair,
)
from meshdsl.topology.hostlist import compress
from meshdsl.topology.units import BANDWIDTH, COMPUTE, Measure
from meshdsl.topology.writer import dump
from meshdsl.topology.yaml_values import YamlValue, parse_yaml

Names = str | Sequence[str]
"""A host list, or several."""
_UNTIMED = {"memory", "host"}
"""The figures that calibrated times don't depend on."""


def with_links(
    graph: TopologyGraph, one: Names | None, other: Names | None, figures: Mapping[str, Any]
) -> TopologyGraph:
    changed, fields = graph.copy(), _fields(figures, ["bandwidth", "latency", "speed"])
    speed = _speed(figures.get("speed"))
    for pair in _links(graph, one, other):
        with AtCaller():
            link = reader.link(fields, Link(**graph.edges[pair]))
        changed.edges[pair].update(bandwidth=_scaled(link.bandwidth, speed, BANDWIDTH), latency=link.latency)
    return rebuilt(changed)


def with_extra_links(
    graph: TopologyGraph, one: Names, other: Names, figures: Mapping[str, Any]
) -> TopologyGraph:
    builder = builder_from(graph)
    with AtCaller():
        reader.add_links(builder, _value({"between": [find(graph, one), find(graph, other)], **figures}))
    return builder.finish()


def without_links(graph: TopologyGraph, one: Names, other: Names | None) -> TopologyGraph:
    changed = graph.copy()
    changed.remove_edges_from(_links(graph, one, other))
    return rebuilt(changed)


def with_nodes(graph: TopologyGraph, names: Names | None, figures: Mapping[str, Any]) -> TopologyGraph:
    changed, fields = graph.copy(), _fields(figures, [*reader.NODE_FIGURES, "speed"])
    speed = _speed(figures.get("speed"))
    with AtCaller():
        given = {key: read(fields[key]) for key, read in reader.NODE_FIGURES.items() if key in fields}
    for name in names_of(graph, "node") if names is None else _nodes(graph, names):
        node = changed.nodes[name]
        if "local" in fields:
            given["local"] = local = reader.link(fields["local"].fields([], Link._fields), node["local"])
            if host := host_of(graph, name):
                changed.edges[name, host].update(bandwidth=local.bandwidth, latency=local.latency / 2)
        if "ranks" in given and node["cores"] == node["ranks"]:
            node["cores"] = given["ranks"]  # As in a file that gives no cores.
        node.update(given)
        node["compute"] = {key: _scaled(rate, speed, COMPUTE) for key, rate in node["compute"].items()}
        node["memory_bandwidth"] = _scaled(node["memory_bandwidth"], speed, BANDWIDTH)
    result = rebuilt(changed)
    if _UNTIMED.issuperset(fields) and LIBRARY_TIMES in graph.graph:
        result.graph[LIBRARY_TIMES] = list(graph.graph[LIBRARY_TIMES])
    return result


def without_nodes(graph: TopologyGraph, names: Names) -> TopologyGraph:
    changed = graph.copy()
    changed.remove_nodes_from(each for name in find(graph, names) for each in (name, *devices(graph, name)))
    if not names_of(changed, "node"):
        raise Error("this would leave no node. Keep at least one.", caller())
    return rebuilt(changed)


def find(graph: TopologyGraph, names: Names) -> list[str]:
    """The nodes and switches in some host lists."""
    listed = [names] if isinstance(names, str) else list(names) if isinstance(names, Sequence) else []
    if not listed or not all(isinstance(each, str) for each in listed):
        raise Error(f'{names!r} names nothing. Give a name or a host list, like "cpu[0-3]".', caller())
    with AtCaller():
        found = list(dict.fromkeys(_value(listed).names()))
    for name in found:
        if name not in graph:
            raise Error(f'"{name}" is not a node or a switch. {suggest(name, graph)}', caller())
    return found


def devices(graph: TopologyGraph, host: str) -> list[str]:
    return [name for name in graph[host] if host_of(graph, name) == host]


def host_of(graph: TopologyGraph, name: str) -> str | None:
    """The switch that stands for a device's host."""
    host = name.rpartition("/")[0]
    is_device = graph.nodes[name]["kind"] == "node" and host in graph[name]
    return host if is_device and graph.nodes[host]["kind"] == "switch" else None


def builder_from(graph: TopologyGraph) -> TopologyBuilder:
    """The same hardware, to add to. Calibrated times are left out: they hold only for what was timed."""
    builder = TopologyBuilder()
    for name, attributes in graph.nodes.items():
        if attributes["kind"] == "node":
            builder.add_node(name, node_at(graph, name), None)
        else:
            builder.add_switch(name, None)
    for one, other, figures in graph.edges(data=True):
        builder.connect(one, other, Link(**figures), None)
    return builder


def rebuilt(graph: TopologyGraph) -> TopologyGraph:
    if pair := unrouted_pair(graph):
        nodes = names_of(graph, "node")
        largest = max(nx.connected_components(graph), key=lambda part: len(part.intersection(nodes)))
        stranded = compress(name for name in nodes if name not in largest)
        remedy = (
            f'To lose what it cuts off, remove "{stranded}" with without_nodes() first.'
            if stranded
            else "The nodes between them don't forward. Add a link first, with with_extra_links()."
        )
        raise Error(f'this would leave no route from "{pair[0]}" to "{pair[1]}". {remedy}', caller())
    with AtCaller():
        return builder_from(graph).graph


def _nodes(graph: TopologyGraph, names: Names) -> list[str]:
    """A host stands for its devices."""
    found = []
    for name in find(graph, names):
        if not (nodes := [name] if graph.nodes[name]["kind"] == "node" else devices(graph, name)):
            raise Error(f'"{name}" is a switch. Name nodes, or change its links with with_links().', caller())
        found += nodes
    return list(dict.fromkeys(found))


def _links(graph: TopologyGraph, one: Names | None, other: Names | None) -> list[tuple[str, str]]:
    """The links from any name on one side to any on the other. A side of None is every name."""
    if not graph.edges:
        raise Error('this topology has no link. Within a node, change "local" with with_nodes().', caller())
    left, right = (list(graph) if side is None else find(graph, side) for side in (one, other))
    wanted = set(right)
    if pairs := [(name, end) for name in left for end in graph[name] if end in wanted]:
        return pairs
    has = f'is linked to "{compress(graph[left[0]])}"' if graph[left[0]] else "has no link"
    raise Error(
        f'there is no link between "{compress(left)}" and "{compress(right)}". "{left[0]}" {has}. '
        "Name both ends of a link, or add one with with_extra_links().",
        caller(),
    )


def _fields(figures: Mapping[str, Any], known: Sequence[str]) -> dict[str, YamlValue]:
    with AtCaller():
        fields = _value({key: each for key, each in figures.items() if each is not None}).fields([], known)
    if not fields:
        raise Error(f"nothing is to change. Give one of {', '.join(f'{key}=' for key in known)}.", caller())
    return fields


def _value(given: Any) -> YamlValue:
    """Python's values as a file's, so that both have the same spellings and refusals."""
    return parse_yaml(dump({"given": given}), "").fields(["given"])["given"]


def _speed(speed: object) -> float:
    if speed is None:
        return 1.0
    if isinstance(speed, bool) or not isinstance(speed, Real) or not 0 < float(speed) < math.inf:
        raise Error(f"speed={speed!r} is no factor. Give a number above 0, such as 0.5 or 2.", caller())
    return float(speed)


def _scaled(value: float, speed: float, measure: Measure) -> float:
    """Rounded as a file would hold it."""
    if speed == 1 or math.isinf(value):
        return value
    return measure.parse(measure.show(value * speed, 12), caller())
