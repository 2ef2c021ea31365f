"""An argument means to a run what it means to NumPy, or else it is refused."""

import pickle

import numpy as np
import pytest

import meshdsl as md
from tests.harness import TIME_LIMIT, mesh_of

MESH = mesh_of(x=2)
V = np.arange(4.0)


class Metres(np.ndarray):
    def __array_ufunc__(self, *args, **kwargs):
        return NotImplemented


class Series:
    """As in pandas or pint, it is no `ndarray`, converts to one, and computes in its own way."""

    __array_ufunc__ = Metres.__array_ufunc__

    def __array__(self, dtype=None, copy=None):
        return V


class Labelled(np.ndarray):
    def __array_finalize__(self, parent):
        self.label = getattr(parent, "label", "")


def copies_of(plan, folder):
    plan.save(folder / "plan.json")
    return plan, md.Plan.load(folder / "plan.json"), pickle.loads(pickle.dumps(plan))


@pytest.mark.parametrize("given", [np.ma.masked_less(V, 1), V.view(np.matrix), V.view(Metres), Series()])
def test_arrays_with_rules_of_their_own_are_refused(given):
    program = md.trace(lambda u: u.mean(), V)
    for use in (
        lambda: md.trace(lambda u: u.mean(), given),
        lambda: md.trace(lambda u: np.concatenate([u, np.asanyarray(given)]) + given, V),
        lambda: program.specialize(given),
        lambda: md.plan(program, MESH).run(given),
    ):
        with pytest.raises(md.Error, match=f"a {type(given).__name__}, whose rules"):
            use()


def test_other_subclasses_and_byte_orders_are_plain_arrays(tmp_path):
    def function(u, v):
        u += v
        return u.sum()

    mapped = np.lib.format.open_memmap(tmp_path / "u.npy", "w+", V.dtype, V.shape)
    swapped = V.astype(">f8")
    plan = md.plan(md.trace(function, swapped, md.spec((4,), ">f8")).specialize(mapped, swapped), MESH)
    for u, v in [(mapped, V.view(Labelled)), (swapped, V), (V.copy().view(Labelled), V.astype(">f8"))]:
        expected = np.array(u, float)
        assert plan.run(u, v, timeout=TIME_LIMIT) == function(expected, V)
        assert u.tolist() == expected.tolist()


def test_a_traced_program_knows_the_signs_of_its_integers(tmp_path):
    def function(u, n, k):
        return u / 2 + n / 2 + k / 2

    u, n, k = np.array([-100], np.int8), np.uint8(200), np.uint8(250)
    program = md.trace(function, u, md.spec((), "uint8"), k)
    with pytest.raises(md.Error, match="Convert it to int8"):
        program.specialize(u.view(np.uint8), n, k)
    for plan in copies_of(md.plan(program, MESH), tmp_path):
        assert plan.run(u, 200, k, timeout=TIME_LIMIT) == function(u, n, k)
        for args in [(u.view(np.uint8), n, k), (u, np.int8(-56), k), (u, -1, k), (u, n, np.int8(-6))]:
            with pytest.raises(md.Error, match=r'^\S+ "\w" is u?int8'):
                plan.run(*args)


def test_the_advice_for_a_traced_integer_works(tmp_path):
    def function(u, steps):
        return md.loop(steps, lambda t, u: u + 1, u)

    advice = r'Trace the function again: with that value, or with md.spec\(\(\), "int64"\)'
    for plan in copies_of(md.plan(md.trace(function, V, 10), MESH), tmp_path):
        with pytest.raises(md.Error, match=advice):
            plan.run(V, 20)
        for keep in ([], ["steps"]):
            with pytest.raises(md.Error, match=advice):
                plan.program.specialize(V, 20, keep=keep)
    plan = md.plan(md.trace(function, V, md.spec((), "int64")), MESH)
    assert plan.run(V, 20, timeout=TIME_LIMIT).tolist() == function(V, 20).tolist()


def test_an_updated_array_must_not_overlap_itself():
    plan = md.plan(md.trace(lambda u: u.__iadd__(1), np.ones((3, 2))), MESH)
    with pytest.raises(md.Error, match="elements overlap"):
        plan.run(np.lib.stride_tricks.sliding_window_view(V.copy(), 2, writeable=True))


@pytest.mark.parametrize(
    "make",
    [
        lambda: md.spec((1,) * 33, "float32"),
        lambda: md.trace(lambda a: a + 1, np.ones((1,) * 33)),
        lambda: md.trace(lambda a: a.reshape((1,) * 33) + 1, np.ones(1)),
        lambda: md.trace(lambda a: a + np.ones((1,) * 33), np.ones(1)),
    ],
)
def test_33_dimensions_are_refused(make):
    with pytest.raises(md.Error, match="32 dimensions"):
        make()
