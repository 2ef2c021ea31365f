"""Grow a cluster by copying a part of it: a node, a host with its devices, or a rack."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations

from meshdsl.errors import Error, caller
from meshdsl.topology.changes import Names, builder_from, devices, find, host_of
from meshdsl.topology.hardware import Link, TopologyGraph, node_at
from meshdsl.topology.hostlist import check_name, compress

_NUMBER = re.compile(r"[0-9]+")


def with_more(graph: TopologyGraph, names: Names, count: int) -> TopologyGraph:
    """Each copy is linked to what the original is linked to."""
    part, builder, location = _part(graph, find(graph, names)), builder_from(graph), caller()
    if count and not any(other not in part for _, other in graph.edges(part)):
        raise Error(
            f'"{compress(part)}" has no link to anything else, so its copies would have no route to it. '
            "Name a part of the cluster, or describe a larger one.",
            location,
        )
    rename = _renamer(graph, part)
    copies = [{name: name for name in part}]
    for _ in range(count):
        copies.append(copy := rename())
        for name in part:
            check_name(copy[name], location)
            if graph.nodes[name]["kind"] == "node":
                builder.add_node(copy[name], replace(node_at(graph, name), host=""), location)
            else:
                builder.add_switch(copy[name], location)
        for one, other, figures in graph.edges(part, data=True):
            builder.connect(copy[one], copy.get(other, other), Link(**figures), location)
    # Racks that are linked directly, with no spine above them, stay so.
    for name in part:
        role = _role(graph, name)
        peers = [other for other in graph[name] if other not in copies[0] and _role(graph, other) == role]
        for first, second in combinations(copies, 2) if peers and role != "spine" else ():
            builder.connect(first[name], second[name], Link(**graph.edges[name, peers[0]]), location)
    return builder.finish()


def _role(graph: TopologyGraph, name: str) -> str:
    if graph.nodes[name]["kind"] == "node":
        return "node"
    return "host" if devices(graph, name) else "rack" if _below(graph, name) else "spine"


def _below(graph: TopologyGraph, switch: str) -> list[str]:
    """The nodes and hosts that are linked to it."""
    return [
        host_of(graph, name) or name
        for name in graph[switch]
        if graph.nodes[name]["kind"] == "node" or devices(graph, name)
    ]


def _part(graph: TopologyGraph, names: Sequence[str]) -> list[str]:
    """In file order. A rack's switch brings its nodes, and a host its devices."""
    part = {*names, *(each for name in names if _role(graph, name) == "rack" for each in _below(graph, name))}
    part.update([device for name in part for device in devices(graph, name)])
    return [name for name in graph if name in part]


def _renamer(graph: TopologyGraph, part: Sequence[str]) -> Callable[[], dict[str, str]]:
    """Each call gives names for one more copy, by counting on from the highest number in use."""
    highest: dict[str, int] = {}
    shared, inside = set(), set(part)
    for name in graph:
        for number in _NUMBER.finditer(name):
            stem = name[: number.start()]
            highest[stem] = max(highest.get(stem, 0), int(number[0]))
            if name not in inside:
                shared.add((stem, number[0]))

    def pieces(name: str) -> tuple[str, str, str]:
        """Around the number that tells copies apart: "rack1-cpu0" gives "rack2-cpu0" if all rack1 goes."""
        if (host := host_of(graph, name)) in inside:
            stem, digits, rest = pieces(host)
            return stem, digits, rest + name.removeprefix(host)
        splits = [(name[: each.start()], each[0], name[each.end() :]) for each in _NUMBER.finditer(name)]
        return next((each for each in splits if each[:2] not in shared), [(name, "", ""), *splits][-1])

    split = {name: pieces(name) for name in part}

    def rename() -> dict[str, str]:
        fresh = {}
        for stem, digits in dict.fromkeys(each[:2] for each in split.values()):
            highest[stem] = highest.get(stem, 1) + 1
            fresh[stem, digits] = f"{stem}{highest[stem]:0{len(digits)}}"
        return {name: fresh[stem, digits] + rest for name, (stem, digits, rest) in split.items()}

    return rename
