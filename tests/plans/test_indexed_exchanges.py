"""Subscripts that come from data: only the rows that a rank uses travel, whichever those turn out to be."""

import pickle

import numpy as np
import pytest

import meshdsl as md
from tests.harness import TIME_LIMIT, assert_same, check_plan, kinds, narrow_links

RANDOM = np.random.default_rng(0)


def by_rows(program, mesh, *others, axes="x"):
    handles = [each for each in (*program.args, *program.results) if each.shape]
    shardings = [mesh.shard(each, axes, *[None] * (len(each.shape) - 1)) for each in handles]
    return md.plan(program, mesh, *shardings, *others)


def measured_bytes(plan, *args):
    steps = plan.profile(*args, repeats=2, timeout=TIME_LIMIT).steps
    return {kind: sum(x.measured_bytes for x in steps if x.kind == kind) for kind in kinds(plan)}


def foreign_rows(neighbours, ranks):
    """How many distinct rows of others the ranks use, if each has an equal share of the rows."""
    shares = np.array_split(np.arange(len(neighbours)), ranks)
    return sum(len(np.setdiff1d(neighbours[own], own)) for own in shares)


def neighbours_in_a_cube(side):
    cube = np.pad(np.arange(side**3).reshape(side, side, side), 1, mode="edge")
    return np.lib.stride_tricks.sliding_window_view(cube, (3, 3, 3)).reshape(-1, 27).astype(np.int32)


def take(a, p):
    return a[p]


def permute(a, p):
    out = np.zeros_like(a)
    out[p] = a
    return out


def smooth(x, neighbours):
    for _ in range(5):
        x = x[neighbours].sum(1) / 27
    return x


def assemble(values, neighbours):
    out = np.zeros(len(values))
    np.add.at(out, neighbours, values)
    return out


def csr_product(starts, columns, values, x):
    y = np.zeros_like(x)
    for i in range(len(y)):
        for k in range(starts[i], starts[i + 1]):
            y[i] += values[k] * x[columns[k]]
    return y


@pytest.mark.parametrize("function", [take, permute])
def test_a_permutation_sends_each_row_once(function):
    a, p = RANDOM.random((401, 64)), RANDOM.permutation(401)
    plan = check_plan(by_rows(md.trace(function, a, p), narrow_links(x=3)), function, [a, p])
    least = foreign_rows(p, 3) * a[0].nbytes
    measured = measured_bytes(plan, a, p)
    assert measured["fetch_rows"] == least
    assert sum(measured.values()) == plan.cost.bytes_sent < 1.25 * least
    for other in (np.arange(401), np.arange(401)[::-1], RANDOM.integers(-401, 401, 401), np.full(401, 7)):
        check_plan(plan, function, [a, other])


def test_a_mesh_is_inspected_once_for_all_steps():
    neighbours = neighbours_in_a_cube(12)
    x = RANDOM.random(len(neighbours))
    plan = check_plan(by_rows(md.trace(smooth, x, neighbours), narrow_links(x=3)), smooth, [x, neighbours])
    assert [(each.kind, each.count) for each in plan.communication] == [("fetch_rows", 5)]
    least = 5 * 8 * foreign_rows(neighbours, 3)
    assert sum(measured_bytes(plan, x, neighbours).values()) == plan.cost.bytes_sent == least
    check_plan(plan, smooth, [x, RANDOM.permutation(neighbours)])
    for each in (neighbours, RANDOM.permutation(neighbours)):
        placed = plan.place(x, each)
        for _ in range(2):
            assert_same(plan.run(*placed, timeout=TIME_LIMIT).gather(), smooth(x, each))


def test_indices_that_a_loop_changes_are_inspected_in_each_of_its_steps():
    def drifting(x, neighbours):
        for _ in range(3):
            neighbours = (neighbours + 7) % len(x)
            x = smooth(x, neighbours)
        return x

    neighbours = neighbours_in_a_cube(12)
    args = [RANDOM.random(len(neighbours)), neighbours]
    mesh = narrow_links(x=3)
    plan = check_plan(
        by_rows(md.trace(drifting, *args), mesh, mesh.expect("neighbours", 300)), drifting, args
    )
    assert [(each.kind, each.count) for each in plan.communication] == [("inspect", 3), ("fetch_rows", 15)]
    measured = measured_bytes(plan, *args)
    assert 0 < measured["inspect"] < measured["fetch_rows"] / 100


