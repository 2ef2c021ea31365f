"""Generators for the regular networks: ring, torus, fat tree and dragonfly."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from meshdsl.errors import Error, Location
from meshdsl.topology.hardware import Link, TopologyBuilder


@dataclass(frozen=True)
class FabricBuilder:
    """The nodes that a generator joins, and the graph that it adds to."""

    builder: TopologyBuilder
    nodes: list[str]
    link: Link
    prefix: str
    location: Location

    def switches(self, stem: str, count: int) -> list[str]:
        for index in range(count):
            self.builder.add_switch(f"{self.prefix}{stem}{index}", self.location)
        return [f"{self.prefix}{stem}{index}" for index in range(count)]

    def connect(self, one: str, other: str, link: Link | None = None) -> None:
        if one == other:
            raise Error(f'"{one}" is listed twice. Name each node once.', self.location)
        self.builder.connect(one, other, link or self.link, self.location)


def ring(fabric: FabricBuilder) -> None:
    torus(fabric, [len(fabric.nodes)])


def torus(fabric: FabricBuilder, shape: list[int]) -> None:
    """Nodes fill the shape row-major. An axis of 2 has one link a pair, because it has nothing to wrap."""
    if math.prod(shape) != len(fabric.nodes):
        raise Error(
            f"The shape {shape} has {math.prod(shape)} places for {len(fabric.nodes)} nodes. "
            "Make them equal.",
            fabric.location,
        )
    grid = np.arange(len(fabric.nodes)).reshape([size for size in shape if size > 1])
    for axis, size in enumerate(grid.shape):
        for one, other in zip(grid.flat, np.roll(grid, -1, axis).flat, strict=True):
            if size > 2 or one < other:
                fabric.connect(fabric.nodes[one], fabric.nodes[other])


def fat_tree(fabric: FabricBuilder, down: list[int], up: list[int], uplink: Link | None = None) -> None:
    """A switch at level l has `down[l]` children and `up[l]` parents. The top level joins the rest."""
    if len(down) != len(up) or not 1 <= len(down) <= 2:
        raise Error(
            '"down" and "up" each need one number for a tree of 2 levels, or two for a tree of 3.',
            fabric.location,
        )
    leaves = fabric.switches("leaf", math.ceil(len(fabric.nodes) / down[0]))
    for index, node in enumerate(fabric.nodes):
        fabric.connect(node, leaves[index // down[0]])
    # A pod is the switches of one level that stand above the same nodes.
    pods = [[leaf] for leaf in leaves]
    for level, (stem, parents) in enumerate(zip(("spine", "core"), up, strict=False), start=1):
        children = down[level] if level < len(down) else len(pods)
        width = len(pods[0]) * parents
        switches = fabric.switches(stem, math.ceil(len(pods) / children) * width)
        above = [switches[start : start + width] for start in range(0, len(switches), width)]
        for index, pod in enumerate(pods):
            for place, parent in enumerate(above[index // children]):
                fabric.connect(pod[place // parents], parent, uplink)
        pods = above


def dragonfly(
    fabric: FabricBuilder, groups: int, routers: int, within: Link | None = None, across: Link | None = None
) -> None:
    """A group's routers are all linked. Each pair of groups has one link, dealt to the routers in turn."""
    if len(fabric.nodes) % (groups * routers):
        raise Error(
            f"{len(fabric.nodes)} nodes do not divide among {groups} × {routers} routers. Make them fit.",
            fabric.location,
        )
    switches = [fabric.switches(f"group{group}-router", routers) for group in range(groups)]
    nodes_each = len(fabric.nodes) // (groups * routers)
    for index, node in enumerate(fabric.nodes):
        group, router = divmod(index // nodes_each, routers)
        fabric.connect(node, switches[group][router])
    for members in switches:
        for one, other in itertools.combinations(members, 2):
            fabric.connect(one, other, within)
    for low, high in itertools.combinations(range(groups), 2):
        fabric.connect(switches[low][(high - 1) % routers], switches[high][low % routers], across)


class FabricKind(NamedTuple):
    """A generator, and its parameters by type."""

    build: Callable[..., None]
    numbers: tuple[str, ...] = ()
    lists: tuple[str, ...] = ()
    links: tuple[str, ...] = ()


KINDS = {
    "ring": FabricKind(ring),
    "torus": FabricKind(torus, lists=("shape",)),
    "fat_tree": FabricKind(fat_tree, lists=("down", "up"), links=("uplink",)),
    "dragonfly": FabricKind(dragonfly, numbers=("groups", "routers"), links=("within", "across")),
}
