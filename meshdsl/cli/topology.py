"""`meshdsl topology`: check, summarise, draw or convert a description of a cluster."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from meshdsl.errors import Error, Location
from meshdsl.support import outputs
from meshdsl.support.files import read_text, user_path
from meshdsl.topology.cluster import Cluster
from meshdsl.topology.drawing import to_dot, to_svg
from meshdsl.topology.importers import IMPORTERS, Assumed, recognise
from meshdsl.topology.simgrid import to_simgrid
from meshdsl.topology.summary import summarise
from meshdsl.topology.units import BANDWIDTH, COMPUTE, SIZE, TIME

_WRITERS: dict[str, tuple[outputs.OutputKind, Callable[[Cluster], str]]] = {
    "summary": (outputs.SUMMARY, summarise),
    "yaml": (outputs.TOPOLOGY, Cluster.to_yaml),
    "simgrid": (outputs.SIMGRID, lambda cluster: to_simgrid(cluster.select(range(cluster.size)))),
    "svg": (outputs.SVG, lambda cluster: to_svg(cluster.graph)),
    "dot": (outputs.DOT, lambda cluster: to_dot(cluster.graph)),
}
_SUFFIXES = {
    ".txt": "summary",
    ".yaml": "yaml",
    ".yml": "yaml",
    ".xml": "simgrid",
    ".svg": "svg",
    ".dot": "dot",
}
_REQUIRED = {
    "compute": (COMPUTE, "of each node"),
    "memory": (SIZE, "of each node"),
    "bandwidth": (BANDWIDTH, "of each link, each way"),
    "latency": (TIME, "of each link"),
}
_OPTIONAL = {
    "uplink": (BANDWIDTH, "of a link between switches, rings or CPU sockets, if it differs"),
    "nvlink": (BANDWIDTH, "of one NVLink"),
}
_FIGURES = _REQUIRED | _OPTIONAL


def register(commands: Any) -> None:
    purpose = "check, summarise, draw or convert a topology"
    parser = commands.add_parser("topology", help=purpose, description=f"{purpose.capitalize()}.")
    parser.add_argument(
        "file",
        type=user_path,
        help="a topology, one of Slurm's, a host file, or what nvidia-smi topo -m prints",
    )
    parser.add_argument("--from", dest="source", choices=["yaml", *IMPORTERS], help="default: by its content")
    parser.add_argument(
        "--name", help="of a topology in Slurm's topology.yaml; default: the cluster's default"
    )
    parser.add_argument("--to", choices=list(_WRITERS), help="default: by the output's suffix, or a summary")
    parser.add_argument("-o", "--output", type=user_path, metavar="FILE", help="default: print it")
    figures = parser.add_argument_group("figures that imported files lack")
    for name, (measure, meaning) in _FIGURES.items():
        figures.add_argument(f"--{name}", metavar=f'"{measure.example}"', help=meaning)
    figures.add_argument("--ranks", type=int, help="of each node that has no count of its own (default 1)")
    parser.set_defaults(handler=_handle)


def _handle(options: argparse.Namespace) -> None:
    output = Path(options.output) if options.output else None
    form = options.to or (_SUFFIXES.get(output.suffix.lower()) if output else "summary")
    if not form:
        raise Error(f"Give --to, or end the name in one of {', '.join(_SUFFIXES)}.", Location(str(output)))
    kind, write = _WRITERS[form]
    text = write(_read(options))
    if not output:
        print(text, end="")
        return
    if output.exists() and output.samefile(options.file):  # `outputs` would let a topology be saved again.
        raise Error("This is the input file. Choose another name for the output.", Location(str(output)))
    outputs.write_text(output, kind, [text])


def _read(options: argparse.Namespace) -> Cluster:
    file, text = options.file, read_text(options.file)
    source = options.source or recognise(text, file)
    if options.name is not None and source != "slurm-yaml":
        raise Error("--name is only for Slurm's topology.yaml. Leave it out.", Location(file))
    if source == "yaml":
        cluster = Cluster.parse(text, file)
        if given := [name for name in [*_FIGURES, "ranks"] if getattr(options, name) is not None]:
            raise Error(f"--{given[0]} is only for imports. Put the figure in this file.", Location(file))
        return cluster
    sections = IMPORTERS[source](text, file, _assumed(options, source))
    try:
        return Cluster.describe(**sections)
    except Error as error:
        raise Error(error.message, Location(file)) from None


def _assumed(options: argparse.Namespace, source: str) -> Assumed:
    given = {name: value for name in _FIGURES if (value := getattr(options, name)) is not None}
    if missing := [
        f'--{name} "{each.example}"' for name, (each, _) in _REQUIRED.items() if name not in given
    ]:
        raise Error(
            f"This reads as a {source} import, which lacks figures. Give your own for {' '.join(missing)}.",
            Location(options.file),
        )
    for name, value in given.items():
        _FIGURES[name][0].parse(value, Location(f"--{name}"))
    node = {"compute": given["compute"], "memory": given["memory"]}
    link, uplink, nvlink = (
        {"bandwidth": given[name], "latency": given["latency"]} if name in given else {}
        for name in ("bandwidth", "uplink", "nvlink")
    )
    ranks = {} if options.ranks is None else {"ranks": options.ranks}
    return Assumed(node | ranks, link, uplink, nvlink, options.name)
