"""What one program can't stand for is refused: kept state, fresh draws, and refusals that are caught."""

import argparse
import collections
import contextlib
import copy
import itertools
import logging
import os
import random
import time
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import meshdsl as md
from tests.frontends.numpy.checking import check_traced

V = np.arange(4.0)


@dataclass
class Box:
    w: object


def state():
    return SimpleNamespace(
        w=np.ones(4),
        unset=None,
        count=0,
        is_first=True,
        ws=[np.ones(4)],
        table={"w": np.ones(4)},
        box=Box(Box(np.ones(4))),
        options=argparse.Namespace(w=np.ones(4)),
        log=collections.deque([[0]]),
        objects=np.array([None]),
        generator=np.random.default_rng(0),
    )


@pytest.mark.parametrize(
    ("name", "statement"),
    [
        ("s.w", "s.w = s.w - g"),
        ("s.w", "s.w = s.w * 2"),
        ("s.w", "s.w[0] += 1"),
        ("s.w", "setattr(s, 'w', g)"),
        ("s.unset", "s.unset = g if s.unset is None else s.unset + g"),
        ("s.new", "s.new = {'deep': [Box(g)]}"),
        ("s.count", "s.count += 1"),
        ("s.steps", "s.steps = getattr(s, 'steps', 0) + 1"),
        ("s.ws.0", "s.ws[0] = s.ws[0] - g"),
        ("s.ws", "s.ws.append(g.sum())"),
        ("s.table.w", "s.table['w'] = g"),
        ("s.table.1|s.table.2", "s.table[len(s.table)] = 0"),
        ("s.box.w.w", "s.box.w.w = g"),
        ("s.box", "s.box = Box(g)"),
        ("s.options.w", "s.options.w = s.options.w - g"),
        ("s.log", "s.log.append('step')"),
        ("s.log.0", "s.log[0][0] = g"),
        ("s.objects", "s.objects[0] = g"),
        ("Box.last", "Box.last = g"),
        ("s.generator", "g = g + s.generator.random(4)"),
        ("np.random", "g = g + np.random.rand()"),
        ("total", "global total; total = total + g"),
        ("outer", "nonlocal outer; outer += 1"),
        ("f.calls", "f.calls = getattr(f, 'calls', 0) + 1"),
    ],
)
def test_state_that_outlives_a_call_is_refused_and_left_as_it_was(name, statement):
    scope = {"__name__": __name__, "__file__": __file__, "np": np, "Box": Box, "s": state(), "total": 0.0}
    exec(f"def make(outer):\n def f(g):\n  {statement}\n  return g + 1\n return f", scope)
    function, drawn = scope["make"](0), np.random.get_state()[1:3]
    with pytest.raises(md.Error, match=f'this function changes "({name})"'):
        md.trace(function, V)
    now, fresh = vars(scope["s"]), vars(state())
    assert now.pop("generator").random() == fresh.pop("generator").random()
    assert (repr(now), scope["total"], vars(function)) == (repr(fresh), 0.0, {})
    np.testing.assert_equal(np.random.get_state()[1:3], drawn)


@pytest.mark.parametrize(
    "statement", ["ws[0] = ws[0] - g", "ws[1]['t'] += 1", "ws.append(g)", "ws.pop()", "ws.reverse()"]
)
def test_a_change_to_an_arguments_container_is_refused(statement):
    with pytest.raises(md.Error, match=r'rebinds, adds or removes "ws\.'):
        md.trace(lambda ws, g: exec(statement) or g + 1, [V, {"t": 0}], V)


def test_the_advice_for_state_works():
    template = Box(None)

    def function(ws, table, g):
        scratch, table = copy.copy(template), dict(table)
        scratch.w = g * 2
        ws[0] -= scratch.w
        table["w"] = table["w"] - g
        return table

    check_traced(function, [V + 1], {"w": V + 2}, V)


