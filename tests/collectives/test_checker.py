"""The checker finds each kind of fault."""

import numpy as np
import pytest

from meshdsl.collectives.rounds import Round
from meshdsl.collectives.spec import CommSpec, Piece
from tests.collectives.checker import check

BROADCAST = CommSpec((Piece(1, (0,), (1, 2)),), 1)
ALL_REDUCE = CommSpec((Piece(1, (0, 1, 2), (0, 1, 2)),), 1, reduces=True)


def round_of(pairs, combines):
    sources, targets = np.array(pairs).T
    spans = np.tile([0, 1], (len(pairs), 1))
    return Round(sources, targets, np.ones_like(sources), combines, spans, np.arange(len(pairs) + 1))


@pytest.mark.parametrize(
    ("spec", "rounds", "fault"),
    [
        (BROADCAST, [[(0, 1)]], "never arrives"),
        (BROADCAST, [[(0, 1), (1, 2)]], "sends what it lacks"),
        (BROADCAST, [[(0, 1), (0, 2)], [(1, 2)]], "receives what it has"),
        (ALL_REDUCE, [[(0, 1)], [(0, 1)]], "reduced twice"),
        (ALL_REDUCE, [[(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)]], "different reduction trees"),
        (CommSpec((Piece(1, (0, 1, 2), (0,)),), 1, reduces=True), [[(1, 0)]], "left out"),
    ],
)
def test_faults(spec, rounds, fault):
    with pytest.raises(AssertionError, match=fault):
        check(spec, [round_of(pairs, spec.reduces) for pairs in rounds], ranks=3)