def test_a_constant_mesh_is_inspected_by_the_first_call_alone():
    neighbours = neighbours_in_a_cube(12)

    def step(x):
        return x[neighbours].sum(1)

    x = RANDOM.random(len(neighbours))
    plan = check_plan(by_rows(md.trace(step, x), narrow_links(x=4)), step, [x])
    assert measured_bytes(plan, x) == {"fetch_rows": 8 * foreign_rows(neighbours, 4)}
    check_plan(plan, step, [-x])


def test_a_sum_at_indices_sends_only_the_rows_that_it_touched():
    neighbours = neighbours_in_a_cube(12)
    values = RANDOM.random(neighbours.shape)
    plan = by_rows(md.trace(assemble, values, neighbours), narrow_links(x=3))
    check_plan(plan, assemble, [values, neighbours])
    assert measured_bytes(plan, values, neighbours)["reduce_rows"] == 8 * foreign_rows(neighbours, 3)
    values[5, 3] = np.nan
    check_plan(plan, assemble, [values, RANDOM.permutation(neighbours)])


def test_sums_into_an_existing_array_need_no_gathered_indices():
    def diffuse(x, edges):
        for _ in range(3):
            flux = (x[edges[:, 0]] - x[edges[:, 1]]) / 8
            np.subtract.at(x, edges[:, 0], flux)
            np.add.at(x, edges[:, 1], flux)

    args = [RANDOM.random(3000), np.arange(2997)[:, None] + [0, 3]]
    plan = check_plan(by_rows(md.trace(diffuse, *args), narrow_links(x=3)), diffuse, args)
    assert plan.cost.bytes_sent < 500


def test_a_loop_over_edges_sends_only_the_rows_that_either_end_touches():
    def divergence(x, edges):
        out = np.zeros_like(x)
        for e in range(len(edges)):
            i, j = edges[e]
            out[i] += x[i] - x[j]
            out[j] -= x[i] - x[j]
        return out

    x, edges = RANDOM.random(300), (np.arange(300)[:, None] + [-1, 3]) % 300
    plan = check_plan(by_rows(md.trace(divergence, x, edges), narrow_links(x=3)), divergence, [x, edges])
    assert plan.cost.bytes_sent == 2 * 8 * foreign_rows(edges, 3)
    check_plan(plan, divergence, [x, RANDOM.integers(-300, 300, edges.shape)])


def test_a_permutation_as_a_sum_sends_no_indices():
    def function(a, p):
        out = np.zeros_like(a)
        np.add.at(out, p, a)
        return out

    a, p = RANDOM.random(402), RANDOM.permutation(402)
    assert by_rows(md.trace(function, a, p), narrow_links(x=3)).cost.bytes_sent == 8 * foreign_rows(p, 3)


def test_operands_of_one_name_are_told_apart(tmp_path):
    def function(a, b, p):
        return (a.sum(1)[p] * b.sum(1)[p]).sum(1)

    p = neighbours_in_a_cube(9)
    args = [*RANDOM.random((2, len(p), 40)), p]
    plan = by_rows(md.trace(function, *args), narrow_links(x=3))
    assert [(each.kind, each.tensor) for each in plan.communication] == [("fetch_rows", "sum")] * 2
    plan.save(tmp_path / "plan.json")
    assert '"sum/1"' in (tmp_path / "plan.json").read_text()
    assert check_plan(md.Plan.load(tmp_path / "plan.json"), function, args) == plan


def test_a_csr_product_by_hand_fetches_its_entries_and_then_its_vector():
    columns = neighbours_in_a_cube(9)
    args = [27 * np.arange(730), columns.ravel(), RANDOM.random(columns.size), RANDOM.random(729)]
    plan = check_plan(by_rows(md.trace(csr_product, *args), narrow_links(x=3)), csr_product, args)
    assert plan.cost.bytes_sent < 1.25 * 8 * foreign_rows(columns, 3)
    skewed = np.sort(RANDOM.integers(0, columns.size // 2, 730))
    check_plan(plan, csr_product, [skewed, RANDOM.permutation(args[1]), *args[2:]])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, np.complex128])
