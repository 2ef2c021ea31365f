"""Runs rounds on symbols in place of numbers, and checks that they implement their spec."""

from itertools import groupby, pairwise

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


def check(spec, rounds, ranks):
    starts = np.cumsum([0, *(piece.size for piece in spec.pieces)])
    places = [slice(start, stop) for start, stop in pairwise(starts)]
    values = np.full((ranks, starts[-1]), MISSING)
    for piece, place in zip(spec.pieces, places, strict=True):
        for holder in piece.holders:
            values[holder, place] = holder if spec.reduces else 0
    symbols = Symbols(ranks)
    for each in rounds:
        _run(each, values, symbols, spec)
    for piece, place in zip(spec.pieces, places, strict=True):
        results = values[list(piece.receivers), place]
        assert (results != MISSING).all(), "a wanted element never arrives"
        assert (results == results[:1]).all(), "replicas have different reduction trees"
        if spec.reduces:
            for result in np.unique(results):
                assert symbols.terms[result] == set(piece.holders), "a term is left out"


def _run(transfers, values, symbols, spec):
    assert len(transfers), "a round is empty"
    payloads = [[x.nbytes for x in segments] for _, segments in groupby(transfers, key=lambda x: x[:2])]
    assert len({each[:2] for each in transfers}) == len(payloads), "a pair has two payloads"
    assert all(set(each[:-1]) <= {max(each)} for each in payloads), "a payload is cut unevenly"
    before = values.copy()
    for source, target, nbytes, spans, combines in transfers:
        assert source != target, "a transfer stays on its rank"
        assert spans and all(spans), "a transfer or a span is empty"
        positions = [position for span in spans for position in span]
        assert nbytes == len(set(positions)) * spec.itemsize == len(positions) * spec.itemsize
        sent, there = before[source, positions], values[target, positions]
        assert (sent != MISSING).all(), "a rank sends what it lacks"
        if combines:
            assert spec.reduces and (there != MISSING).all(), "there is nothing to combine with"
            sent = [symbols.add(*pair) for pair in zip(sent.tolist(), there.tolist(), strict=True)]
        elif not spec.reduces:
            assert (there == MISSING).all(), "a rank receives what it has"
        values[target, positions] = sent
