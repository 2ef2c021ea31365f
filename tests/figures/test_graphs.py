from collections import Counter

import networkx as nx
import numpy as np
import pytest

import meshdsl as md
from meshdsl.topology.layout import lay_out
from meshdsl.topology.torus_detection import find_grid
from tests.figures.drawn import (
    FABRIC,
    TOPOLOGIES,
    assert_apart,
    assert_headings_fit,
    notes,
    rendered,
    shown,
    tagged,
    words,
)
from tests.harness import ROOT


@pytest.fixture(scope="module")
def racks():
    return md.Topology.load(ROOT / "topologies/two_racks.yaml")


def ends(figure, gid):
    """The names at the two ends of each line with this tag."""
    names = {tuple(np.round(text.get_position(), 6)): text.get_text() for text in tagged(figure, "name")}
    lines = [line for each in tagged(figure, gid) for line in each.get_segments()]
    return [frozenset(names.get(tuple(line[at].round(6))) for at in (0, -1)) for line in lines]


@pytest.mark.parametrize("path", TOPOLOGIES, ids=lambda path: path.stem)
def test_a_topology_shows_every_name_and_link(path):
    topology = md.Topology.load(path)
    figure = rendered(topology.plot())
    assert set(words(figure, "name")) >= set(topology.graph)
    drawn = Counter(ends(figure, "links"))
    for one, other in topology.graph.edges:
        leaves_and_returns = drawn[frozenset([one, None])] and drawn[frozenset([other, None])]
        assert drawn[frozenset([one, other])] == 1 or leaves_and_returns
    assert_apart(shown(figure, "name"))
    assert_headings_fit(figure)


def test_links_show_their_loads_and_the_bottleneck(racks):
    figure = rendered(racks.mesh(x=8).collective("all_reduce", "x", 2**24, "ring").plot())
    assert ends(figure, "bottleneck") == [{"leaf0", "leaf1"}]
    # A ring of 8 sends 7/8 of the data each way over each hop. Two hops share a link, and one has a port.
    assert "leaf0 → leaf1, 28 MiB at 1.25 GB/s in 23.5 ms" in notes(figure)
    assert Counter(words(figure, "load")) == {"28 MiB": 5, "14 MiB": 8}
    brightness = dict(
        zip(ends(figure, "links"), tagged(figure, "links")[0].get_colors().sum(axis=1), strict=True)
    )
    assert min(brightness, key=brightness.get) == {"leaf0", "leaf1"}


def test_the_bottleneck_can_be_inside_a_node_and_unused_links_are_idle(racks):
    figure = rendered(racks.mesh(x=2).collective("all_reduce", "x", 2**20).plot())
    assert ends(figure, "bottleneck") == [{"0", "cpu0"}]
    assert len(ends(figure, "idle")) == len(racks.graph.edges)


def test_loads_give_way_to_names():
    mesh = md.Topology.load(ROOT / "topologies/tpu_torus.yaml").mesh(x=4, y=4)
    figure = rendered(mesh.collective("all_gather", "y", 2**20, "ring").plot())
    assert len(shown(figure, "name")) == 64 and len(shown(figure, "load")) >= 12
    assert_apart([*shown(figure, "name"), *shown(figure, "load")])


def test_a_collective_shows_each_algorithm(racks):
    exchange = racks.mesh(x=8).collective("all_gather", "x", 2**20)
    ax = exchange.plot().axes[-1]
    bars = {
        label.get_text(): bar.get_width() for label, bar in zip(ax.get_yticklabels(), ax.patches, strict=True)
    }
    assert bars == {each.algorithm: each.seconds for each in [exchange, *exchange.alternatives]}
    assert next(iter(bars)) == exchange.algorithm
    assert tagged(ax, "bound")[0].get_xdata()[0] == exchange.lower_bound


def test_one_rank_sends_nothing():
    figure = rendered(md.Topology.uniform(1).mesh(x=1).collective("all_reduce", "x", 8).plot())
    assert notes(figure) == "No link carries anything."
    assert not tagged(figure, "bottleneck")


def test_a_mesh_shows_its_ranks_where_they_are_placed(racks):
    figure = rendered(md.Mesh(racks, {"x": 2, "y": 2}, ranks=[5, 0, 1, 4]).plot())
    labels = sorted(shown(figure, "rank"), key=lambda text: text.get_position()[::-1])
    assert [text.get_text() for text in labels] == [
        "rank 3\ncpu2",
        "rank 0\ncpu0",
        "rank 1\ncpu0",
        "rank 2\ncpu2",
    ]
    a, b, c, d = map(tuple, tagged(figure, "ranks")[0].get_facecolors())
    assert a == d != b == c
    assert "along y: at worst 1.25 GB/s and 8 µs" in notes(figure)


def test_1024_ranks_keep_only_the_labels_that_fit():
    topology = md.Topology.fat_tree(1024, down=[32, 8], up=[8, 4], **FABRIC)
    figure = rendered(topology.plot())
    assert len(tagged(figure, "links")[0].get_segments()) == len(topology.graph.edges)
    assert len(words(figure, "name")) == 96
    assert_apart(shown(figure, "name"))
    figure = rendered(topology.mesh(x=32, y=32).plot())
    assert len(np.unique(tagged(figure, "ranks")[0].get_facecolors(), axis=0)) == 4
    assert_headings_fit(figure)


@pytest.mark.parametrize("shape", [[2, 2], [3, 4], [4, 2, 3], [2, 3, 2, 4]])
def test_a_torus_is_recognised(shape):
    found, positions = find_grid(md.Topology.torus(shape, **FABRIC).graph)
    assert found == shape
    assert [tuple(each) for each in positions.values()] == list(np.ndindex(*shape))


@pytest.mark.parametrize("lost", ["node0", "node6", "node19"])
def test_a_torus_keeps_its_layout_when_it_loses_a_node_and_a_link(lost):
    graph = md.Topology.torus([4, 5], **FABRIC).graph.copy()
    whole = lay_out(graph).points
    graph.remove_node(lost)
    graph.remove_edge("node1", "node2")
    assert all((point == whole[name]).all() for name, point in lay_out(graph).points.items())


@pytest.mark.parametrize("seed", range(40))
def test_any_graph_gets_a_place_for_everything(seed):
    random = np.random.default_rng(seed)
    graph = nx.relabel_nodes(nx.gnp_random_graph(2 + seed % 12, random.uniform(0.1, 0.6), seed), "v{}".format)
    for at, name in enumerate(graph):
        graph.nodes[name]["kind"] = "switch" if at and random.random() < seed % 4 / 3.5 else "node"
    layout = lay_out(graph, {"v0": 3})
    points = np.vstack([*layout.points.values(), layout.ranks["v0"]])
    assert len(np.unique(points.round(6), axis=0)) == len(graph) + 3
    assert np.isfinite(layout.bounds).all()
    assert set(layout.strokes) == set(graph.edges)
