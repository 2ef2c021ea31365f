"""A function under `md.jit` is called as before."""

import gc
import inspect
import pickle
import weakref
from argparse import Namespace
from collections import OrderedDict, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pytest

import meshdsl as md
from tests.jit.checking import MESH, assert_alike, check_call

jit = md.jit(MESH)


class Pair(NamedTuple):
    first: np.ndarray
    second: float


@dataclass(frozen=True, slots=True)
class Settings:
    rate: float
    steps: int


@dataclass
class Solver:
    u: np.ndarray
    old: np.ndarray
    t: float = 0.0
    sums: list = field(default_factory=list)

    @md.jit(MESH, MESH.shard("self.u", "x"))
    def advance(self, settings):
        self.old[...] = md.loop(settings.steps, lambda t, u: u + settings.rate * np.roll(u, 1), self.u)
        self.u, self.old = self.old, self.u
        self.t += settings.rate
        self.sums.append(self.u.sum())
        return self


@md.jit(MESH, MESH.shard("u", "x"))
def smooth(u, steps=3, *, rate=0.5):
    """Mix neighbours."""
    for _ in range(steps):
        u = (1 - rate) * u + rate * np.roll(u, 1)
    return u


def test_other_sizes_compile_again_but_other_counts_and_rates_do_not(counts):
    u = np.arange(64.0)
    check_call(smooth, u)
    check_call(smooth, u, 20)
    check_call(smooth, rate=0.25, steps=0, u=u)
    assert counts == {"traced": 1, "planned": 1}
    check_call(smooth, np.arange(128.0), 10)
    check_call(smooth, u[::-1])
    assert counts == {"traced": 3, "planned": 2}
    plan = smooth.plan(md.spec((64,), float))
    assert plan is smooth.plan(u) and plan.sharding(plan.program.args[0]).boxes[1] == (range(32, 64),)
    assert_alike(plan.run(u, 2, 0.5), smooth(u, 2))


def test_results_come_in_the_trees_and_types_that_were_returned():
    @jit
    def everything(pair, table, *rest, mode, apply=np.tanh, **options):
        table["u"] += apply(pair.first) if mode == "add" else 0
        twice = pair.first * 2
        return {
            "same": (table["u"], table, twice, twice),
            "pair": Pair(twice.astype(options["dtype"]), pair.second * 2),
            "numbers": [twice.sum(), rest[0] + 1, rest[0] > 0, rest[1] * 2, np.array(twice[0]), 2, 1.5, 1j],
            "constants": (None, mode, twice.shape, twice.dtype, np.tanh, {1, 2}, np.float32(1), np.eye(2)),
            1: defaultdict(list, a=[OrderedDict(b=twice[1:])]),
        }

    table = {"u": np.ones(6)}
    args = Pair(np.arange(6.0), 1.5), table, 7, np.int8(3)
    first, second = (check_call(everything, *args, mode="add", dtype=np.int32) for _ in range(2))
    u, same_table, twice, again = first["same"]
    assert u is table["u"] and same_table is table and twice is again
    assert first["constants"][5] is not second["constants"][5]
    assert first[1].default_factory is list


def test_a_call_that_computes_nothing_runs_nothing(counts):
    u = np.ones(3)
    assert jit(lambda u, n: (u, len(u), n))(u, 4) == (u, 3, 4)
    assert jit(lambda: None)() is None
    assert not counts["planned"]


def test_each_call_prints(capsys):
    greet, show = jit(lambda: print("hello")), jit(lambda u, t: print(f"step {t}:", u.sum()))
    for t in range(2):
        greet(), show(np.ones(3), t)
    assert capsys.readouterr().out == "hello\nstep 0: 3.0\nhello\nstep 1: 3.0\n"


