"""Rows and columns at run-time indices: broadcasts whose root moves, and loops that read a pivot's slab."""

import numpy as np
import pytest

import meshdsl as md
from tests.frontends.numpy.checking import check_traced
from tests.harness import TIME_LIMIT, busiest_share, fast_links, kinds, mesh_of

RANDOM = np.random.default_rng(0)


def rank_one_updates(a):
    for k in range(len(a)):
        a -= np.outer(a[:, k], a[k]) / (a[k, k] + 50)


def shortest_paths(path, hop):
    for k in range(len(path)):
        for i in range(len(path)):
            for j in range(len(path)):
                if path[i, k] + path[k, j] < path[i, j]:
                    path[i, j] = path[i, k] + path[k, j]
                    hop[i, j] = hop[i, k]


def row_sums(a):
    total = np.zeros(a.shape[1])
    for k in range(len(a)):
        total = np.tanh(total + a[k])
        a *= total
    return total


def rows_in(mesh, sizes, **options):
    return mesh.shard("a", "x", None, sizes={0: sizes}, **options), mesh.shard("total", None)


def test_a_row_is_sent_once_to_each_rank_that_lacks_it():
    mesh, a = mesh_of(x=3), RANDOM.random((7, 500))
    plan = check_traced(row_sums, a, mesh=mesh, directives=rows_in(mesh, [3, 0, 4], reverse=[0]))
    (step,) = plan.profile(a.copy(), repeats=1, timeout=TIME_LIMIT).steps
    assert (step.kind, step.measured_bytes, plan.cost.bytes_sent) == ("broadcast", 2 * a.nbytes, 2 * a.nbytes)


@pytest.mark.slow
def test_roots_move_along_both_axes_of_a_mesh():
    mesh = mesh_of(x=2, y=2)
    directives = mesh.shard("a", "x", "y"), mesh.force("ring")
    plan = check_traced(rank_one_updates, RANDOM.random((9, 9)), mesh=mesh, directives=directives)
    assert set(kinds(plan)) == {"broadcast"}


def test_an_algorithm_for_one_root_is_refused():
    class Direct(md.Algorithm):
        def rounds(self, exchange):
            yield [md.Send(x.holders[0], to, x.elements) for x in exchange.pieces for to in x.receivers]

    mesh, program = mesh_of(x=3), md.trace(row_sums, md.spec((7, 500), float))
    with pytest.raises(md.Error, match=r"test_pivots.py:\d+: the root of the broadcast .* moves"):
        md.plan(program, mesh, *rows_in(mesh, [3, 2, 2]), mesh.force(Direct()))


@pytest.mark.slow
@pytest.mark.parametrize("axes", [{"x": 3}, {"x": 2, "y": 2}])
def test_negative_cycles_change_the_pivot_as_in_the_sequential_loops(axes):
    mesh, path, hop = mesh_of(**axes), RANDOM.integers(-1, 9, (11, 11)), np.arange(121).reshape(11, 11)
    np.fill_diagonal(path, -1)
    directives = [mesh.shard(name, "x", "y" if "y" in axes else None) for name in ("path", "hop")]
    plan = check_traced(shortest_paths, path, hop, mesh=mesh, directives=directives)
    assert busiest_share(plan) < 0.6


@pytest.mark.slow
def test_a_pivot_that_changes_within_its_own_iteration_is_read_as_written():
    def eliminate(a, b):
        for k in range(len(a)):
            for i in range(len(a)):
                for j in range(len(a)):
                    a[i, j] = (a[i, j] + a[k, k] * a[k, j]) % 1009
            for i in range(len(b)):
                for j in range(len(b)):
                    b[i, j] += 1
                    b[i, j] = (b[i, j] + b[k, j]) % 1009

    check_traced(eliminate, *RANDOM.integers(1000, size=(2, 6, 6)), mesh=fast_links(3).mesh(x=3))


def test_a_nest_on_one_matrix_of_a_stack_copies_nothing_of_the_others():
    def closures(d):
        for t in range(1, len(d)):
            d[t] += d[t - 1]
            for k in range(8):
                for i in range(8):
                    for j in range(8):
                        d[t, i, j] = min(d[t, i, j], d[t, i, k] + d[t, k, j])

    short, long = (md.plan(md.trace(closures, md.spec((n, 8, 8), float)), mesh_of(x=1)) for n in (200, 2000))
    assert long.cost.seconds < 11 * short.cost.seconds
