"""Runs rounds on symbols in place of numbers, and checks that they meet their demand."""

from itertools import pairwise

import numpy as np

MISSING = -1


class Symbols:
    """Numbers for reduction trees. Equal trees get equal numbers, whichever way round each sum is written."""

    def __init__(self, ranks):
        self.terms = [frozenset([rank]) for rank in range(ranks)]
        self.sums = {}

    def add(self, one, other):
        pair = (min(one, other), max(one, other))
        if pair not in self.sums:
            assert not self.terms[one] & self.terms[other], "a term is reduced twice"
            self.sums[pair] = len(self.terms)
            self.terms.append(self.terms[one] | self.terms[other])
        return self.sums[pair]


def check(demand, rounds, ranks):
    starts = np.cumsum([0, *(piece.size for piece in demand.pieces)])
    places = [slice(start, stop) for start, stop in pairwise(starts)]
    values = np.full((ranks, starts[-1]), MISSING)
    for piece, place in zip(demand.pieces, places, strict=True):
        for holder in piece.holders:
            values[holder, place] = holder if demand.reduces else 0
    symbols = Symbols(ranks)
    for each in rounds:
        _run(each, values, symbols, demand)
    for piece, place in zip(demand.pieces, places, strict=True):
        results = values[list(piece.wanters), place]
        assert (results != MISSING).all(), "a wanted element never arrives"
        assert (results == results[:1]).all(), "replicas have different reduction trees"
        if demand.reduces:
            for result in np.unique(results):
                assert symbols.terms[result] == set(piece.holders), "a term is left out"


def _run(transfers, values, symbols, demand):
    assert len(transfers), "a round is empty"
    assert len({(each.source, each.target) for each in transfers}) == len(transfers), (
        "a pair has two messages"
    )
    before = values.copy()
    for source, target, nbytes, spans, combines in transfers:
        assert source != target, "a transfer stays on its rank"
        assert spans and all(spans), "a transfer or a span is empty"
        positions = [position for span in spans for position in span]
        assert nbytes == len(set(positions)) * demand.itemsize == len(positions) * demand.itemsize
        sent, there = before[source, positions], values[target, positions]
        assert (sent != MISSING).all(), "a rank sends what it lacks"
        if combines:
            assert demand.reduces and (there != MISSING).all(), "there is nothing to combine with"
            sent = [symbols.add(*pair) for pair in zip(sent.tolist(), there.tolist(), strict=True)]
        elif not demand.reduces:
            assert (there == MISSING).all(), "a rank receives what it has"
        values[target, positions] = sent
