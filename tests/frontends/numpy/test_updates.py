"""Views alias, and updates in place end as they do in NumPy."""

import sys

import numpy as np
import pytest
from numpy import zeros

import meshdsl as md
from tests.frontends.numpy.checking import check_traced
from tests.harness import fast_links

GENERATOR = np.random.default_rng(0)
A, V = GENERATOR.normal(size=(5, 6)), GENERATOR.normal(size=7)
TABLE = GENERATOR.normal(size=(4, 3))
KEYS = np.array([3, 0, -1, 2, 2, 0])


def test_overlapping_updates_reach_the_callers_arrays():
    def function(a, v, counts):
        before = v.copy()
        v[1:] += v[:-1]
        v[::-1] = v * 2
        a[:, :5] -= a[:, :5].T
        a[0], a[1] = a[1].copy(), a[0].copy()
        np.multiply(a[2], v[1:], out=a[3], where=a[4] > 0)
        np.sum(a, 0, out=a[4])
        counts[::2] -= 3
        return before, v[2:4]

    check_traced(function, A, V, np.uint8([1, 2, 3, 4, 5]))


@pytest.mark.slow
def test_views_see_each_others_updates():
    def function(a, z):
        row, turned, flat, corner = a[1], a.T, a.reshape(-1), a[1, 1]
        flat[4:9] = 7
        turned[0] += row[:5]
        a.reshape(5, 2, 3)[:, 1] *= 2
        a[1:4].ravel()[::5] = -1
        z.real[:2] = z.imag[1:3]
        z.imag += 1
        np.fill_diagonal(a, 9)
        return row, turned, flat, corner

    check_traced(function, A, V + 1j * V[::-1])


def test_what_numpy_copies_is_a_copy():
    def function(a):
        doubled = a.T * 2
        for each in (
            a.T.reshape(-1),
            a[:, ::4].ravel(),
            a[[0, 1]],
            doubled.ravel(),
            np.array(a),
            a.astype(float),
            +a,
        ):
            each[0] = 100
        total = a.sum()
        same = total
        total += 1
        return doubled, total, same

    check_traced(function, A)


def test_a_value_keeps_what_it_read_before_an_update():
    def function(v):
        v[0] = 1
        named, padded = v * 2, np.pad(v, 1)[2:] + 1
        v[1:] = 0
        return named + padded

    check_traced(function, V)


@pytest.mark.slow
def test_masks_and_arrays_as_targets():
    def function(a, v, keys):
        a[a < 0] = -a[a < 0]
        a[a > 1] *= 0.5
        a[v[:5] > 0] += v[1:]
        a[:, keys > 1] = 3
        a[keys, keys] = v[:6]
        v[keys] += 1
        v[[5, 6]] = v[[6, 5]]
        np.add.at(a, keys, v[1:])
        np.maximum.at(v[1:], keys, a[0])
        np.put_along_axis(a, keys[:5, None], 0, 1)

    check_traced(function, A, V, KEYS)


def padded_copy(v):
    out = zeros(len(v) + 2)
    out[1:-1] = v
    return out


def test_arrays_that_the_function_makes_take_traced_values():
    def function(v):
        out, weights = np.empty((2, 7)), np.array([1.0, 2.0, 3.0])
        out[0], out[1] = v, np.linspace(0, 1, 7)
        weights[1] = v.sum()
        total = np.zeros(7)
        total += v
        return out, weights, total, padded_copy(v)

    check_traced(function, V)
    assert np is sys.modules["numpy"] and zeros is np.zeros


def test_what_depends_on_no_data_may_use_all_of_numpy():
    def function(v, scale):
        inverse = np.linalg.inv(np.eye(7) + np.ones((7, 7)))
        for shift in np.arange(3):
            v = v + np.roll(v, shift)
        chosen = np.arange(7) % 2 == 0
        return inverse @ v, v[chosen], v * np.random.default_rng(0).normal(size=7), v if scale > 0 else -v

    check_traced(function, V, 2.0)


def test_closed_over_arrays_are_parameters_by_their_names():
    def function(keys):
        changed = TABLE.copy()
        changed[0] = keys[:3]
        return TABLE[keys] @ changed.T

    plan = check_traced(function, KEYS)
    assert [each.tensor.name for each in plan.program.description().graph.parameters] == ["TABLE"]
    assert type(TABLE) is np.ndarray


def test_made_arrays_are_no_parameters():
    def function(v):
        x, y = np.meshgrid(np.linspace(0, 1, 4000), np.arange(4000))
        return np.eye(4000) * x + y * np.ones((4000, 4000)) * v

    program = md.trace(function, md.spec((4000,), float))
    assert not program.source.parameters
    assert len(program.kernels) == 1


def test_arguments_of_every_kind():
    def function(layer, steps, rate, gain, cell, flag):
        for _ in range(steps):
            layer["w"] -= rate * gain
        cell += flag
        assert isinstance(layer["w"], np.ndarray)
        return layer["w"] + layer["more"][0]

    layer = {"w": A.astype(np.float32), "more": (np.float32([1]),)}
    plan = check_traced(function, layer, 2, 0.5, np.float32(3), np.array(4), True)
    assert [each.name for each in plan.program.args[:3]] == ["layer.w", "layer.more.0", "steps"]


def test_the_array_api_namespace():
    def function(a):
        xp = a.__array_namespace__()
        out = xp.zeros(a.shape, dtype=xp.float32)
        out[1:, :] = xp.astype(xp.pow(a, 2)[:-1, :], xp.float32)
        both = xp.concat([out, xp.ones_like(out)], axis=1)
        return xp.permute_dims(both, (1, 0)), xp.linalg.vector_norm(a, axis=0), xp.std(a, correction=1)

    check_traced(function, A)


def test_arguments_that_are_overwritten_whole():
    def function(a, b, c, d, e, kept):
        first = a.copy()
        a[...], b[...] = b, first
        c.fill(3)
        d[:] = e[:] = kept
        return first, a, c, d

    arrays = [A + at for at in range(6)]
    mesh = fast_links(3).mesh(x=3)
    check_traced(
        function,
        *arrays,
        directives=[mesh.shard("a", "x", None), mesh.shard("b", None, "x"), mesh.pin("d", 1)],
    )
    check_traced(function, *arrays)


def test_strided_rows_of_which_each_rank_has_one():
    def function(cube):
        cube[::2, 0, ::3] += cube[::2, 1, :2]
        return cube[::2, 1, :-1] * 2, cube[:1, 0, ::2] + 1

    mesh = fast_links(3).mesh(x=3)
    check_traced(function, GENERATOR.normal(size=(6, 2, 5)), directives=[mesh.shard("cube", "x", None, None)])


def test_single_elements_are_read_after_they_are_stored():
    def function(x, k, u):
        k[k[0]] = 3
        for i in range(4):
            x[i + 1] = x[i] * 2 + x[i + 1]

        def step(t):
            u[t] = u[t] + x[1]
            u[t + 1] = u[t] * 3
            u[0] = u[t + 1] - u[0]

        md.loop(4, step)
        return k[k[0]], x[2] + u

    check_traced(function, np.arange(6.0) + 1, np.array([0, 5, 6, 7]), np.arange(6.0))
