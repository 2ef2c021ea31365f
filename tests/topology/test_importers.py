"""Slurm's topologies, host files and NVSwitch hosts, in the forms that their own tools take or print."""

import networkx as nx
import pytest

import meshdsl as md
from tests.topology.test_command import imported

TREE = "SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n[3-4]\nSwitchName=top Switches=a,b\n"
SHOWN_TREE = """\
SwitchName=a Level=0 LinkSpeed=1 Nodes=n[1-2]
SwitchName=b Level=0 LinkSpeed=1 Nodes=n[3-4]
SwitchName=top Level=1 LinkSpeed=1 Nodes=n[1-4] Switches=a,b
"""
BLOCKS = "".join(f"BlockName=b{at} Nodes=n[{2 * at}-{2 * at + 1}]\n" for at in range(6))
SHOWN_BLOCKS = BLOCKS.replace(" ", " BlockIndex=0 ").replace("\n", " BlockSize=2\n") + (
    "AggregatedBlock=b[0-3] BlockIndex=6 Nodes=n[0-7] BlockSize=8\n"
    "AggregatedBlock=b[4-5] BlockIndex=7 Nodes=n[8-11] BlockSize=8\n"
)
RING = "RingName=r Nodes=n[3,1,2,4]\n"
SITE = """\
---
- topology: plain
  flat: true
- topology: racks
  cluster_default: true
  tree:
    switches:
      - switch: a
        nodes: n[1-2]
      - {switch: b, nodes: "n[3-4]", children: ""}
      - switch: top
        children: a,b
- topology: domains
  block:
    block_sizes: [2, 8]
    blocks:
      - {block: b0, nodes: "n[0-1]"}
      - {block: b1, nodes: "n[2-3]"}
      - {block: b2, nodes: "n[4-5]"}
      - {block: b3, nodes: "n[6-7]"}
      - {block: b4, nodes: "n[8-9]"}
      - {block: b5, nodes: "n[10-11]"}
- topology: loop
  ring:
    rings:
      - ring: r
        nodes: n[3,1,2,4]
- topology: cube
  torus3d:
    toruses:
      - name: whole
        dims: {x: 4, y: 3, z: 2}
        nodes: n[0-23]
        placements:
          - dims: {x: 2, y: 1, z: 1}
- topology: parts
  torus3d:
    toruses:
      - name: holed
        dims: {x: 4, y: 2, z: 1}
        regions:
          - {anchor: {x: 3, y: 0, z: 0}, dims: {x: 1, y: 2, z: 1}, nodes: "b[0-1]"}
          - {anchor: {x: 0, y: 0, z: 0}, dims: {x: 2, y: 1, z: 1}, nodes: "a[0-1]"}
"""


def pairs(graph):
    return {" ".join(sorted(edge)) for edge in graph.edges}


@pytest.mark.parametrize(
    ("plain", "other", "flags"),
    [
        (TREE, SHOWN_TREE, []),
        (TREE, SITE, []),
        (BLOCKS + "BlockSizes=2,8", SHOWN_BLOCKS, []),
        (BLOCKS + "BlockSizes=2,8", SITE, ["--name", "domains"]),
        (RING, RING.replace("\n", " RingSize=4\n"), []),
        (RING, SITE, ["--name", "loop"]),
    ],
    ids=["shown tree", "yaml tree", "shown blocks", "yaml blocks", "shown ring", "yaml ring"],
)
def test_each_of_slurms_forms_gives_the_same_network(tmp_path, plain, other, flags):
    expected = imported(tmp_path, plain, "--uplink", "1 GB/s")
    assert nx.utils.graphs_equal(
        imported(tmp_path, other, "--uplink", "1 GB/s", *flags).graph, expected.graph
    )


@pytest.mark.parametrize(
    ("sizes", "hops"),
    [("BlockSizes=2", [2, 4, 4, 4]), ("BlockSizes=2,8", [2, 4, 4, 6]), ("", [2, 4, 6, 7])],
)
def test_blocks_are_joined_as_their_sizes_say(tmp_path, sizes, hops):
    network = imported(tmp_path, BLOCKS + sizes, "--uplink", "1 GB/s")
    assert list(network.latency(0, [1, 2, 4, 8]) * 1e6) == pytest.approx(hops)
    assert list(network.bandwidth(0, [1, 2])) == [10e9, 1e9]


def test_rings_keep_their_order_and_meet_at_a_switch(tmp_path):
    assert pairs(imported(tmp_path, RING).graph) == {"n1 n3", "n1 n2", "n2 n4", "n3 n4"}
    network = imported(tmp_path, RING + "RingName=s Nodes=m[0-1]", "--uplink", "1 GB/s")
    assert list(network.bandwidth([0, 4, 0], [2, 5, 4])) == [10e9, 10e9, 1e9]


