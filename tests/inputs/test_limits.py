"""What is over a limit is refused before the work is done."""

import pytest

import meshdsl as md
from meshdsl.support import limits
from meshdsl.topology.importers import Assumed, from_hostfile, from_slurm
from meshdsl.topology.importers.nvidia import from_nvidia_smi
from tests.harness import ROOT

NODE = {"compute": "1 GFLOP/s", "memory": "1 GB"}
WIRE = {"bandwidth": "1 GB/s", "latency": "1 us"}
ASSUMED = Assumed(NODE, WIRE)
PAIR = "nodes: [{name: 'a,b', compute: 1 GFLOP/s, memory: 1 GB}]\n"
DOUBLING = "x-0: &a0 word\n" + "".join(f"x-{at + 1}: &a{at + 1} [*a{at}, *a{at}]\n" for at in range(60))


def inside_itself():
    nodes = []
    nodes.append(nodes)
    return nodes


EXCESSES = {
    "uniform": lambda: md.Topology.uniform(10**400),
    "ring": lambda: md.Topology.ring(limits.RANKS + 1, node=NODE, **WIRE),
    "torus": lambda: md.Topology.torus((1000, 1000, 1000), node=NODE, **WIRE),
    "fat tree": lambda: md.Topology.fat_tree(4, node=NODE, down=[2], up=[10**8], **WIRE),
    "dragonfly": lambda: md.Topology.dragonfly(10**9, node=NODE, groups=10, routers=10, **WIRE),
    "copies": lambda: md.Topology.ring(2, node=NODE | {"ranks": 100}, **WIRE).with_more("node0", 10**12),
    "changed ranks": lambda: md.Topology.uniform(2).with_nodes(ranks=10**8),
    "mesh": lambda: md.Topology.uniform(2).mesh(x=10**5000),
    "axes": lambda: md.Topology.uniform(2).mesh(**{f"x{at}": 1 for at in range(70)}),
    "sections": lambda: md.Topology.describe(nodes=inside_itself()),
    "aliases": lambda: md.Topology.parse(DOUBLING + PAIR),
    "brackets": lambda: md.Topology.parse(PAIR + "switches: s" + "[0-999999]" * 1000),
    "links": lambda: md.Topology.describe(
        nodes=[{"name": "n[0-1999]", **NODE}], links=[{"between": ["n[0-1999]"] * 2, **WIRE}]
    ),
    "endless topology": lambda: md.Topology.load("/dev/zero"),
    "slurm": lambda: from_slurm("SwitchName=s Nodes=n[0-20000]", "f", ASSUMED),
    "host file": lambda: from_hostfile("n[0-20000]", "f", ASSUMED),
    "gpus": lambda: from_nvidia_smi("".join(f"GPU{at} X\n" for at in range(300)), "f", ASSUMED),
}


@pytest.mark.parametrize("name", EXCESSES)
def test_it_is_refused(name):
    with pytest.raises(md.Error, match="limit"):
        EXCESSES[name]()


def test_host_lists_count_together(monkeypatch):
    monkeypatch.setattr(limits, "MENTIONS", 100)
    links = "links:\n- &link {between: [a, b], bandwidth: 1 GB/s, latency: 1 us}\n"
    assert md.Topology.parse(PAIR + links + "- *link\n" * 40).size == 2
    with pytest.raises(md.Error, match="lists together are over the limit"):
        md.Topology.parse(PAIR + links + "- *link\n" * 60)


@pytest.mark.parametrize("load", [md.Program.load, md.Plan.load])
def test_a_large_file_is_not_read(tmp_path, load):
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(limits.PROGRAM_BYTES + 1)
    with pytest.raises(md.Error, match="over the limit of 2,048 MiB"):
        load(tmp_path / "sparse")


def test_the_manual_has_each_figure():
    page = (ROOT / "docs/limits.md").read_text(encoding="utf-8")
    for name in filter(str.isupper, vars(limits)):
        figure = getattr(limits, name)
        assert (f"{figure >> 20:,} MiB" if name.endswith("BYTES") else f"| {figure:,}") in page, name
