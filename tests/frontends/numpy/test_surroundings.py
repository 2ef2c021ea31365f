"""A trace sees what a function reaches through objects and defaults, and leaves it usable."""

import functools
import random
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import meshdsl as md
from tests.frontends.numpy.checking import check_traced
from tests.harness import TIME_LIMIT, mesh_of

V = np.arange(6.0)


class Waves:
    def __init__(self, u):
        self.now, self.next = u, np.zeros_like(u)

    def step(self, t):
        self.next[1:] = self.now[:-1]
        self.now, self.next = self.next, self.now


@dataclass(slots=True)
class Clock:
    time: float = 0.0

    def tick(self):
        self.time += 0.5
        return self.time


def adding(make, term):
    return lambda v: (lambda thing: md.loop(3, lambda i, u: u + term(thing), v))(make())


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("next", lambda v: md.loop(3, Waves(v).step)),
        ("thing.time", adding(Clock, lambda clock: clock.tick())),
        ("thing.0.time", adding(lambda: [Clock()], lambda clocks: clocks[0].tick())),
        ("thing", adding(lambda: iter([1, 2, 3]), next)),
        ("thing", adding(lambda: (2 * each for each in range(3)), next)),
        ("random", adding(lambda: None, lambda _: random.random())),
        ("c.time", lambda v, c=Clock(): md.while_loop(lambda u: u[0] < 9 - c.tick(), lambda u: u + 1, v)),  # noqa: B008
    ],
)
def test_a_loop_that_changes_python_state_is_refused(name, function):
    with pytest.raises(md.Error, match=f'the body changes "{name}"'):
        md.trace(function, V)


def test_a_function_that_is_run_several_times_has_the_effects_of_one_call():
    def run(how):
        scratch, notes = np.zeros(6), SimpleNamespace(shape=(), grid=np.ones(2))

        def function(v):
            np.random.seed(1)
            scratch[:] = np.random.default_rng(0).random(6)
            notes.shape, notes.grid = v.shape, np.linspace(0, 1, 6)
            return v + scratch + np.random.rand(6) + notes.grid + np.sort(np.arange(6))

        return how(function), scratch.tolist(), notes.shape, notes.grid.tolist(), np.random.rand()

    traced, *effects = run(lambda f: md.plan(md.trace(f, V), mesh_of(x=2)).run(V, timeout=TIME_LIMIT))
    plain, *expected = run(lambda f: f(V))
    np.testing.assert_allclose(traced, plain)
    assert effects == expected


def test_caches_hold_no_traced_arrays_afterwards():
    table, lazy = {}, SimpleNamespace(ones=None)

    @functools.cache
    def grid(n):
        return np.linspace(0, 1, n)

    class Model:
        @functools.cached_property
        def weights(self):
            return np.arange(6)

        def __call__(self, v):
            if lazy.ones is None:
                lazy.ones = np.ones(6)
            return v * grid(6) * self.weights + lazy.ones + table.setdefault(6, np.full(6, 2))

    check_traced(Model(), V)


def test_defaults_attributes_and_draws_take_traced_values():
    tables = SimpleNamespace(squares=V**2, xp=np)

    def function(v, keys, *, zeros=np.zeros):
        def shifted(xp=np):
            result = xp.zeros(6) + zeros(6)
            result[1:] = v[:-1]
            return result

        generator, pair, ones = np.random.default_rng(0), np.stack([v, -v], 1), tables.xp.ones(6)
        noise = generator.normal(size=6)
        noise[v > 2] = 0
        noise += v
        ones[0] = v[3]
        generator.shuffle(pair)
        return shifted(), tables.squares[keys], noise, pair, ones

    check_traced(function, V, np.array([5, 0, 2]))
    assert tables.xp is np and type(tables.squares) is np.ndarray


def test_type_tests_and_layouts_are_those_of_the_examples():
    def function(a, dt):
        a.reshape(-1)[0] = 5
        a += dt
        total = a.sum()
        return np.isscalar(dt), isinstance(dt, float), np.isscalar(total), isinstance(total, np.floating)

    check_traced(function, np.zeros((2, 3)).T, 0.5)
