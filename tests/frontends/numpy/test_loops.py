"""Loops stay loops, and mean on traced arrays what they do on NumPy's."""

import numpy as np

import meshdsl as md
from tests.frontends.numpy.checking import check_traced

GENERATOR = np.random.default_rng(0)
A, V, LAYERS = (GENERATOR.normal(size=shape) for shape in [(6, 7), 7, (3, 7, 7)])


def test_on_plain_arrays_they_are_python_loops():
    assert md.loop(range(2, 9, 3), lambda i, total: total + i, 0) == 15
    assert md.while_loop(lambda n: n < 100, lambda n: n * 3, 1) == 243
    total, sums = md.scan(lambda total, x: (total + x, total), 0, np.arange(4))
    assert (total, sums.tolist()) == (6, [0, 0, 1, 3])

    def bump(i, u):
        u[i] += 1
        return u

    u = np.zeros(3)
    assert md.loop(2, bump, u) is u and u.tolist() == [1, 1, 0]


def test_a_body_updates_closed_over_arrays_at_its_index():
    def function(a, v):
        history, inside = np.zeros((5, 7)), v[1:-1]

        def step(t):
            history[t] = v
            inside[...] = (v[2:] + v[:-2]) / 2 + t * (t != 2)
            a[t + 1] += a[t] * a[-1 - t, t]

        md.loop(5, step)
        md.loop(range(5, 0, -2), lambda i: np.negative(a[i], out=a[i - 1]).fill(i))
        return history

    check_traced(function, A, V)


def test_states_that_swap_are_updated_in_place_or_change_type():
    def function(a, v):
        def sweep(t, pair):
            old, new = pair
            new[1:-1] = (old[2:] + old[:-2]) / 2
            return new, old

        def grow(t, state):
            state["v"] *= 1.5
            return {"total": state["total"] + a[2 * t : 2 * t + 2].astype(np.float32).sum(), "v": state["v"]}

        by_value = md.loop(2, lambda t, u: np.add(u, 1, out=u).reshape(u.shape), a)
        return by_value, md.loop(5, sweep, (a, a * 2)), md.loop(3, grow, {"v": v, "total": 0})

    check_traced(function, A, V)


def test_nested_loops_and_counts_that_are_data():
    def function(a, count):
        def outer(i, total):
            def inner(j):
                a[i, j] += a[j, i]

            md.loop(i, inner)
            return total + a[i]

        return md.loop(count, outer, np.zeros(7)), md.loop(0, outer, a[0])

    check_traced(function, A, np.array(4))


def test_a_while_loop_on_data():
    def function(a, b):
        def step(state):
            x, count = state
            return x + 0.1 * (b - matrix @ x), count + 1

        matrix = a.T @ a / 8 + np.eye(7)
        return md.while_loop(lambda state: abs(matrix @ state[0] - b).max() > 1e-3, step, (np.zeros(7), 0))

    check_traced(function, A, V)


def test_a_scan_over_stacked_layers():
    def function(x, layers):
        def layer(h, weights):
            h = np.tanh(h @ weights["w"] + weights["b"])
            return h, (h.mean(), h[0])

        counted = md.scan(lambda n, _: (n * 2, n), 1, length=4)
        return md.scan(layer, x, {"w": layers, "b": LAYERS[:, 0]}), counted

    check_traced(function, A, LAYERS)


def test_a_long_loop_is_traced_once():
    def decay(v, steps):
        return md.loop(steps, lambda t, v: np.sin(v), v)

    assert len(md.trace(decay, V, 10**6).kernels) == 1
