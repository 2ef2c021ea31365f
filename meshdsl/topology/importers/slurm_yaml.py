"""Slurm's `topology.yaml`, which lists topologies by name."""

import math
from itertools import product

from meshdsl.errors import Error, Location, suggest
from meshdsl.topology import hostlist
from meshdsl.topology.importers import slurm
from meshdsl.topology.importers.common import Assumed, Sections
from meshdsl.topology.yaml_values import YamlValue, parse_yaml

_PLUGINS = ("tree", "block", "ring", "torus3d")


def from_slurm_yaml(text: str, file: str, assumed: Assumed) -> Sections:
    fields = _chosen(parse_yaml(text, file), assumed.name)
    plugins = [name for name in _PLUGINS if name in fields and not fields[name].is_empty]
    if len(plugins) != 1:
        raise Error(
            f"A topology needs one of {', '.join(_PLUGINS)}, and a flat one lists no nodes. "
            "Choose another with --name, or import what `sinfo -ho %N` prints.",
            fields["topology"].location,
        )
    body = fields[plugins[0]]
    if plugins == ["tree"]:
        switches = body.fields(["switches"])["switches"].items()
        return slurm.tree([_unit(each, "switch", "children") for each in switches], file, assumed)
    if plugins == ["block"]:
        parts = body.fields(["blocks"], ["block_sizes"])
        sizes = [each.count() for each in parts["block_sizes"].items()] if "block_sizes" in parts else []
        return slurm.blocks([_unit(each, "block") for each in parts["blocks"].items()], sizes, file, assumed)
    if plugins == ["ring"]:
        rings = [_unit(each, "ring") for each in body.fields(["rings"])["rings"].items()]
        return slurm.toruses([slurm.Torus.ring(each.nodes, each.location) for each in rings], file, assumed)
    return slurm.toruses(list(map(_torus, body.fields(["toruses"])["toruses"].items())), file, assumed)


def _chosen(root: YamlValue, name: str | None) -> dict[str, YamlValue]:
    """Without a name, the one that Slurm takes: the first default, or else the first."""
    entries = [each.fields(["topology"], ["cluster_default", "flat", *_PLUGINS]) for each in root.items()]
    if name is None:
        defaults = [each for each in entries if "cluster_default" in each and each["cluster_default"].truth()]
        found = defaults or entries
    else:
        found = [each for each in entries if each["topology"].text() == name]
    if not found:
        names = [each["topology"].text() for each in entries]
        raise Error(f"There is no such topology. {suggest(name or '', names)}", Location(root.file))
    return found[0]


def _unit(entry: YamlValue, key: str, *others: str) -> slurm.Switch:
    fields = entry.fields([key], ["nodes", *others])
    name = hostlist.check_name(fields[key].text(), entry.location)
    nodes, children = _names(fields, "nodes"), _names(fields, "children")
    if nodes and children:
        raise Error('A switch has either "nodes" or "children". Keep one.', entry.location)
    return slurm.Switch(name, nodes, children, entry.location)


def _names(fields: dict[str, YamlValue], key: str) -> list[str]:
    return fields[key].names() if key in fields and not fields[key].is_empty else []


def _torus(entry: YamlValue) -> slurm.Torus:
    fields = entry.fields(["name", "dims"], ["nodes", "regions", "placements"])
    shape = _point(fields["dims"], 1)
    regions = fields["regions"].items() if "regions" in fields else []
    boxes = [each.fields(["anchor", "dims", "nodes"]) for each in regions]
    places: dict[slurm.Point, str] = {}
    for box in [fields] * bool(_names(fields, "nodes")) + boxes:
        anchor = _point(box["anchor"], 0) if "anchor" in box else (0, 0, 0)
        spans = [
            range(start, start + size) for start, size in zip(anchor, _point(box["dims"], 1), strict=True)
        ]
        nodes, where = box["nodes"].names(), box["nodes"].location
        if (count := math.prod(map(len, spans))) != len(nodes):
            raise Error(f'"dims" has {count} places for {len(nodes)} nodes. Make them equal.', where)
        filled = dict(zip(product(*spans), nodes, strict=True))
        if filled.keys() & places.keys() or any(x.stop > size for x, size in zip(spans, shape, strict=True)):
            raise Error("This region leaves the torus, or covers other nodes. Move its anchor.", where)
        places |= filled
    return slurm.Torus(shape, places, entry.location)


def _point(value: YamlValue, least: int) -> slurm.Point:
    """Row-major, since x varies fastest."""
    fields = value.fields(["x", "y", "z"])
    return tuple(0 if not least and fields[axis].text() == "0" else fields[axis].count() for axis in "zyx")
