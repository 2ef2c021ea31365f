"""The networks that Slurm's topology plugins describe, whichever file they were read from."""

from collections.abc import Sequence
from typing import NamedTuple

from meshdsl.errors import Error, Location, suggest
from meshdsl.topology.hostlist import compress
from meshdsl.topology.importers.common import Assumed, Sections, check_counts, unused_name

Point = tuple[int, ...]

_DEFAULT_BLOCKS_A_LEVEL = (2, 4, 8, 16)


class Switch(NamedTuple):
    """A switch of a tree, or a block."""

    name: str
    nodes: Sequence[str]
    switches: Sequence[str]
    location: Location


class Torus(NamedTuple):
    """A ring has one dimension. A point may have no node."""

    shape: Point
    nodes: dict[Point, str]
    location: Location

    @classmethod
    def ring(cls, nodes: Sequence[str], location: Location) -> "Torus":
        return cls((len(nodes),), {(at,): node for at, node in enumerate(nodes)}, location)


def tree(switches: Sequence[Switch], file: str, assumed: Assumed) -> Sections:
    declared: dict[str, Location] = {}
    nodes: dict[str, None] = {}
    uplinks = 0
    for switch in switches:
        if switch.name in declared:
            line = declared[switch.name].line
            raise Error(f'"{switch.name}" is already declared on line {line}. Keep one.', switch.location)
        declared[switch.name] = switch.location
        nodes |= dict.fromkeys(switch.nodes)
        uplinks += len(switch.switches)
        check_counts(len(nodes), len(declared), uplinks, switch.location)
    # In Slurm, a switch may have a node's name.
    taken = nodes.keys() | declared.keys()
    names = {name: unused_name(name, taken) if name in nodes else name for name in declared}
    links = []
    for name, below, children, location in switches:
        if lost := [child for child in children if child not in declared]:
            raise Error(f'No line declares the switch "{lost[0]}". {suggest(lost[0], declared)}', location)
        if below:
            links.append({"between": [compress(below), names[name]], **assumed.link})
        if children:
            ends = [compress(names[child] for child in children), names[name]]
            links.append({"between": ends, **(assumed.uplink or assumed.link)})
    return _sections(list(nodes), list(names.values()), links, file, assumed)


def blocks(bases: Sequence[Switch], sizes: Sequence[int], file: str, assumed: Assumed) -> Sections:
    """A switch for each block, one for each run of them that a larger size joins, and one above all."""
    if any(size % sizes[0] or (size // sizes[0]).bit_count() != 1 for size in sizes):
        raise Error("Each block size must be the first one times a power of two. Mend them.", Location(file))
    counts = sorted(size // sizes[0] for size in sizes) if sizes else _DEFAULT_BLOCKS_A_LEVEL
    switches, taken = list(bases), {each.name for each in bases}
    tops = {at: each.name for at, each in enumerate(bases)}  # By the first block that each is above.
    for count in [*counts, len(bases)]:
        runs: dict[int, list[str]] = {}
        for at, name in tops.items():
            runs.setdefault(at - at % count, []).append(name)
        tops = {}
        for at, run in runs.items():
            if len(run) > 1:
                name = unused_name(f"blocks{at}-{min(at + count, len(bases)) - 1}", taken)
                switches.append(Switch(name, (), run, Location(file)))
            tops[at] = switches[-1].name if len(run) > 1 else run[0]
    return tree(switches, file, assumed)


def toruses(parts: Sequence[Torus], file: str, assumed: Assumed) -> Sections:
    """Slurm doesn't say what joins several. Each node then also gets a link to one switch."""
    nodes: dict[str, None] = {}
    links = []
    for shape, places, location in parts:
        for point, node in sorted(places.items()):
            if node in nodes:
                raise Error(f'"{node}" is listed twice. Name each node once.', location)
            nodes[node] = None
            for axis, size in enumerate(shape):
                onward = (*point[:axis], (point[axis] + 1) % size, *point[axis + 1 :])
                if onward in places and (size > 2 or onward > point):
                    links.append({"between": [node, places[onward]], **assumed.link})
            check_counts(len(nodes), 0, len(links), location)
    switches = [unused_name("switch", nodes)] if sum(bool(each.nodes) for each in parts) > 1 else []
    links += [{"between": [compress(nodes), name], **(assumed.uplink or assumed.link)} for name in switches]
    return _sections(list(nodes), switches, links, file, assumed)


def _sections(
    nodes: list[str], switches: list[str], links: Sequence[object], file: str, assumed: Assumed
) -> Sections:
    if not nodes:
        raise Error("No nodes are listed. Import what `scontrol show topology` prints.", Location(file))
    return {"nodes": [{"name": compress(nodes), **assumed.node}], "switches": switches, "links": links}
