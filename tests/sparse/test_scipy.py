"""SciPy's sparse matrices in traced functions, against SciPy on real ranks."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg

import meshdsl as md
from tests.frontends.numpy.checking import check_traced
from tests.harness import fast_links
from tests.sparse.matrices import awkward, check_sparse, check_sparse_expressions, whole_numbers

slow = pytest.mark.slow
PRODUCTS = ["A @ x", "A.T @ y", "y @ A", "A.dot(X)", "Y @ A", "A.T @ Y.T", "X.T @ A.T"]


def operands(kind, special=False):
    A, x, y = awkward(kind), whole_numbers(11), whole_numbers(13)
    if special:
        A.data[[2, 9]], x[[1, 4]], y[[0, 5]] = (np.nan, np.inf), (np.inf, -np.inf), (np.nan, np.inf)
    return {"A": A, "x": x, "y": y, "X": whole_numbers(11, 3), "Y": whole_numbers(2, 13)}


@pytest.mark.parametrize(
    "kind", [sp.csr_array, pytest.param(sp.csc_matrix, marks=slow), pytest.param(sp.coo_array, marks=slow)]
)
def test_products_with_nan_and_infinities(kind):
    check_sparse_expressions(PRODUCTS, **operands(kind, special=True))


@slow
@pytest.mark.parametrize("kind", [sp.csr_matrix, sp.csc_array, sp.coo_array])
def test_methods(kind):
    expressions = [
        *("A.diagonal()", "A.diagonal(2)", "A.diagonal(-3)", "A.trace()", "A.toarray()", "A.sum()"),
        *("np.asarray(A.sum(axis=0))", "np.asarray(A.sum(1)).ravel()", "np.asarray(A.mean(axis=1))"),
        *("(2.5 * A / 2) @ x", "(-A).data", "abs(A) @ x", "A.power(2) @ x", "A.astype(np.float32) @ x"),
        *("A.multiply(x) @ x", "A.multiply(y[:, None]).toarray()", "A.tocsr().data", "A.tocsc() @ x"),
        *("np.asarray(A + x)", "A.nnz * A.shape[0] * A.data"),
    ]
    check_sparse_expressions(expressions, **operands(kind))


@slow
def test_a_zero_that_scipy_drops_makes_no_nan():
    def function(A, B, x, d):
        D = sp.diags_array(d)
        return (
            (A - A) @ x,
            (A + B) @ x,
            A.multiply(B) @ x,
            (D @ A) @ x,
            (A.T @ D) @ d,
            D @ d,
            (0 * (A + B)) @ x,
        )

    given = operands(sp.csr_array, special=True)
    d = np.where(np.arange(13) == 3, np.inf, whole_numbers(13))
    check_sparse(function, given["A"], awkward(sp.coo_array, seed=1), given["x"], d)


@slow
def test_parts_stacks_and_products_of_matrices():
    def function(A, B, x):
        return (
            A[::-2, np.arange(11) % 3 > 0][[3, 3, 0]].toarray(),
            A[[4]] @ x + A[4:5, 2:3].toarray(),
            sp.triu(B, 1, "csr") @ x,
            sp.bmat([[A - A, None], [sp.eye(11), B.T]]) @ np.r_[x, np.ones(13)],
            (B.T @ A).toarray(),
            (np.max(B), scipy.sparse.linalg.norm(B), scipy.sparse.linalg.norm(B, np.inf)),
        )

    given = operands(sp.csr_array, special=True)
    check_sparse(function, given["A"], awkward(sp.coo_array, seed=1), given["x"])


def test_duplicate_coordinates_are_summed_before_they_meet_an_infinity():
    A, B = sp.coo_array(([2.0, -1.0], ([0, 0], [1, 1])), shape=(2, 2)), sp.csr_array([[0, 1], [np.inf, 0]])
    check_sparse(lambda A, B: ((A @ B).toarray(), A.multiply(B.toarray().T).toarray()), A, B)


@slow
def test_the_advice_about_duplicates_and_solvers():
    factors = scipy.sparse.linalg.splu(2 * sp.eye(11, format="csc"))

    def function(A, x):
        A = A.tocoo().tocsr()
        A.sum_duplicates()
        return A.data, np.linalg.solve(A.toarray() + 50 * np.eye(11), x + factors.solve(np.arange(11.0)))

    check_sparse(function, awkward(shape=(11, 11)), whole_numbers(11))


@pytest.mark.parametrize("derive", [abs, lambda A: A.astype(int), lambda A: A.multiply(np.ones(3))])
def test_the_data_of_coordinates_that_scipy_would_sort_is_refused(derive):
    by_rows = sp.coo_array(np.arange(9.0).reshape(3, 3))
    md.trace(lambda A: derive(A).data, by_rows)
    for function, A in ((lambda A: derive(A).data, by_rows.T), (lambda A: derive(A.T).data, by_rows)):
        with pytest.raises(md.Error, match="stored otherwise"):
            md.trace(function, A)


def test_a_product_with_too_many_terms_is_refused():
    column = sp.csr_array(np.ones((20_000, 1)))
    with pytest.raises(md.Error, match=r"400,000,000 terms.*as in A @ \(B @ x\)"):
        md.trace(lambda A, x: (A @ A.T) @ x, column, np.ones(20_000))


@slow
def test_the_matrix_classes_normalise_by_their_sums():
    def function(A, x):
        degrees = abs(A).sum(axis=1) + 1
        bands = sp.spdiags([x, 2 * x], [-1, 2], 11, 11), sp.dia_matrix((x + 1, 1), shape=(11, 11))
        return A.multiply(1 / degrees) * x, np.sqrt(2 * degrees).A1, degrees.max(), [D * x for D in bands]

    check_sparse(function, awkward(sp.csr_matrix), whole_numbers(11))


def test_an_update_that_a_matrix_of_diagonals_would_see_is_refused():
    def function(x, is_copy):
        D = sp.spdiags(x.copy() if is_copy else x, 0, 11, 11)
        x += 1
        return D @ x

    with pytest.raises(md.Error, match="Build it from a copy"):
        md.trace(lambda x: function(x, False), np.ones(11))
    check_traced(lambda x: function(x, True), whole_numbers(11))


@slow
def test_other_formats_and_types():
    matrices = [awkward(kind) for kind in (sp.dia_array, sp.bsr_array, sp.lil_matrix, sp.dok_array)]
    matrices += [awkward(dtype=dtype) for dtype in (bool, np.int8, np.uint16, np.float32, np.complex64)]

    def function(matrices, x):
        return [(A @ x, A @ x.astype(A.dtype), A.T @ (A @ x)) for A in matrices], matrices[5].sum(axis=1)

    check_sparse(function, matrices, abs(whole_numbers(11, dtype=np.float32)))


@slow
def test_matrices_with_hardly_any_entries():
    one = sp.csr_array(([2.0], ([1], [2])), shape=(2, 3))
    matrices = [sp.csr_array((2, 3)), sp.coo_array((0, 3)), sp.csc_array((2, 3)), one, one[[1]]]
    check_sparse(lambda all, x: [(A @ x, A.T @ (A @ x), A.toarray()) for A in all], matrices, np.arange(3.0))


def test_closed_over_and_built_inside():
    A, M = awkward(shape=(11, 11)), awkward(sp.csc_matrix, shape=(11, 11), seed=2)

    def function(x, scale):
        laplacian = sp.diags([np.ones(10), -2 * np.ones(11), np.ones(10)], [-1, 0, 1])
        for _ in range(20):
            x = np.clip(A @ x + M * x - x @ sp.tril(A) + (scale * laplacian).dot(x), -5, 5)
        return x, A.T @ (x / (9 + M.diagonal()))

    plan = check_sparse(function, whole_numbers(11), 2.0)
    assert plan.sharding("A.indices").shape == (A.nnz,)
    assert "__matmul__" not in vars(sp.csr_array)


@slow
def test_built_of_traced_values():
    A, B = awkward(), awkward(sp.coo_array)

    def function(a, b, x):
        first = sp.csr_array((a, A.indices, A.indptr), shape=A.shape)
        second = sp.csr_matrix((b, (B.row, B.col)), shape=B.shape)
        third = A.copy()
        third.data = a * a
        return first @ x, second * x, third @ x, sp.diags([x, x[1:]], [0, 1]) @ x, sp.issparse(first) * x

    check_sparse(function, A.data, B.data, whole_numbers(11))


def test_values_are_updated_in_place():
    def function(A, x):
        A.data *= 2
        A *= x[0]
        return A @ x

    ours, theirs, x = awkward(), awkward(), np.arange(1.0, 12)
    plan = md.plan(md.trace(function, ours, x), fast_links(3).mesh(x=3))
    np.testing.assert_array_equal(plan.run(ours, x), function(theirs, x))
    np.testing.assert_array_equal(ours.data, theirs.data)


def damaged(kind, name, change):
    matrix = awkward(kind)
    setattr(matrix, name, change(getattr(matrix, name).copy()))
    return matrix


@pytest.mark.parametrize(
    ("matrix", "problem"),
    [
        (damaged(sp.csr_array, "indices", lambda a: a + 1), "an index that is not from 0 to 10"),
        (damaged(sp.csc_array, "indices", lambda a: a - 13), "an index that is not from 0 to 12"),
        (damaged(sp.csr_array, "indices", lambda a: a * 1.0), "vectors of integers"),
        (damaged(sp.csr_array, "indptr", lambda a: a[:-1]), "must have 14 items"),
        (damaged(sp.csr_array, "indptr", lambda a: 2 * a), "must have 14 items, from 0 to at most"),
        (damaged(sp.csr_array, "indptr", lambda a: np.r_[0, a[-1], a[2:]]), "indptr decreases"),
        (damaged(sp.csr_array, "data", lambda a: a[1:]), "differ in length"),
        (damaged(sp.coo_array, "row", lambda a: a + 5), "an index that is not from 0 to 12"),
        (damaged(sp.bsr_array, "indices", lambda a: a + 50), "malformed bsr_array"),
    ],
)
def test_a_malformed_matrix_is_refused(matrix, problem):
    x = np.ones(11)
    plan = md.plan(md.trace(lambda A, x: A @ x, awkward(), x), fast_links(3).mesh(x=3))
    for attempt in (
        lambda: md.trace(lambda A, x: A @ x, matrix, x),
        lambda: md.trace(lambda x: matrix @ x, x),
        lambda: plan.run(matrix, x),
    ):
        with pytest.raises(md.Error, match=problem):
            attempt()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda A, x: 2 * A, r"can't be returned.*\.toarray\(\)"),
        (lambda A, x: A[0] @ x, r"as in A\[\[i\]\]"),
        (lambda A, x: A[x.astype(int)] @ x, "pattern of this part of a sparse matrix depends on data"),
        (lambda A, x: A.tocoo()[1:] @ x, r"Call \.tocsr\(\)"),
        (lambda A, x: A[13:, [11]] @ x, "out of range"),
        (lambda A, x: A.max(axis=0) * x, "max or min with axis="),
        (lambda A, x: A.reshape(11, 13), r"\.reshape can't be traced"),
        (lambda A, x: sp.vstack([A, x[None]]) @ x, "dense array for a sparse matrix"),
        (lambda A, x: scipy.sparse.linalg.cg(A.T @ A, x), "Write an iteration with A @ x"),
        (lambda A, x: scipy.sparse.linalg.splu(sp.eye(11, format="csc")).solve(x), r"A\.toarray\(\)"),
        (lambda A, x: A.sum_duplicates(), r"A = A\.tocoo\(\)\.tocsr\(\)"),
        (lambda A, x: (A + A).data, "stored otherwise"),
        (lambda A, x: A @ x[1:], r"no product with the shape \(10,\)"),
        (lambda A, x: x * sp.csr_matrix(A).sum(axis=0), r"np\.matrix"),
        (lambda A, x: sp.csr_array(np.outer(x, x)) @ x, "pattern of this sparse matrix depends on data"),
        (lambda A, x: fast_links(2).mesh(x=2).shard(A, "x", None) @ x, "sharded by name"),
        (lambda A, x: np.dot(A, x), "sparse matrix"),
    ],
)
def test_refusals(function, message):
    with pytest.raises(md.Error, match=message):
        md.trace(function, awkward(), np.ones(11))
