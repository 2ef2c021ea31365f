"""Keeping a loop or a branch never changes what Python would compute: the result is right, or is refused."""

import numpy as np
import pytest

import meshdsl as md
from tests.frontends.numpy.checking import check_traced
from tests.frontends.python.pitfalls import PITFALLS, arguments
from tests.harness import mesh_of

pytestmark = pytest.mark.filterwarnings("ignore:this loop is unrolled")


@pytest.mark.slow
def test_pitfalls_give_numpys_results():
    by_name = {each.__name__: each for each in PITFALLS}

    def together(given):
        return {name: function(*given[name]) for name, function in by_name.items()}

    check_traced(together, {name: arguments() for name in by_name}, mesh=mesh_of(x=1))


def chosen_dictionary(x, a, is_remedied):
    p, q = {"s": x[0]}, {"s": x[1]}
    chosen = (dict(p) if x[2] > 0 else dict(q)) if is_remedied else p if x[2] > 0 else q
    chosen["s"] += x[3]
    return p, q, chosen


def chosen_layout(x, a, is_remedied):
    square = a[:3].T + 1 if x[0] > 0 else a[:3] + 1
    square = square.copy() if is_remedied else square
    square.reshape(-1)[1] = 7
    return square


def chosen_identity(x, a, is_remedied):
    chosen = x if x[0] > 0 else -x
    return chosen + (x[0] > 0 if is_remedied else chosen is x)


def half_used_iterator(x, a, is_remedied):
    items = [1, 2, 3] if is_remedied else iter([1, 2, 3])
    for item in items:
        if x[item] > 0:
            break
    return x * sum(items)


REFUSALS = {
    chosen_dictionary: '"chosen" is one of several lists or dictionaries',
    chosen_layout: '"square" has one of several layouts',
    chosen_identity: "which object this is depends on data",
    half_used_iterator: 'its use of the iterator "items"',
}


@pytest.mark.parametrize("function", REFUSALS)
def test_what_a_copy_cannot_stand_for_is_refused(function):
    with pytest.raises(md.Error, match=REFUSALS[function]):
        md.trace(function, *arguments(), False)


def test_the_remedies_work():
    check_traced(lambda x, a: [each(x, a, True) for each in REFUSALS], *arguments(), mesh=mesh_of(x=1))


def test_a_complex_power_of_a_float_stops_the_run():
    def roots(x):
        t = 1.0
        for i in range(20):
            x[i] = abs(t**0.5)
            t -= 0.25

    with pytest.raises(md.Error, match="negative Python number is complex"):
        md.plan(md.trace(roots, np.ones(20)), mesh_of(x=1)).run(np.ones(20))