def test_a_method_updates_its_object(counts):
    solver = Solver(u := np.arange(8.0), old := np.zeros(8))
    plain = Solver(u.copy(), old.copy())
    for steps in (1, 2, 3):
        assert solver.advance(Settings(0.5, steps)) is solver
        Solver.advance.__wrapped__(plain, Settings(0.5, steps))
    assert_alike(solver, plain)
    assert solver.u is old and solver.old is u
    assert counts["planned"] == 1
    assert solver.advance.plan(Settings(0.1, 9)) is Solver.advance.plan(plain, Settings(0.5, 1))


@pytest.mark.parametrize(
    "function",
    [
        lambda u, n: u[n:],
        lambda u, n: u[n : n + 2],
        lambda u, n: u[n],
        lambda u, n: u[np.arange(3) + n],
        lambda u, n: np.roll(u, n),
        lambda u, n: u.reshape(n, -1),
        lambda u, n: np.zeros(n) + u[0],
        lambda u, n: np.arange(n) * u[0],
        lambda u, n: u**n,
        lambda u, n: u * 2**-n,
        lambda u, n: u * {"w2": 2, "w3": 3}[f"w{n}"],
        lambda u, n: u * (type(n) is int),
        lambda u, n: (u + 1, f"{n} steps"),
        lambda u, n: sum([u] * n),
    ],
)
def test_an_integer_is_fixed_where_its_value_matters(function):
    compiled = jit(function)._prepare((np.ones(6), 2), {}).compiled
    assert compiled.function.arguments[1].preconditions.value == 2


def test_only_the_fixed_numbers_tell_programs_apart(counts):
    @jit
    def scaled(u, start, factor, sign):
        return u[start:] * factor * len(sign.hex())

    for args in [(1, 2, 0.0), (1, 3, 0.0), (1, 2, -0.0), (1, 4, 0.0)]:
        check_call(scaled, np.arange(6.0), *args)
    assert counts == {"traced": 2, "planned": 2}


@pytest.mark.slow
def test_unusual_numbers():
    check_call(jit(lambda u, x: u + (1 if x != x else 2)), np.ones(2), float("nan"))
    check_call(jit(lambda u, n, flag: u + n % 7 + flag), np.ones(2), 2**80, True)


def test_an_array_that_is_passed_twice():
    @jit
    def accumulate(a, b):
        a += 1
        return a * b

    check_call(accumulate, u := np.arange(4.0), u)
    assert jit(lambda a, b: a is b)(u, u) and not jit(lambda a, b: a is b)(u, u.copy())
    plan = md.jit(MESH, MESH.shard("b", "x"))(lambda a, b: a * b).plan(u, u)
    assert [each.name for each in plan.program.args] == ["a", "b"]
    with pytest.raises(md.Error, match='"b" and "a" overlap in memory'):
        accumulate(u[1:], u[:-1])


@pytest.mark.slow
def test_the_layout_decides_whether_a_view_is_updated():
    @jit
    def clear(u):
        u.reshape(-1)[0] = 0
        return u.sum()

    assert [clear(np.ones((2, 3), order=order)) for order in "CF"] == [5, 6]


def test_calls_inside_a_trace_are_inlined():
    @jit
    def repeated(u, depth):
        return repeated(smooth(u), depth - 1) if depth else u

    u = np.arange(64.0)
    assert_alike(repeated(u, 2), smooth.__wrapped__(u, 6))
    assert len(md.trace(lambda u: smooth(u, 1000), u).kernels) < 5


@pytest.mark.slow
def test_threads_share_a_function():
    function = jit(lambda u, n: np.ones(len(u)) * n + u)
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda n: function(np.zeros(2 + n % 2), n), range(40)))
    assert [each.tolist() for each in results] == [[n] * (2 + n % 2) for n in range(40)]


def test_it_looks_like_the_function():
    assert (smooth.__name__, smooth.__doc__) == ("smooth", "Mix neighbours.")
    assert str(inspect.signature(smooth)) == "(u, steps=3, *, rate=0.5)"
    assert pickle.loads(pickle.dumps(smooth)) is smooth
    with pytest.raises(TypeError, match="unexpected keyword argument 'step'"):
        smooth(np.ones(3), step=2)


