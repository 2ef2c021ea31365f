"""Look-ups and stores within a rank's own rows send nothing, and products with index arrays store nothing."""

import numpy as np
import pytest

import meshdsl as md
from meshdsl.graph.ir import kernels
from tests.frontends.numpy.checking import check_traced
from tests.harness import TIME_LIMIT, assert_rows_stay_local, fast_links, mesh_of

ROWS = np.arange(12)


def arrays():
    random = np.random.default_rng(0)
    a, v = random.random((2, 12, 40))
    a[3, ::2] = np.nan
    return a, v, random.integers(-40, 40, (12, 40), np.int32), random.integers(-40, 40, 12)


def put(a, v, i, labels):
    np.put_along_axis(a, i, v, 1)


def add_at(a, v, i, labels):
    np.add.at(a, (ROWS[:, None], i), v)


def subtract_one(a, v, i, labels):
    a[range(12), labels] -= 1


LOCAL = [
    lambda a, v, i, labels: np.take_along_axis(a, i, 1),
    lambda a, v, i, labels: np.take_along_axis(a, i[:, :3], -1),
    lambda a, v, i, labels: a[np.arange(12), labels],
    lambda a, v, i, labels: a[list(range(12)), labels],
    lambda a, v, i, labels: a[ROWS[:, None], i] * v,
    lambda a, v, i, labels: a.T[labels, ROWS],
    lambda a, v, i, labels: a[:, [5, 3, 17, 1]],
    put,
    add_at,
    subtract_one,
]


@pytest.mark.parametrize("function", LOCAL)
def test_rows_stay_local(function):
    assert_rows_stay_local(md.trace(function, *arrays()))


def all_local(a, v, i, labels):
    return [result for function in LOCAL if (result := function(a, v, i, labels)) is not None]


@pytest.mark.slow
@pytest.mark.parametrize(("dims", "sizes"), [(("x", None), {0: [7, 0, 5]}), ((None, "x"), {1: [1, 39, 0]})])
def test_uneven_and_empty_shards(dims, sizes):
    mesh = fast_links(3).mesh(x=3)
    check_traced(all_local, *arrays(), mesh=mesh, directives=[mesh.shard("a", *dims, sizes=sizes)])


def test_split_classes_stay_where_they_are():
    mesh = mesh_of(x=4)
    program = md.trace(
        lambda a, labels: a[np.arange(64), labels], md.spec((64, 4000), "f4"), md.spec((64,), "i4")
    )
    assert md.plan(program, mesh, mesh.shard("a", None, "x")).cost.bytes_sent <= 8 * 64 * 4


def times_vector(values, rows, columns, b):
    return np.bincount(rows, values * b[columns, 0], minlength=len(b))


def times_matrix(values, rows, columns, b):
    totals = np.zeros_like(b)
    np.add.at(totals, rows, values[:, None] * b[columns])
    return totals


def by_rows(values, rows, columns, b):
    return (values.reshape(16, -1) * b[:, 0][columns.reshape(16, -1)]).sum(1)


def entries():
    random = np.random.default_rng(1)
    return random.random(1600), *random.integers(0, 16, (2, 1600), np.int32), random.random((16, 20))


@pytest.mark.parametrize("function", [times_vector, times_matrix])
def test_a_product_stores_nothing_for_each_entry(function):
    program = md.trace(function, *entries())
    results = [x.result for kernel in kernels(program.description().graph) for x in kernel.outputs]
    assert [each.shape[0] for each in results] == [16, 16]


def test_a_directive_keeps_a_look_up_apart():
    def function(values, columns, x):
        picked = x[columns]
        return (values * picked).sum(1)

    program = md.trace(function, md.spec((8, 5), "f8"), md.spec((8, 5), "i4"), md.spec((8,), "f8"))
    mesh = mesh_of(x=2)
    assert "picked" not in [each.name for each in kernels(program.description().graph)]
    assert md.plan(program, mesh, mesh.shard("picked", "x", None)).sharding("picked").boxes[1][0] == range(
        4, 8
    )


@pytest.mark.slow
def test_products_are_right_and_check_every_index(tmp_path):
    def function(values, rows, columns, b):
        args = values, rows, columns, b
        return times_vector(*args), times_matrix(*args), by_rows(*args)

    mesh, args = fast_links(3).mesh(x=3), entries()
    shards = [mesh.shard(name, "x", sizes={0: [1000, 0, 600]}) for name in ("values", "rows", "columns")]
    plan = check_traced(function, *args, mesh=mesh, directives=shards)
    plan.save(tmp_path / "plan.json")
    assert md.Plan.load(tmp_path / "plan.json") == plan
    for bad in (1, 2):
        given = [each.copy() for each in args]
        given[bad][-1] = 16
        with pytest.raises(md.Error, match=r"out of bounds|not from 0 to 15"):
            plan.run(*given, timeout=TIME_LIMIT)


@pytest.mark.slow
def test_an_index_is_checked_where_its_element_is_not_used():
    x, keys = np.ones(4), np.array([0, 1, 2, 3, 0, 4])
    plan = md.plan(md.trace(lambda x, keys: x[keys][:5] * 2, x, keys), mesh_of(x=2))
    with pytest.raises(md.Error, match="out of bounds"):
        plan.run(x, keys, timeout=TIME_LIMIT)


@pytest.mark.slow
def test_a_few_elements_of_a_matrix_in_blocks_go_to_one_shard():
    def function(a, v, i):
        v[:4] = a[i[2, :4], i[:4, 0]]

    random, mesh = np.random.default_rng(4), mesh_of(x=2, y=2)
    args = random.random((9, 9)), random.random(9), random.integers(-9, 9, (9, 9))
    shards = mesh.shard("a", "x", None), mesh.shard("v", "x"), mesh.shard("i", "y", "x")
    check_traced(function, *args, mesh=mesh, directives=shards)
