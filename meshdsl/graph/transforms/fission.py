"""Loop fission: one loop for each strongly connected component of the stores' dependence graph."""

from collections.abc import Iterator
from itertools import combinations, product

import networkx as nx

from meshdsl.graph.analysis.dependences import Dependences
from meshdsl.graph.statements import (
    Body,
    Check,
    Declare,
    For,
    Load,
    Statement,
    Store,
    bodies,
    declared,
    operands,
    stores,
    touches,
    transitive_leaves,
    with_bodies,
)


def fission(loop: For) -> list[Body]:
    """Loops that, one after another, do what this one does. Each store takes a copy of the loads it needs."""
    all_stores, local = stores([loop]), declared([loop])
    if len(all_stores) == 1:
        return [(loop,)]
    dependences = Dependences((loop,))
    slices: dict[Statement, set[Statement]] = {}
    for statement, around in _effects((loop,), ()):
        needed = transitive_leaves(operand for each in (*around, statement) for operand in operands(each))
        slices[statement] = {
            statement,
            *(leaf for leaf in needed if leaf in dependences.sites and isinstance(leaf, Load)),
        }
    keeper = next((store for store in all_stores if store.buffer not in local), all_stores[0])
    for check in [statement for statement in slices if isinstance(statement, Check)]:
        slices[keeper] |= slices.pop(check)

    graph: nx.DiGraph[int] = nx.DiGraph()
    graph.add_nodes_from(range(len(all_stores)))
    accesses = [[each for each in slices[store] if isinstance(each, Load | Store)] for store in all_stores]
    for a, b in combinations(graph.nodes, 2):
        for first, second in product(accesses[a], accesses[b]):
            if first.buffer is second.buffer and Store in (type(first), type(second)):
                sites = dependences.sites[first], dependences.sites[second]
                for edge, pair in ((a, b), sites), ((b, a), sites[::-1]):
                    if not graph.has_edge(*edge) and (
                        first.buffer in local or not dependences.between(*pair).is_empty()
                    ):
                        graph.add_edge(*edge)

    cycles = nx.condensation(graph)
    members = {node: cycles.nodes[node]["members"] for node in cycles}
    order = nx.lexicographical_topological_sort(cycles, key=lambda node: min(members[node]))
    return [
        _pruned((loop,), {each for at in members[node] for each in slices[all_stores[at]]}) for node in order
    ]


def _effects(body: Body, around: Body) -> Iterator[tuple[Statement, Body]]:
    """Each store and check, with the statements that enclose it."""
    for statement in body:
        if isinstance(statement, Store | Check):
            yield statement, around
        for inner in bodies(statement):
            yield from _effects(inner, (*around, statement))


def _pruned(body: Body, kept: set[Statement]) -> Body:
    result: list[Statement] = []
    for statement in body:
        if isinstance(statement, Declare):
            if touches(kept, statement.buffer):
                result.append(statement)
        elif any(inner := [_pruned(each, kept) for each in bodies(statement)]) or statement in kept:
            result.append(with_bodies(statement, inner))
    return tuple(result)
