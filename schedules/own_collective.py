"""An all-reduce by an algorithm of our own: up a minimum spanning tree of two racks, and down it again."""

from pathlib import Path

import networkx as nx

import meshdsl as md


class SpanningTree(md.Algorithm):
    def rounds(self, exchange):
        tree = nx.minimum_spanning_tree(exchange.rank_graph)
        root = nx.center(tree)[0]
        parents, (_, *levels) = dict(nx.bfs_predecessors(tree, root)), nx.bfs_layers(tree, root)
        everything = [piece.elements for piece in exchange.pieces]
        for level in reversed(levels):
            yield [md.Send(rank, parents[rank], everything, combines=True) for rank in level]
        for level in levels:
            yield [md.Send(parents[rank], rank, everything) for rank in level]


here = Path(__file__).parent
program = md.Program.load(here / "all_reduce.mlir").specialize(md.spec((8, 2**16), "float32"))
mesh = md.Topology.load(here.parent / "topologies/two_racks.yaml").mesh(x=8)

plan = md.plan(
    program,
    mesh,
    mesh.shard("rows", "x", None),
    mesh.shard("sum", None),
    mesh.force(SpanningTree(), kind="all_reduce"),
)


def reference(rows):
    return rows.sum(axis=0)
