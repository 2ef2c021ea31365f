"""The index arithmetic of cyclic layouts, against lists of indices."""

import random

import numpy as np
import pytest

from meshdsl.sharding.boxes import Boxes, uncovered
from meshdsl.sharding.cyclic import Dealing, shared_count, shared_runs


def random_side(rng):
    """A span, how it is dealt, and the index at each of its coordinates."""
    begin, end = sorted(rng.randrange(200) for _ in range(2))
    if rng.random() < 0.25:
        return range(begin, end), None, {index: index for index in range(begin, end)}
    dealing = Dealing(("x",), rng.randint(2, 5), rng.choice([1, 2, 3, 8, 40]), rng.choice([0, 0, -3, 1]))
    position = rng.randrange(dealing.positions)
    span = range(*dealing.pieces(begin, end, position))
    own = [
        x for x in range(begin, end) if (x + dealing.shift) // dealing.block % dealing.positions == position
    ]
    indices = dealing.indices(span)
    assert list(indices) == np.array(indices).tolist() == [x for each in indices.blocks for x in each] == own
    assert list(map(dealing.coordinate, own)) == list(span)
    return span, dealing, dict(zip(span, own, strict=True))


def test_shared_runs_pair_up_the_common_indices_once():
    rng = random.Random(0)
    for _ in range(2000):
        (one, first, ours), (other, second, theirs) = random_side(rng), random_side(rng)
        found = []
        for runs in shared_runs([one], (first,), [other], (second,)):
            mine, yours = ([start + at for start in starts for at in run] for starts, run in runs)
            assert [ours[at] for at in mine] == [theirs[at] for at in yours]
            found += [ours[at] for at in mine]
        assert sorted(found) == sorted({*ours.values()} & {*theirs.values()})
        assert shared_count(one, first, other, second) == len(found)


@pytest.mark.parametrize("other", [None, Dealing(("x",), 3, 2), Dealing(("x",), 3, 10**8)])
def test_many_blocks_take_few_runs(other):
    dealing, extent = Dealing(("y",), 4, 1), 10**9 + 7
    span = range(*other.pieces(0, extent, 1)) if other else range(5, extent)
    assert 1 <= len(shared_runs([range(*dealing.pieces(0, extent, 2))], (dealing,), [span], (other,))) <= 8


def test_boxes_of_different_orders_never_mix():
    natural, dealt = (Boxes([[0]], [[4]], order) for order in ((), (Dealing(("x",), 2, 1),)))
    assert natural != dealt and not natural.covers(dealt) and not dealt.covers(natural)
    assert uncovered([dealt], [natural]) == [dealt]
    for combine in (Boxes.hull, Boxes.__and__, Boxes.__sub__):
        with pytest.raises(ValueError, match="different orders"):
            combine(natural, dealt)
