"""How plans cut, keep and check sparse matrices."""

import numpy as np
import pytest
import scipy.sparse as sp

import meshdsl as md
from tests.frontends.numpy.checking import check_traced
from tests.harness import TIME_LIMIT, fast_links, kinds, mesh_of, narrow_links, sizes
from tests.script.plans import read_back
from tests.sparse.matrices import awkward, check_sparse, skewed, whole_numbers

MESH = fast_links(3).mesh(x=3)


def product(A, x):
    y = A @ x
    return y


def test_rows_are_cut_by_their_entries_and_each_rank_holds_its_own():
    A = skewed()
    plan = check_sparse(product, A, np.ones(400))
    assert sizes(plan, "y") == [1, 6, 393]
    assert sizes(plan, "A.data") == sizes(plan, "A.indices") == [3000, 3005, 3392]
    assert not {"A.data", "A.indices"} & {step.tensor for step in plan.communication}
    assert sum(plan.cost.flops) == pytest.approx(2 * A.nnz, rel=0.1)


def test_a_matrix_is_sharded_by_its_rows_or_columns():
    A, x = skewed(), np.ones(400)
    by_rows, by_columns = (md.trace(product, each, x) for each in (A, A.T))
    assert sizes(md.plan(by_rows, MESH, MESH.shard("A", "x", None)), "A.data") == [3000, 3005, 3392]
    assert sizes(md.plan(by_columns, MESH, MESH.shard("A", None, "x")), "A.data") == [3000, 3005, 3392]
    stated = md.plan(by_rows, MESH, MESH.shard("A", "x", None, sizes={0: [10, 90, 300]}))
    assert sizes(stated, "A.data") == [9007, 90, 300]
    with pytest.raises(md.Error, match=r'only by its columns.*mesh.shard\("A", None, "x"\)'):
        md.plan(by_columns, MESH, MESH.shard("A", "x", None))


def test_a_plan_keeps_the_pattern_beside_its_text(tmp_path):
    A, x = skewed(), whole_numbers(400)
    plan = md.plan(md.trace(lambda A, x: A.T @ (A @ x), A, x), MESH, MESH.shard("A", "x", None))
    plan.save(tmp_path / "plan.json")
    loaded = md.Plan.load(tmp_path / "plan.json")
    assert loaded == plan == read_back(plan, plan.transform_ir)
    assert len(plan.program.source.text) < A.nnz
    np.testing.assert_allclose(loaded.run(2 * A, x), 4 * A.T @ (A @ x))
    np.testing.assert_allclose(loaded.run(*loaded.place(A, x)).gather(), A.T @ (A @ x))
    with pytest.raises(md.Error, match=r"one with other indices.*md.jit"):
        loaded.run(A.sorted_indices(), x)
    with pytest.raises(
        md.Error, match=r"traced as a 400x400 csr with 9397 entries, but was given a 400x400 csc"
    ):
        loaded.run(A.T, x)
    with pytest.raises(md.Error, match=r'"x" is f64\[400\], but was given a sparse matrix'):
        loaded.run(A, A)


@pytest.mark.slow
def test_jit_traces_again_for_another_pattern_only():
    fast, x = md.jit(MESH)(product), whole_numbers(11)
    first, second = awkward(), awkward(sp.coo_matrix, seed=3)
    for A in (first, 2 * first, second):
        np.testing.assert_array_equal(fast(A, x), A @ x)
    assert fast.plan(first, x) is fast.plan(2 * first, x) is not fast.plan(second, x)
    placed, _ = fast.place(first, x)
    np.testing.assert_array_equal(fast(placed, x).gather(), first @ x)

    closed = md.jit(MESH)(lambda x: first @ x)
    for _ in range(2):
        np.testing.assert_array_equal(closed(x), first @ x)
        first.indices[:] = first.indices[::-1].copy()


def by_hand(indptr, indices, data, x):
    y = np.zeros(len(indptr) - 1)
    for i in range(len(y)):
        for k in range(indptr[i], indptr[i + 1]):
            y[i] += data[k] * x[indices[k]]
    return y


def test_index_arrays_as_arguments_steer_the_cut_and_may_change():
    A, x = skewed(), whole_numbers(400)
    plan = check_sparse(by_hand, A.indptr, A.indices, A.data, x)
    assert sizes(plan, plan.program.results[0]) == [1, 6, 393]
    other = A[::-1]
    np.testing.assert_allclose(plan.run(other.indptr, other.indices, other.data, x), other @ x)
    with pytest.raises(md.Error, match="out of bounds"):
        plan.run(A.indptr, A.indices + 1, A.data, x)


@pytest.mark.slow
def test_loops_by_hand_over_a_constant_pattern():
    A = awkward(shape=(101, 11))
    indptr, indices = A.indptr, A.indices

    def function(data, x):
        y, z, scaled = by_hand(indptr, indices, data, x), np.zeros(101), data.copy()
        for i in range(101):
            z[i] = data[indptr[i] : indptr[i + 1]] @ x[indices[indptr[i] : indptr[i + 1]]]
        for i in range(101):
            for k in range(indptr[i], indptr[i + 1]):
                scaled[k] *= y[i]
        return y, z, scaled

    plan = check_sparse(function, A.data, whole_numbers(11))
    assert sum(sizes(plan, "data")) == sum(sizes(plan, "indices")) == A.nnz
    assert [loop.kind for loop in plan.program.loops("i")] == ["parallel"] * 3


def ring(rows):
    """Each row has its two neighbours."""
    return sp.diags_array(
        [1.0, 2.0, 3.0, 4.0], offsets=[1 - rows, -1, 1, rows - 1], shape=(rows, rows)
    ).tocsr()