def test_rows_travel_within_groups_on_uneven_and_empty_shards(dtype):
    mesh = narrow_links(x=3, y=2)
    a, p = (5 * RANDOM.random((90, 3, 21)) - 1).astype(dtype), RANDOM.integers(0, 90, 17)
    program = md.trace(take, a, p)
    plan = md.plan(
        program,
        mesh,
        mesh.shard("a", "x", None, "y", sizes={0: [61, 0, 29]}),
        mesh.shard("p", "x", sizes={0: [0, 6, 11]}),
        mesh.shard(program.results[0], "x", None, "y", sizes={0: [0, 6, 11]}),
    )
    assert "fetch_rows" in kinds(plan)
    check_plan(plan, take, [a, p], tolerance=0)


def test_a_bad_index_stops_the_inspection_unless_its_branch_is_skipped():
    def guarded(starts, columns, values, x):
        if columns.max() < len(x):
            x = csr_product(starts, columns, values, x)
        return x

    columns = neighbours_in_a_cube(6).ravel()
    args = [27 * np.arange(217), columns, RANDOM.random(columns.size), RANDOM.random(216)]
    plan = by_rows(md.trace(guarded, *args), narrow_links(x=3))
    assert "fetch_rows" in kinds(plan)
    check_plan(plan, guarded, [args[0], columns + 10**6, *args[2:]])
    for starts, indices in ((args[0] * 2**50, columns), (args[0], columns - 10**6)):
        with pytest.raises(md.Error, match="out of bounds"):
            plan.run(starts, indices, *args[2:], timeout=TIME_LIMIT)


def test_the_decision_is_saved_and_scripted_but_the_example_is_not(tmp_path):
    neighbours = neighbours_in_a_cube(12)
    mesh = narrow_links(x=3)
    for function, first in ((smooth, neighbours[:, 0] / 2), (assemble, neighbours / 2)):
        plan = by_rows(program := md.trace(function, first, neighbours), mesh)
        assert "@index_rows_" in plan.transform_ir
        assert md.plan(program, mesh, mesh.from_transform(plan.transform_ir)) == plan
        plan.save(path := tmp_path / "plan.json")
        assert path.stat().st_size < neighbours.size
        exec(str(plan.directives), scope := {"md": md, "program": program, "mesh": mesh})
        for again in (md.Plan.load(path), pickle.loads(pickle.dumps(plan)), scope["plan"]):
            assert (again, again.cost) == (plan, plan.cost)


def test_a_cluster_is_planned_from_a_stated_estimate():
    rows, ghosts, ranks = 104**3, 106**3 - 104**3, 64
    program = md.trace(smooth, md.spec((ranks * rows,), "f8"), md.spec((ranks * rows, 27), "i4"))
    mesh = md.Topology.uniform(ranks).mesh(x=ranks)
    plan = by_rows(program, mesh, mesh.expect("neighbours", ghosts, neighbours=26))
    assert plan.communication[-1].nbytes == pytest.approx(8 * ghosts * ranks, rel=1e-3)
    assert plan.communication[-1].estimated
    assert by_rows(program, mesh).cost.bytes_sent > 100 * plan.cost.bytes_sent


@pytest.mark.parametrize(
    ("words", "directive"),
    [
        (
            'no subscript is computed from "values". Name one of "neighbours"',
            lambda m, _: m.expect("values", 3),
        ),
        ("from 0 up", lambda m, _: m.expect("neighbours", -1)),
        ("takes operands with their axes", lambda m, k: m.distribute(k, "x", None, None, indexed="out")),
        ("no operand of", lambda m, k: m.distribute(k, "x", None, None, indexed=[("none", "x")])),
        ("no loop is split", lambda m, k: m.distribute(k, None, None, None, indexed=[("out#1", "x")])),
        ("needs 2 points", lambda m, k: m.distribute(k, "x", None, None, indexed=[("out#1", "x", [9, 3])])),
        (
            "doesn't fit",
            lambda m, k: m.distribute(k, "x", None, None, indexed=[("out#1", "x", [3, 9], [[9]])]),
        ),
    ],
)
def test_mistakes_are_refused(words, directive):
    program = md.trace(assemble, np.ones((64, 27)), neighbours_in_a_cube(4))
    mesh = narrow_links(x=3)
    with pytest.raises(md.Error, match=words):
        md.plan(program, mesh, directive(mesh, "out/1"))
