"""Look-ups and scatters on random meshes and cuts, planned for one set of indices and run on others."""

import os

import numpy as np
import pytest

import meshdsl as md
from tests.harness import check_plan, kinds, narrow_links

SEEDS = range(*map(int, os.environ.get("MESHDSL_SEEDS", "0:11").split(":")))
ROWS, WIDTH, COUNT = 23, 5, 31


def look_up(table, values, i, j):
    return table[i] - table[j] * values


def look_up_columns(table, values, i, j):
    return table.T[:, i] + 1, table[j, i % WIDTH]


def look_up_twice(table, values, i, j):
    return table[j[i]], table[i[::3], ::2]


def store(table, values, i, j):
    table[i] = values


def add(table, values, i, j):
    out = np.zeros_like(table)
    np.add.at(out, i, values * table[j])
    return out


def add_in_place(table, values, i, j):
    np.add.at(table, i, values)


def largest(table, values, i, j):
    out = np.full_like(table, -2)
    np.maximum.at(out, j, values)
    return out, np.bincount(i % ROWS, minlength=ROWS)


def iterate(table, values, i, j):
    for step in range(4):
        out = np.zeros_like(table)
        if step != 2:
            np.add.at(out, j, table[i])
        table = out - table + (step * values[i % COUNT]).sum(0)
    return table


def chase(table, values, i, j):
    for _ in range(3):
        i = j[i]
        values = values + table[i]
    return values


def by_hand(table, values, i, j):
    for k in range(COUNT):
        if i[k] > 3:
            for c in range(WIDTH):
                values[k, c] += table[i[k], c] - table[j[k], 0]


def edges_by_hand(table, values, i, j):
    out = np.ones_like(table)
    for k in range(COUNT):
        for c in range(WIDTH):
            flux = values[k, c] * table[i[k], c]
            out[i[k], c] += flux
            if j[k] != 1:
                out[j[k], c] -= flux
            out[k % ROWS, c] += 1
    return out


FUNCTIONS = [
    look_up,
    look_up_columns,
    look_up_twice,
    store,
    add,
    add_in_place,
    largest,
    iterate,
    chase,
    by_hand,
    edges_by_hand,
]
MESHES = [{"x": 2}, {"x": 3}, {"x": 5}, {"x": 2, "y": 2}, {"x": 3, "y": 2}]


def drawn_arguments(random, dtype):
    table, values = (random.integers(-4, 5, (each, WIDTH)).astype(dtype) for each in (ROWS, COUNT))
    if table.dtype.kind == "f":
        table[random.integers(ROWS), 0] = values[random.integers(COUNT), 1] = np.nan
    reach = random.choice([2, ROWS])
    return [table, values, *random.integers(-reach, reach, (2, COUNT), np.int32)]


def drawn_sharding(random, mesh, handle):
    axes = [[tuple(mesh.axes), None], ["x", None], *([["x", "y"], ["y", "x"]] * ("y" in mesh.axes))]
    dims = axes[random.integers(len(axes))][: len(handle.shape)]
    pieces = mesh.extent((dims[0],) if isinstance(dims[0], str) else dims[0])
    sizes = np.diff([0, *np.sort(random.integers(0, handle.shape[0] + 1, pieces - 1)), handle.shape[0]])
    return mesh.shard(handle, *dims, sizes={0: sizes.tolist()} if random.random() < 0.5 else None)


@pytest.mark.slow
def test_random_indexed_exchanges():
    indexed = []
    for seed in SEEDS:
        random, function = np.random.default_rng(seed), FUNCTIONS[seed % len(FUNCTIONS)]
        mesh, dtype = narrow_links(**random.choice(MESHES)), random.choice(["f8", "f4", "i8"])
        program = md.trace(function, *drawn_arguments(random, dtype))
        handles = [each for each in (*program.args, *program.results) if random.random() < 0.8]
        directives = [drawn_sharding(random, mesh, each) for each in handles]
        plan = md.plan(program, mesh, *directives, mesh.expect("i", random.integers(2).item()))
        print(seed, function.__name__, kinds(plan))
        assert md.plan(program, mesh, mesh.from_transform(plan.transform_ir)) == plan
        for _ in range(3):
            check_plan(plan, function, drawn_arguments(random, dtype), tolerance=0)
        indexed.append("@index_rows" in plan.transform_ir)
    assert np.mean(indexed) >= 0.5
