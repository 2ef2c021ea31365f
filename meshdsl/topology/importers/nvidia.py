"""The matrix that `nvidia-smi topo -m` prints, as the sections of a topology file."""

import re
from itertools import combinations

import networkx as nx

from meshdsl.errors import Error, Location
from meshdsl.support import limits
from meshdsl.topology.hostlist import compress
from meshdsl.topology.importers.common import Assumed, Sections, lines
from meshdsl.topology.units import TIME

# What two devices have in common on PCIe, nearest first, and the name of a switch that stands for it.
_PCIE_LEVELS = {"PIX": "bridge", "PXB": "pcie", "PHB": "host-bridge", "NODE": "socket", "SYS": "system"}
_CELL = re.compile(r"X|NV[1-9][0-9]{0,2}|SOC|" + "|".join(_PCIE_LEVELS))
_UNDERLINING = re.compile(r"\x1b?\[[0-9;]*m")
_MOST_NVLINKS_WITHOUT_A_SWITCH = 18

_Matrix = dict[tuple[str, str], str]


def from_nvidia_smi(text: str, file: str, assumed: Assumed) -> Sections:
    """The GPUs of one host. Network cards are left out, as nothing is known to be behind them."""
    gpus, matrix = _read_matrix(text, file)
    lanes = {pair: int(cell[2:]) for pair, cell in matrix.items() if cell.startswith("NV")}
    switches, links = _pcie(gpus, matrix, assumed) if len(lanes) < len(matrix) else ([], [])
    if lanes and not assumed.nvlink:
        raise Error(
            'These GPUs have NVLinks. Give the bandwidth of one, as in --nvlink "25 GB/s".', Location(file)
        )
    nvlink = dict(assumed.nvlink or {})
    bonded = nx.Graph([(*pair, {"count": count}) for pair, count in lanes.items()])
    for at, group in enumerate(nx.connected_components(bonded)):
        counts = {gpu: [link["count"] for link in bonded[gpu].values()] for gpu in gpus if gpu in group}
        if max(map(sum, counts.values())) <= _MOST_NVLINKS_WITHOUT_A_SWITCH:
            links += [
                {"between": list(pair), **nvlink, "count": lanes[pair]} for pair in lanes if pair[0] in group
            ]
            continue
        # No GPU has that many cables. Through a switch, a pair shows the lesser of its two counts.
        switches.append(f"nvswitch{at or ''}")
        port = nvlink | {"latency": TIME.show(TIME.parse(nvlink["latency"]) / 2, digits=15)}
        links += [{"between": [gpu, switches[-1]], **port, "count": max(row)} for gpu, row in counts.items()]
    return {"nodes": [{"name": compress(gpus), **assumed.node}], "switches": switches, "links": links}


def _read_matrix(text: str, file: str) -> tuple[list[str], _Matrix]:
    """The GPUs, and the cell of each pair of them."""
    rows: dict[str, tuple[list[str], Location]] = {}
    headings: list[str] = []
    for line, location in lines(_UNDERLINING.sub("", text), file):
        name, *cells = line.split()
        if re.fullmatch(r"GPU[0-9]+", name) and "X" in cells:
            if name.lower() in rows:
                raise Error(f"{name} has two rows. Import one host's matrix at a time.", location)
            rows[name.lower()] = (["SYS" if cell == "SOC" else cell for cell in cells], location)
        elif not rows and re.match(r"GPU[0-9]+\s+GPU", line):
            headings = re.findall(r"GPU[0-9]+", line)
        if len(rows) > limits.GPUS:
            raise Error(f"This is over the limit of {limits.GPUS} GPUs.", location)
    if lost := [name for name in headings if name.lower() not in rows]:
        raise Error(f"{lost[0]} has a column, but no row. Save the whole output again.", Location(file))
    if not rows:
        raise Error("No GPU rows are here. Save the output of `nvidia-smi topo -m`.", Location(file))
    for index, (cells, location) in enumerate(rows.values()):
        own = cells[: len(rows)]
        if (
            len(own) < len(rows)
            or not all(map(_CELL.fullmatch, own))
            or own.count("X") != 1
            or own[index] != "X"
        ):
            raise Error(
                f"This row needs {len(rows)} cells, each NV#, {', '.join(_PCIE_LEVELS)} or, for itself, X. "
                "Save the whole output again.",
                location,
            )
    matrix = {}
    for (i, one), (j, other) in combinations(enumerate(rows), 2):
        if rows[one][0][j] != rows[other][0][i]:
            raise Error(f"The rows of {one} and {other} disagree. Save the output again.", rows[other][1])
        matrix[one, other] = rows[one][0][j]
    return list(rows), matrix


def _pcie(gpus: list[str], matrix: _Matrix, assumed: Assumed) -> tuple[list[str], list[dict[str, object]]]:
    """A tree with a switch wherever a level joins parts that the nearer levels left apart.

    An NVLink hides how its two GPUs meet on PCIe. They are put together if they meet all others alike.
    """
    near = nx.Graph([(gpu, gpu) for gpu in gpus])
    cells = matrix | {(other, one): cell for (one, other), cell in matrix.items()}
    for (one, other), cell in matrix.items():
        seen = [(cells[one, third], cells[other, third]) for third in gpus if third not in (one, other)]
        if cell.startswith("NV") and all(a == b for a, b in seen if a in _PCIE_LEVELS and b in _PCIE_LEVELS):
            near.add_edge(one, other)
    top = {gpu: gpu for gpu in gpus}
    switches: list[str] = []
    links: list[dict[str, object]] = []
    for level, stem in _PCIE_LEVELS.items():
        near.add_edges_from(pair for pair, cell in matrix.items() if cell == level or level == "SYS")
        for part in nx.connected_components(near):
            children = list(dict.fromkeys(top[gpu] for gpu in gpus if gpu in part))
            if len(children) > 1:
                switches.append(f"{stem}{sum(name.startswith(stem) for name in switches)}")
                figures = assumed.uplink if level == "SYS" and assumed.uplink else assumed.link
                links.append({"between": [compress(children), switches[-1]], **figures})
                top |= dict.fromkeys(part, switches[-1])
    return switches, links