@pytest.mark.parametrize(
    "fresh",
    [
        lambda: np.random.default_rng().integers(2),
        lambda: np.random.RandomState().randint(2),
        lambda: np.random.Generator(np.random.PCG64()).normal(),
        lambda: np.random.default_rng(int(time.time())).normal(),
        lambda: random.Random().choice([-1, 1]),
        lambda: float(int.from_bytes(os.urandom(6))),
        lambda: time.time() // 60,
    ],
)
def test_fresh_randomness_and_time_are_refused(fresh):
    for function in (
        lambda v: v + fresh(),
        lambda v: md.loop(3, lambda i, u: u + fresh(), v),
        lambda v: md.while_loop(lambda u: (u < fresh()).any(), lambda u: u + 1, v),
    ):
        with pytest.raises(md.Error, match="a program would repeat"):
            md.trace(function, V)


def test_state_that_shows_only_in_the_results_is_refused():
    flags, ticks = state(), map(float, itertools.count())

    def first_call_differs(v):
        was_first, flags.is_first = flags.is_first, False
        return v * was_first

    def counts_in_a_loop(v):
        own = map(float, itertools.count())
        return md.scan(lambda u, _: (u + next(own), None), v, length=3)[0]

    for function in (first_call_differs, counts_in_a_loop, lambda v: v + next(ticks)):
        with pytest.raises(md.Error, match="computes something else each time"):
            md.trace(function, V)


@pytest.mark.parametrize("items", [itertools.count(), itertools.cycle([0, 0, 5])])
def test_an_endless_iterator_is_refused_although_its_first_items_act_alike(items):
    for function in (
        lambda v: v + next(items) // 5,
        lambda v: md.loop(9, lambda i, u: u + next(items) // 5, v),
    ):
        with pytest.raises(md.Error, match='changes "items"'):
            md.trace(function, V)


def test_a_choice_between_arguments_of_one_shape_shows():
    turns = map(bool, itertools.count())
    with pytest.raises(md.Error, match="computes something else each time"):
        md.trace(lambda u, v: 2 * (u if next(turns) else v), V, V + 1)


def test_seeded_generators_and_timing_are_no_state():
    def function(v):
        began, _ = time.perf_counter(), np.random.default_rng()
        u = md.loop(3, lambda i, u: u + np.random.RandomState(1).rand(4), v)
        print(time.perf_counter() - began)
        return u

    with pytest.warns(UserWarning, match="only tracing knows"):
        check_traced(function, V)


@pytest.mark.parametrize(
    ("words", "attempt"),
    [
        ("np.gcd of int64 can't", lambda v: np.gcd(v.astype(int), 2)),
        ("branches on data", lambda v: sorted(v)),
        ("as a Python number", lambda v: {v[0]: 1}),
        ("is_integer can't", lambda v: v[0].is_integer()),
        ("enters the loop as", lambda v: md.loop(2, lambda i, u: u[1:], v)),
        ("is no key", lambda v: md.random.normal(v[0])),
    ],
)
def test_a_refusal_that_the_function_catches_still_stands(words, attempt):
    def falls_back(v):
        with contextlib.suppress(Exception):
            return attempt(v)
        return v

    def raises_another(v):
        try:
            return attempt(v)
        except md.Error:
            raise RuntimeError from None

    for function in (falls_back, raises_another):
        with pytest.raises(md.Error, match=words):
            md.trace(function, V)


def test_a_log_message_that_needs_a_value_is_no_refusal():
    logger = logging.Logger("solver")
    logger.addHandler(logging.StreamHandler())
    check_traced(lambda v: logger.info("residual %.3e", v.sum()) or v + 1, V)


def test_a_handler_for_an_error_of_arithmetic_is_not_passed_over():
    def reciprocal(v):
        with np.errstate(divide="raise"), contextlib.suppress(FloatingPointError):
            return 1 / v
        return v

    def rate(v, dt):
        with contextlib.suppress(ZeroDivisionError):
            return v * (1 / dt)
        return v

    with pytest.raises(md.Error, match="raises no FloatingPointError"):
        md.trace(reciprocal, V)
    with pytest.raises(md.Error, match="divided by zero"):
        check_traced(rate, V, 0.0)


def test_a_bare_except_does_not_stop_numpy_from_computing_constants():
    def function(v):
        with contextlib.suppress(BaseException):
            return v + np.sort(-np.arange(4))
        return v

    check_traced(function, V)