def keeps_a_view(solver):
    solver.old = solver.u[1:]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: md.jit(np.sum), "md.jit takes a mesh"),
        (lambda: md.jit(MESH, [MESH.shard("u", "x")]), "list is no directive"),
        (lambda: jit(3), "decorates a function"),
        (lambda: jit(lambda u: u + 1)(np.ma.ones(3)), '"u" was given a MaskedArray'),
        (lambda: jit(lambda u: lambda: u)(np.ones(3)), "returns a new function"),
        (lambda: jit(lambda u: f"{u.sum()}")(np.ones(3)), "makes text of a traced value"),
        (lambda: jit(keeps_a_view)(Solver(np.ones(3), None)), "stores a view"),
        (lambda: jit(lambda held: held.u.__iadd__(1))(Namespace(u=np.ones(3))), 'changes "held.*u"'),
        (lambda: jit(lambda u: u + 1)(md.spec((3,), float)), "was given a Spec"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(md.Error, match=message):
        call()


def test_a_function_that_fails_leaves_its_arguments_as_they_were():
    def failing(table):
        table["v"] = table.pop("u")
        raise KeyError("mine")

    table = {"u": (u := np.ones(3)), "n": 1}
    with pytest.raises(KeyError, match="mine"):
        jit(failing)(table)
    assert list(table) == ["u", "n"] and table["u"] is u


def test_no_cache_keeps_an_array_alive():
    function = jit(lambda table, start: {"u": table["u"][start:] + 1})
    given = {"u": np.ones(6)}
    placed, _ = function.place(given, 1)
    returned = function(placed, 1)
    references = [weakref.ref(each["u"]) for each in (placed, returned)]
    del placed, returned
    assert [each() for each in references] == [None, None]
    references = [weakref.ref(given.pop("u"))]
    gc.collect()
    assert references[0]() is None


def test_arrays_stay_on_the_ranks_between_calls():
    @md.jit(MESH, MESH.shard("state.u", "x", None), MESH.shard("doubled", None, "x"))
    def step(state, rate):
        state["u"] += rate
        doubled = state["u"] * 2
        return doubled, state["u"].sum()

    u = np.arange(12.0).reshape(3, 4)
    state, _ = step.place({"u": u}, 1.0)
    doubled, _ = step(state, 1.0)
    _, total = step({"u": doubled}, 0.5)
    assert_alike((state["u"].gather(), doubled.gather(), total), (u + 1, 2 * u + 2.5, (2 * u + 2.5).sum()))


def test_a_list_that_a_loop_fills_comes_back_whole_from_distributed_arguments():
    @md.jit(MESH, MESH.shard("u", "x"))
    def decay(u):
        history = []
        for _ in range(50):
            u *= 0.5
            history.append((u.sum(), u + 1))
        return history

    [placed] = decay.place(u := np.arange(5.0))
    assert_alike((decay(placed), placed.gather()), (decay.__wrapped__(u), u))


@pytest.mark.slow
def test_a_float_that_is_divided_by_zero_stops_the_run():
    function = jit(lambda u, a, b: u * (1 / a if a else 0.0) + 1 / b)
    check_call(function, np.ones(4), 0.0, 2.0)
    with pytest.raises(md.Error, match="divided by zero"):
        function(np.ones(4), 2.0, 0.0)


def test_a_distributed_array_must_be_an_argument():
    add = jit(lambda u, v: u + v)
    placed, _ = add.place(u := np.arange(4.0), u)
    with pytest.raises(md.Error, match=r"Make it an argument, or use its gather\(\)"):
        jit(lambda v: v + placed)(u)
    whole = placed.gather()
    assert_alike((add(placed, u).gather(), jit(lambda v: v + whole)(u)), (2 * u, 2 * u))
