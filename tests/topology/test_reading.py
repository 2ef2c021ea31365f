"""Topology files as people write them."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshdsl.errors import Error
from meshdsl.topology import hostlist
from meshdsl.topology.cluster import Cluster
from meshdsl.topology.units import BANDWIDTH, COMPUTE, SIZE, TIME
from tests.fuzzing import fuzz

SHIPPED = sorted((Path(__file__).parents[2] / "topologies").glob("*.yaml"))
FILE = """\
nodes:
  - name: cpu[0-1]
    compute: {f32: 60 GFLOP/s, f64: 20 GFLOP/s}
    memory: 32 GiB
    ranks: 2
switches: [leaf]
links:
  - {between: ["cpu[0-1]", leaf], bandwidth: 100 Gb/s, latency: 1.5 µs}
"""


def contents(cluster):
    """Its nodes in order, its switches, and its links to the picosecond."""
    graph = cluster.graph
    links = {
        frozenset(ends): (each["bandwidth"], round(each["latency"], 12)) for *ends, each in graph.edges.data()
    }
    return cluster.select(range(cluster.size)).nodes, dict(graph.nodes), links


@pytest.mark.parametrize(
    ("measure", "value", "spellings"),
    [
        (
            BANDWIDTH,
            12.5e9,
            ["100 Gb/s", "100Gbps", "100 Gbit/s", "12.5 GB/s", "1.25e10 B/s", "12.5 gbytes/sec"],
        ),
        (SIZE, 2**31, ["2 GiB", "2048MiB", "2\N{NO-BREAK SPACE}GiB", "2_147_483_648 bytes"]),
        (TIME, 1.5e-6, ["1.5 us", "1.5µs", "1.5 μs", "1500 ns", "0.0015 ms", "1.5 microseconds"]),
        (COMPUTE, 6e10, ["60 GFLOP/s", "60 GFLOPS", "0.06 Tflops", "60 GOP/s"]),
    ],
)
def test_units(measure, value, spellings):
    assert [measure.parse(each) for each in spellings] == pytest.approx([value] * len(spellings))


def test_figures_are_shown_in_round_units():
    assert [SIZE.show(each) for each in (80e9, 2**35, 1536, 8)] == ["80 GB", "32 GiB", "1.5 KiB", "8 B"]


def test_host_lists():
    names = ["r1n08", "r1n09", "r1n10", "r2n08", "r2n09", "r2n10", "login", "n7", "n9"]
    assert hostlist.expand("r[1-2]n[08-10], login,n[7,9]") == names
    assert hostlist.compress(names) == "r1n[08-10],r2n[08-10],login,n7,n9"


@pytest.mark.slow
@fuzz(300)
@given(st.lists(st.from_regex(r"a?[019]{0,3}b?[0-2]", fullmatch=True), min_size=1))
def test_compressed_lists_expand_again(names):
    assert hostlist.expand(hostlist.compress(names)) == names


def test_ranks_share_their_node():
    network = Cluster.parse(FILE).select([3, 0, 1])
    assert network.nodes == ("cpu0", "cpu0", "cpu1")
    assert (network.memory[0], network.cores[0], network.overhead[0]) == (2**34, 1, 0)
    rates = [network.compute(element)[0] for element in ("f32", "f64", "i8", "i64", "complex<f64>")]
    assert rates == [30e9, 10e9, 30e9, 10e9, 5e9]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_encodings_and_line_ends(tmp_path, encoding):
    (tmp_path / "a.yaml").write_bytes(FILE.replace("\n", "\r\n").encode(encoding))
    assert contents(Cluster.load(tmp_path / "a.yaml")) == contents(Cluster.parse(FILE))


def test_no_break_spaces():
    assert contents(Cluster.parse(FILE.replace(" ", "\N{NO-BREAK SPACE}"))) == contents(Cluster.parse(FILE))


def test_anchors_and_names_that_look_like_other_things():
    cluster = Cluster.parse("""
        x-base: &base {compute: 1 GFLOP/s, memory: 1 GB}
        nodes: [{name: no, <<: *base}, {name: 007, <<: *base, memory: 2 GB}]
        links: [{between: [no, 007], bandwidth: 1 GB/s, latency: 1 us}]
    """)
    network = cluster.select([0, 1])
    assert (network.nodes, list(network.memory)) == (("no", "007"), [1e9, 2e9])


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("memory:", "memroy:", 4, 'Did you mean "memory"'),
        ("    memory: 32 GiB\n", "", 2, 'has no "memory"'),
        ("ranks: 2", "memory: 1 GiB", 5, "already given on line 4"),
        ("32 GiB", "32", 4, 'no unit. Write a size like "32 GiB"'),
        ("32 GiB", "3,2 GiB", 4, "has a comma"),
        ("1.5 µs", "1,5 µs", 8, "decimal point"),
        ("32 GiB", "32 Gb", 4, "bits or bytes"),
        ("100 Gb/s", "100 gb/s", 8, "bits or bytes"),
        ("100 Gb/s", "100 GBPS", 8, "bits or bytes"),
        ("100 Gb/s", "100 GB", 8, "does not measure a bandwidth"),
        ("100 Gb/s", "0 Gb/s", 8, "not positive"),
        ("1.5 µs", "-1 us", 8, "not positive"),
        ("100 Gb/s", "1e999 Gb/s", 8, "out of range"),
        ("ranks: 2", "ranks: 0", 5, "whole number"),
        ("f32", "fp32", 3, 'Did you mean "f32"'),
        ('", leaf]', '", laef]', 8, 'Did you mean "leaf"'),
        ('"cpu[0-1]"', "cpu[0-1]", 8, "in quotes"),
        ('"cpu[0-1]"', "cpu0", 2, 'no route from "cpu0" to "cpu1"'),
        ("[leaf]", "[leaf, cpu1]", 6, "already declared on line 2"),
        ("name: cpu[0-1]", "name: cpu[1-0]", 2, "rising"),
        ("name: cpu[0-1]", "name: $(reboot)", 2, "not a name"),
        ("    ranks", "\tranks", 5, "tabs"),
        ("nodes:", "version: 2\nnodes:", 1, "reads version 1"),
        ("name: cpu[0-1]", "name: c[0-999999]x[0-999999]", 2, "limit"),
        ("ranks: 2", "ranks: 999999", 2, "limit"),
        ("[leaf]", "[" * 5000, 6, "limit"),
        ("[leaf]", "&loop [*loop]", 6, "one value"),
        ("32 GiB", "!!python/object/apply:os.getpid []", 4, "one value"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals_give_the_line_and_the_cause(old, new, line, message):
    with pytest.raises(Error, match=message) as caught:
        Cluster.parse(FILE.replace(old, new), "a.yaml")
    assert str(caught.value).startswith(f"a.yaml:{line}: ")


def test_a_missing_file(tmp_path):
    with pytest.raises(Error, match=r"absent\.yaml: can't read"):
        Cluster.load(tmp_path / "absent.yaml")


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_shipped_files_survive_being_written(path):
    cluster = Cluster.load(path)
    assert contents(Cluster.parse(cluster.to_yaml())) == contents(cluster)


@fuzz(300)
@given(st.sampled_from(SHIPPED), st.data())
def test_a_damaged_file_is_read_or_refused(attempt, path, data):
    text = "".join(line for line in path.read_text("utf-8").splitlines(True) if not line.startswith("#"))
    at = data.draw(st.integers(0, len(text)))
    damage = data.draw(st.text("[]{},:-&*<!\"\\' \n0e.\0µ", max_size=3))
    if cluster := attempt(Cluster.parse, text[:at] + damage + text[at + data.draw(st.integers(0, 8)) :]):
        assert cluster.size
