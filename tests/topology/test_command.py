"""`meshdsl topology`, with its importers and exporters."""

import argparse
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshdsl.cli.topology import register
from meshdsl.errors import Error
from meshdsl.topology.cluster import Cluster
from tests.fuzzing import fuzz

TOPOLOGIES = Path(__file__).parents[2] / "topologies"
FIGURES = ["--compute", "1 TFLOP/s", "--memory", "8 GiB", "--bandwidth", "10 GB/s", "--latency", "1 us"]
SLURM = """\
# Two leaves
SwitchName=s0 Nodes=tux[08-10] LinkSpeed=900
switchname = s1 \\
    NODES=tux20,login
SwitchName=top Switches=s[0-1]
"""
HOSTS = "a slots=2 max_slots=20  # first\nuser@b:3\nc\na\n"
GPUS = """\
\t\x1b[4mGPU0\tGPU1\tGPU2\tGPU3\tNIC0\tCPU Affinity\x1b[0m
GPU0\t X \tNV4\tSYS\tSYS\tPIX\t0-15
GPU1\tNV4\t X \tSYS\tSYS\tPIX\t0-15
GPU2\tSYS\tSYS\t X \tPIX\tSYS\t16-31
GPU3\tSYS\tSYS\tPIX\t X \tSYS\t16-31
NIC0\tPIX\tPIX\tSYS\tSYS\t X

Legend:
  X    = Self
"""


def command(*words):
    parser = argparse.ArgumentParser()
    register(parser.add_subparsers())
    arguments = parser.parse_args(["topology", *map(str, words)])
    arguments.handler(arguments)


def imported(folder, text, *flags):
    (folder / "input").write_text(text, encoding="utf-8")
    command(folder / "input", *FIGURES, *flags, "-o", folder / "out.yaml")
    cluster = Cluster.load(folder / "out.yaml")
    return cluster.select(range(cluster.size))


def test_slurm(tmp_path):
    network = imported(tmp_path, SLURM, "--uplink", "1 GB/s")
    assert network.nodes == ("tux08", "tux09", "tux10", "tux20", "login")
    assert list(network.bandwidth(0, [1, 4])) == [10e9, 1e9]


def test_host_files(tmp_path):
    assert "".join(imported(tmp_path, HOSTS).nodes) == "aaabbbc"
    assert "".join(imported(tmp_path, "a\nb:1", "--ranks", "3").nodes) == "aaab"
    assert imported(tmp_path, "n[08-09] slots=2").nodes == ("n08", "n08", "n09", "n09")


def test_gpus_on_pcie_and_a_bridge(tmp_path):
    network = imported(tmp_path, GPUS, "--nvlink", "25 GB/s", "--uplink", "5 GB/s")
    assert list(network.bandwidth([0, 2, 1], [1, 3, 2])) == [100e9, 10e9, 5e9]


def test_gpus_on_an_nvlink_switch(tmp_path):
    rows = (f"GPU{i} " + " ".join("X" if i == j else "NV18" for j in range(8)) for i in range(8))
    network = imported(tmp_path, "\n".join(rows), "--nvlink", "25 GB/s")
    assert len(network.graph.edges) == 8
    assert (network.bandwidth(0, 7), network.latency(0, 7)) == pytest.approx((450e9, 1e-6))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SLURM.replace("Switches=", "Swiches="), 'input:5: Unknown key "Swiches"'),
        (SLURM.replace("s[0-1]", "s[0-2]"), 'input:5: No line declares the switch "s2"'),
        (SLURM.replace("s[0-1]", "s0"), "input: There is no route"),
        (HOSTS.replace(":3", ":many"), 'input:2: "many" is not a number of slots'),
        ("a:2 slots=4", 'input:1: "a" has its slots both'),
        (GPUS.partition("GPU3\tSYS")[0], "GPU3 has a column, but no row"),
        ("# nothing", "No hosts"),
        (GPUS, "--nvlink"),
        (GPUS.replace("GPU1\tNV4", "GPU1\tNV2"), "input:3: The rows of gpu0 and gpu1 disagree"),
    ],
)
def test_bad_imports(tmp_path, text, message):
    with pytest.raises(Error, match=message):
        imported(tmp_path, text)


def test_an_import_needs_figures(tmp_path):
    (tmp_path / "hosts").write_text(HOSTS)
    with pytest.raises(Error, match='--bandwidth "100 Gb/s" --latency'):
        command(tmp_path / "hosts", *FIGURES[:4])


@pytest.mark.slow
@fuzz(200)
@given(st.sampled_from([SLURM, HOSTS, GPUS]), st.data())
def test_a_damaged_import_is_read_or_refused(attempt, tmp_path, text, data):
    at = data.draw(st.integers(0, len(text)))
    damage = data.draw(st.text("[],:-=\\# \n09X", max_size=3))
    text = text[:at] + damage + text[at + data.draw(st.integers(0, 8)) :]
    (tmp_path / "input").write_text(text, encoding="utf-8")
    flags = [*FIGURES, "--nvlink", "25 GB/s", "-o", tmp_path / "out.yaml"]
    attempt(command, tmp_path / "input", *flags)
    if (tmp_path / "out.yaml").exists():
        assert Cluster.load(tmp_path / "out.yaml").size


def test_the_summary_shows_the_levels(capsys):
    command(TOPOLOGIES / "two_racks.yaml")
    shown = capsys.readouterr().out
    assert shown.startswith("8 ranks on 4 nodes, with 2 switches and 5 links")
    assert "2 groups of 4 ranks: at worst 12.5 GB/s and 3 us" in shown


def test_simgrid_gets_the_same_routes(capsys):
    command(TOPOLOGIES / "two_racks.yaml", "--to", "simgrid")
    zone = ElementTree.fromstring(capsys.readouterr().out)[0]
    route = zone.find("route[@src='cpu3#7'][@dst='cpu0#0']")
    hops = [(hop.get("id"), hop.get("direction")) for hop in route]
    assert hops == [("cpu3~leaf1", "UP"), ("leaf0~leaf1", "DOWN"), ("cpu0~leaf0", "DOWN")]
    assert zone.find("link[@id='leaf0~leaf1']").get("bandwidth") == "1250000000Bps"


@pytest.mark.parametrize("path", sorted(TOPOLOGIES.glob("*.yaml")), ids=lambda path: path.stem)
def test_drawings_show_everything(tmp_path, path):
    graph = Cluster.load(path).graph
    command(path, "-o", tmp_path / "a.svg")
    command(path, "-o", tmp_path / "a.dot")
    svg = ElementTree.parse(tmp_path / "a.svg")
    assert {text.text for text in svg.findall("{*}text")} >= set(graph)
    assert len(svg.findall("{*}path")) == (tmp_path / "a.dot").read_text().count(" -- ") == len(graph.edges)


def test_the_input_is_never_overwritten(tmp_path):
    (tmp_path / "a.yaml").write_text(Cluster.uniform(2).to_yaml())
    with pytest.raises(Error, match="This is the input file"):
        command(tmp_path / "a.yaml", "-o", tmp_path / "a.yaml")