def by_slices(indptr, indices, data, x):
    y = np.zeros(len(x))
    for i in range(len(y)):
        start, stop = indptr[i : i + 2]
        y[i] = np.dot(data[start:stop], x[indices[start:stop]])
    return y


def test_slices_by_hand_fetch_only_what_they_lack():
    A, x, mesh = ring(300), whole_numbers(300), narrow_links(x=3)
    directives = [mesh.shard("x", "x")]
    constant = check_sparse(
        lambda A, x: by_slices(A.indptr, A.indices, A.data, x), A, x, mesh=mesh, directives=directives
    )
    unsigned = md.trace(by_slices, A.indptr.astype(np.uint32), A.indices.astype(np.uint32), A.data, x)
    for plan in (constant, md.plan(unsigned, mesh, *directives)):
        assert [(x.kind, x.nbytes) for x in plan.communication if x.tensor == "x"] == [("fetch_rows", 6 * 8)]


@pytest.mark.slow
def test_a_ragged_look_up_reads_its_array_before_it_is_updated():
    indptr = 3 * np.arange(101) - np.arange(101) % 2

    def function(p, q, a):
        for i in range(100):
            row = slice(indptr[i], indptr[i + 1])
            a[row] = a[p[row]]
            a[p[row]] += a[row]
            p[p[row]] = q[row]
            q[row] = q[q[row]]

    near = np.arange(300) ^ 1
    check_traced(function, near, near[::-1].copy(), np.arange(300.0))


@pytest.mark.slow
def test_a_bad_index_in_a_slice_stops_the_run():
    A, x = ring(300), np.ones(300)
    plan = md.plan(md.trace(by_slices, A.indptr, A.indices, A.data, x), MESH)
    with pytest.raises(md.Error, match="out of bounds"):
        plan.run(A.indptr, A.indices + 1, A.data, x)


def test_a_product_of_a_product_sends_only_rows(tmp_path):
    """Its operand and its result have the same name."""
    A, x, mesh = ring(300), whole_numbers(300), narrow_links(x=3)
    program = md.trace(lambda A, x: A.T @ (A @ (A @ x)), A, x)
    plan = md.plan(program, mesh, mesh.shard("x", "x"), mesh.shard(program.results[0], "x"))
    assert plan.cost.bytes_sent == 3 * 6 * 8
    plan.save(tmp_path / "plan.json")
    assert md.Plan.load(tmp_path / "plan.json") == plan == read_back(plan, plan.transform_ir)
    np.testing.assert_array_equal(plan.run(A, x), A.T @ (A @ (A @ x)))


def test_overlapping_segments_are_written_in_order():
    starts, stops = np.arange(100), np.arange(100) + 3

    def function(a):
        for i in range(100):
            for k in range(starts[i], stops[i]):
                a[k] = a[k] / 2 + i
        return a + 0

    a = whole_numbers(102)
    np.testing.assert_allclose(md.plan(md.trace(function, a), MESH).run(a.copy()), function(a))


def test_a_bad_constant_index_is_still_checked():
    A = awkward(shape=(101, 11))
    indices = np.where(np.arange(A.nnz) == 50, 11, A.indices)
    plan = md.plan(md.trace(lambda data, x: by_hand(A.indptr, indices, data, x), A.data, np.ones(11)), MESH)
    with pytest.raises(md.Error, match="out of bounds"):
        plan.run(A.data, np.ones(11))


@pytest.mark.slow
def test_reduceat_and_repeat_follow_the_rows():
    A = awkward(shape=(101, 11))
    counts, starts = np.diff(A.indptr), A.indptr[:-1][A.indptr[:-1] < A.nnz]
    full = np.unique(starts)

    def local(data, y):
        return np.add.reduceat(data * np.repeat(y, counts), full)

    def function(data, table):
        rows = np.repeat(np.arange(101), counts)
        sums = np.bincount(rows, data, minlength=101)
        return (
            sums,
            np.maximum.reduceat(data, starts),
            np.add.reduceat(np.repeat(table, counts, 1), starts, 1),
        )

    data = np.where(np.arange(A.nnz) == 9, np.nan, A.data)
    check_sparse(function, data, whole_numbers(2, 101, dtype=np.int8))
    assert set(kinds(check_sparse(local, data, whole_numbers(101)))) <= {"halo"}


@pytest.mark.parametrize("transposed", [False, True])
def test_a_27_point_product_sends_only_the_faces(transposed):
    line = sp.diags_array([1.0, 2.0, 3.0], offsets=[-1, 0, 1], shape=(24, 24))
    A = sp.kron(sp.kron(line, line, format="csr"), line, format="csr")
    mesh = mesh_of(x=3)
    directives = mesh.shard("x", "x"), mesh.shard("y", "x")
    args = A.T if transposed else A, whole_numbers(24**3)
    plan = check_sparse(product, *args, mesh=mesh, directives=directives)
    measured = sum(x.measured_bytes or 0 for x in plan.profile(*args, repeats=2, timeout=TIME_LIMIT).steps)
    faces = 4 * 24**2 * 8
    assert faces <= measured == plan.cost.bytes_sent <= 1.25 * faces


@pytest.mark.parametrize("kind", [sp.csr_array, sp.coo_array])
def test_a_directive_is_about_the_matrix_and_not_those_derived_from_it(kind):
    def function(A, x):
        y = A @ x
        A = A + sp.eye_array(13, 11)
        return y + A.tocsc() @ x

    A = awkward(kind)
    plan = md.plan(
        md.trace(function, A, np.ones(11)), MESH, MESH.shard("A", "x", None, sizes={0: [0, 13, 0]})
    )
    assert sizes(plan, "A.indices") == [0, A.nnz, 0]
