"""Of a strided slice or a diagonal, only the elements travel."""

import itertools

import numpy as np
import pytest

import meshdsl as md
from meshdsl.graph.kernels import Subscript
from meshdsl.spmd.lattices import lattice_of
from tests.frontends.numpy.checking import check_traced
from tests.harness import TIME_LIMIT, fast_links, mesh_of

N = 96
BLOCKS, ROWS, COLUMNS, PARTS = ("x", "y"), (("x", "y"), None), (None, ("x", "y")), (("x", "y"),)
READS = {
    "rows": (lambda a: a[::8], ROWS, COLUMNS),
    "columns": (lambda a: a[:, 1::3], ROWS, COLUMNS),
    "backwards": (lambda a: a[::-5], ROWS, ROWS),
    "injection": (lambda a: a[::2, ::2], BLOCKS, ROWS),
    "everywhere": (lambda a: a[::4, ::6], BLOCKS, (None, None)),
    "diagonal": (np.diag, BLOCKS, PARTS),
    "off the diagonal": (lambda a: np.diagonal(a, 7), COLUMNS, PARTS),
    "antidiagonal": (lambda a: np.fliplr(a).diagonal(), BLOCKS, PARTS),
    "flat": (lambda a: a.flat[:: N + 1], BLOCKS, PARTS),
}


def least(places, source, target):
    """How many elements the ranks lack. `places` has each target element's flat position in the source."""
    numbers = np.arange(N * N).reshape(N, N)
    pairs = zip(source.boxes, target.boxes, strict=True)
    return sum(np.setdiff1d(places[np.ix_(*wanted)], numbers[np.ix_(*held)]).size for held, wanted in pairs)


def planned_reads():
    mesh, arrays = mesh_of(x=2, y=2), list(np.random.default_rng(0).random((len(READS), N, N)))

    def function(arrays):
        return [pick(a) * 2 for a, (pick, _, _) in zip(arrays, READS.values(), strict=True)]

    program = md.trace(function, arrays)
    sides = zip(program.args, program.results, READS.values(), strict=True)
    shards = [(mesh.shard(a, *source), mesh.shard(b, *target)) for a, b, (_, source, target) in sides]
    plan = md.plan(program, mesh, *itertools.chain(*shards))
    elements = sum(
        least(pick(np.arange(N * N).reshape(N, N)), plan.sharding(a), plan.sharding(b))
        for a, b, (pick, _, _) in zip(program.args, program.results, READS.values(), strict=True)
    )
    return plan, function, arrays, 8 * elements


def test_only_the_elements_are_priced():
    plan, _, _, nbytes = planned_reads()
    assert plan.cost.bytes_sent == nbytes


@pytest.mark.slow
def test_only_the_elements_are_sent():
    plan, function, arrays, nbytes = planned_reads()
    np.testing.assert_equal(list(plan.run(*arrays, timeout=TIME_LIMIT)), function(arrays))
    steps = plan.profile(*arrays, repeats=1, timeout=TIME_LIMIT).steps
    assert sum(each.measured_bytes for each in steps) == nbytes


def add_to_diagonal(a, v):
    a[np.diag_indices(N)] += v


def set_flat(a, v):
    a.flat[:: N + 1] = v


@pytest.mark.parametrize(
    ("function", "elements"),
    [
        (lambda a, v: np.trace(a), 8),
        (lambda a, v: np.log(np.diag(a, 3)).sum(), 8),
        (lambda a, v: a / np.diag(a)[:, None], N),
        (add_to_diagonal, N // 2),
        (set_flat, N // 2),
        (lambda a, v: np.fill_diagonal(a, v), N // 2),
    ],
)
def test_a_matrix_in_blocks_stays_where_it_is(function, elements):
    mesh, program = mesh_of(x=2, y=2), md.trace(function, md.spec((N, N), "f8"), md.spec((N,), "f8"))
    plan = md.plan(program, mesh, mesh.shard("a", *BLOCKS), mesh.shard("v", *PARTS))
    assert 0 < plan.cost.bytes_sent <= 8 * elements


def diagonals_and_strides(a, b, c, v):
    n = np.arange(len(v))
    b[n, n[::-1]] -= v
    b[n[1:], n[:-1]] = a[::2, 3][1:7]
    np.fill_diagonal(c[1], v)
    scaled = a / np.diag(a)
    for _ in range(5):
        a[1:-1:2, 1:-1:2] += a[:-2:2, 1:-1:2] - a[2::2, 2::2]
        a[::3] = a[::-3] * 0.5
    return (
        scaled,
        np.trace(a, -2),
        np.trace(c, 0, 1, 2),
        np.diag(b, 1) + np.diag(b, -1),
        c[:, n, n[::-1]],
        a[::4].T,
    )


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [[5, 0, 8], [1, 11, 1]])
def test_uneven_and_empty_shards(sizes, tmp_path):
    random, mesh = np.random.default_rng(1), fast_links(6).mesh(x=3, y=2)
    args = [random.random(shape) + 1 for shape in ((13, 13), (7, 7), (2, 7, 7), (7,))]
    args[0][4, 8] = np.nan
    shards = [
        mesh.shard("a", "x", "y", sizes={0: sizes}),
        mesh.shard("b", "y", "x"),
        mesh.shard("c", None, "x", "y"),
        mesh.shard("v", ("y", "x")),
    ]
    plan = check_traced(diagonals_and_strides, *args, mesh=mesh, directives=shards)
    plan.save(tmp_path / "plan.json")
    assert md.Plan.load(tmp_path / "plan.json") == plan


def test_a_lattice_has_all_that_its_accesses_reach():
    random, box = np.random.default_rng(2), (range(-3, 9), range(2, 12), range(0, 7))
    found = 0
    for _ in range(150):
        terms = [((int(random.integers(2)), int(random.choice([-3, -2, -1, 1, 2, 4]))),) for _ in box]
        accesses = tuple(
            tuple(
                Subscript(each, low, low + int(random.random() < 0.2))
                for each, low in zip(terms, lows, strict=True)
            )
            for lows in random.integers(-4, 5, (random.integers(1, 3), 3)).tolist()
        )
        if not (lattice := lattice_of(accesses)):
            continue
        reached = {
            point
            for access, at in itertools.product(accesses, itertools.product(range(-16, 17), repeat=2))
            for point in itertools.product(*map(indices, access, [at] * 3, box))
        }
        points = [each for part in lattice.within(box) for each in walk(lattice, part)]
        assert reached <= set(points) <= set(itertools.product(*box))
        assert len(points) == len(set(points))
        found += bool(reached)
    assert found > 50


def indices(subscript, at, span):
    start = sum(scale * at[loop] for loop, scale in subscript.terms)
    return [each for each in range(start + subscript.low, start + subscript.high + 1) if each in span]


def walk(lattice, part):
    for turns in itertools.product(*map(range, lattice.counts(part))):
        pairs = zip(turns, lattice.directions, strict=True)
        point = {dim: part[dim][turn if step > 0 else ~turn] for turn, each in pairs for dim, step in each}
        yield tuple(point[dim] for dim in range(len(part)))
