"""Slurm's `topology.conf`, and what `scontrol show topology` prints."""

import re

from meshdsl.errors import Error, Location
from meshdsl.topology import hostlist
from meshdsl.topology.importers import slurm
from meshdsl.topology.importers.common import Assumed, Sections, lines, settings

_NAMES = ["SwitchName", "BlockName", "RingName"]
_KEYS = [
    *(*_NAMES, "Nodes", "Switches", "LinkSpeed", "BlockSizes"),
    *("Level", "BlockIndex", "BlockSize", "AggregatedBlock", "RingSize"),  # Only from scontrol.
]


def from_slurm(text: str, file: str, assumed: Assumed) -> Sections:
    """`LinkSpeed` has no unit, so it is not used."""
    kind = ""
    units: list[slurm.Switch] = []
    sizes: list[int] = []
    expander = hostlist.HostListExpander()
    for line, location in lines(text, file):
        keys = _settings(line, location)
        if written := keys.get("BlockSizes") or keys.get("BlockSize"):
            sizes += _sizes(written, location)
        if "AggregatedBlock" in keys or keys.keys() == {"BlockSizes"}:
            continue
        named = [key for key in _NAMES if key in keys]
        if len(named) != 1 or ("Switches" in keys and ("Nodes" in keys or named != ["SwitchName"])):
            raise Error(
                "Write a line as SwitchName=s0, then either Nodes=… or Switches=…; "
                "or as BlockName=b0 or RingName=r0, then Nodes=….",
                location,
            )
        if (kind := kind or named[0]) != named[0]:
            raise Error(f"Slurm reads either {kind} or {named[0]}. Keep one kind of line.", location)
        nodes, below = (
            expander.expand(keys[x], location) if x in keys else [] for x in ("Nodes", "Switches")
        )
        units.append(slurm.Switch(hostlist.check_name(keys[kind], location), nodes, below, location))
    if kind == "RingName":
        return slurm.toruses([slurm.Torus.ring(each.nodes, each.location) for each in units], file, assumed)
    if kind == "BlockName":
        return slurm.blocks(units, sizes, file, assumed)
    return slurm.tree(units, file, assumed)


def _settings(line: str, location: Location) -> dict[str, str]:
    if re.match(r"include\s", line, re.IGNORECASE):
        raise Error("No other file is opened. Import what `scontrol show topology` prints.", location)
    if re.match(r"torusname\b", line, re.IGNORECASE):
        raise Error(
            "This doesn't say where in the torus each node is. Import Slurm's topology.yaml.", location
        )
    keys = {key: value for key, value in settings(line, _KEYS, location).items() if value != "(null)"}
    if "Level" in keys and "Switches" in keys:
        keys.pop("Nodes", None)  # They are all that is below the switch, however far.
    return keys


def _sizes(text: str, location: Location) -> list[int]:
    if not all(re.fullmatch("[1-9][0-9]{0,8}", size) for size in text.split(",")):
        raise Error(f'"{text}" is not a list of sizes. Write it like BlockSizes=18,72.', location)
    return list(map(int, text.split(",")))