def test_a_torus_is_filled_along_x_first(tmp_path):
    graph = imported(tmp_path, SITE, "--name", "cube").graph
    assert (set(graph["n0"]), len(graph.edges)) == ({"n1", "n3", "n4", "n8", "n12"}, 60)
    assert pairs(imported(tmp_path, SITE, "--name", "parts").graph) == {"a0 a1", "a0 b0", "b0 b1"}


def test_a_switch_may_be_empty_or_have_a_nodes_name(tmp_path):
    text = "SwitchName=n1 Nodes=n[1-2]\nSwitchName=spare\nSwitchName=top Switches=n1,spare"
    assert pairs(imported(tmp_path, text).graph) == {"n1 n1_", "n1_ n2", "n1_ top", "spare top"}


@pytest.mark.parametrize(
    ("text", "ranks"),
    [
        ("2001:1:2::a\n2001:1:2::b slots=2", "2001:1:2::a 2001:1:2::b 2001:1:2::b"),
        ("me@::1\n0:0:0:0:0:0:0:1\nme@10.0.0.1", "0::1 0::1 10.0.0.1"),
        ("a slots = 2 username=me port=22 user-name=me\nb cpu=1 sockets=2 fast", "a a b"),
        ("a slots=1 slots-max=4\nb max_cpu=2\nc count-max=1\nd slots=0", "a b b c"),
        ("// nodes: two\na /* b\nc */ d // e\n# /*\nf", "a d f"),
        ("^b\na\nb slots=2\nc.site.org\n^me@c", "a"),
        ("a.site.org\nb.site.org\na", "a a b.site.org"),
        ("rank 0=a slot=0:1-2\nrank 1 = me@b slot=*\nrank 2=a slot=1", "a a b"),
    ],
)
def test_host_files(tmp_path, text, ranks):
    assert list(imported(tmp_path, text).nodes) == ranks.split()


@pytest.mark.parametrize(
    ("launcher", "hosts"),
    [(launcher, "a:2\nb") for launcher in ("openmpi", "rankfile", "mpich", "slurm")]
    + [(launcher, "fd00::1 slots=2\nfd00::2") for launcher in ("openmpi", "rankfile")],
)
def test_a_host_file_that_meshdsl_writes_reads_back(tmp_path, launcher, hosts):
    nodes = imported(tmp_path, hosts).nodes
    text = md.Topology.load(tmp_path / "out.yaml").mesh(x=3).hostfile(launcher)
    assert imported(tmp_path, text).nodes == nodes


def matrix(count, cell):
    rows = ([f"GPU{a}", *("X" if a == b else cell(a, b) for b in range(count))] for a in range(count))
    return "".join("\t".join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("text", "links", "rates"),
    [
        (matrix(8, lambda *pair: "NV16" if 7 in pair else "NV18"), 8, [18, 18, 16]),
        (matrix(8, lambda *pair: "PIX" if 7 in pair else "NV12"), 15, [12, 12, 0.4]),
        (matrix(4, lambda *pair: "NV5" if 3 in pair else "NV6"), 6, [6, 6, 5]),
    ],
    ids=["two links down", "all links down", "direct cables"],
)
def test_gpus_with_unequal_numbers_of_links(tmp_path, text, links, rates):
    network = imported(tmp_path, text, "--nvlink", "25 GB/s")
    assert len(network.graph.edges) == links
    assert list(network.bandwidth(0, [1, 2, len(network.nodes) - 1]) / 25e9) == pytest.approx(rates)


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("a\n/* b\n*/\n+n0", [], r'input:4: "\+n0" stands for a host'),
        ("2001:1:2:a", [], "no IPv6 address"),
        ("a b c", [], '"b" is not a setting'),
        ("a slots 2 port=22", [], '"slots" is not a setting'),
        (TREE + RING, [], "input:4: Slurm reads either SwitchName or RingName"),
        (TREE.replace("top", "top Nodes=n5"), [], "input:3: .* either Nodes=… or Switches="),
        (TREE + "Include more.conf", [], "input:4: No other file"),
        (BLOCKS + "BlockSizes=2,6", [], "power of two"),
        ("TorusName=t Dims=2x2x1 Nodes=n[0-3]", [], "topology.yaml"),
        (SITE, ["--name", "plain"], "input:2: .* flat one lists no nodes"),
        (SITE, ["--name", "rack"], 'Did you mean "racks"'),
        (SITE.replace("n[0-23]", "n[0-22]"), ["--name", "cube"], "24 places for 23 nodes"),
        (SITE.replace("x: 3, y: 0", "x: 1, y: 0"), ["--name", "parts"], "covers other nodes"),
        (TREE, ["--name", "racks"], "only for Slurm's topology.yaml"),
    ],
    ids=lambda value: value[-20:] if isinstance(value, str) else "",
)
def test_refusals(tmp_path, text, flags, message):
    with pytest.raises(md.Error, match=message):
        imported(tmp_path, text, *flags)
