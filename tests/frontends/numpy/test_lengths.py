"""Selections by a mask, sets, searches, and results whose length is data."""

import numpy as np
import pytest

import meshdsl as md
from meshdsl.cli import main
from tests.frontends.numpy.checking import assert_as_numpy, check_expressions, check_traced
from tests.harness import TIME_LIMIT, fast_links, mesh_of
from tests.script.plans import read_back

RNG = np.random.default_rng(0)
A = RNG.integers(-4, 5, (11, 4)).astype(float)
M = A[:, 0] > 0
K = RNG.integers(-40, 40, 150)
V = np.where(K % 9 == 0, np.nan, K // 3 * 0.5)


def check_all(text, **arrays):
    check_expressions(
        [each.strip() for line in text.strip().splitlines() for each in line.split(";")], **arrays
    )


def test_selections_work_in_products():
    spoilt = np.where(M[:, None], A, np.inf)
    products = """
        a[m].T @ a[m]; a[m].T @ a[m, 1]; a[m, 0] @ a[m]; np.einsum("ni,nj->ij", a[m], a[m]); b[:4] @ a[m].T
        np.tensordot(a[m], a[m], (0, 0)); a[m].dot(b[0]); np.vecdot(a[m], a[m]); b[b > 0] @ b[b > 0]
        np.outer(b[0], b[b > 0]); np.einsum("n,j->j", b[m, 0], a[:, 1])
    """
    check_all(products, a=spoilt, b=A, m=M)


@pytest.mark.slow
def test_selections_can_be_returned():
    selections = """
        a[m]; a[a > 0] * 2; a[a > 9]; a.T[:, m]; np.nonzero(a > 1); np.argwhere(a); np.compress(m, a, 0)
        np.extract(a < 0, a); a[m].ravel(); a[m][1:-1]; a[m, 1][::-1]; a[m][::2]; a[m][[1, -1, 0]]; a[m][-2]
        np.sort(a[a > -3]); np.sort(a[m], 0); np.cumsum(a[m], 0); np.concatenate([a[m], a[:2], a[~m]])
        np.column_stack([a[m, 0], a[m, 2]]); np.stack([a[m], -a[m]]); a[a > 0][a[a > 0] < 3]; a[: m.sum()]
        np.trim_zeros(a[:, 0] * m); np.array(a[m], int); np.append(a[m], 7); np.diff(a[m], axis=0)
        np.diff(np.concatenate((np.where(m)[0], [len(m)]))); a[np.where(m)[0][:-1]]; np.diff(a[m])
        2 ** a.astype(int)[a >= 0]; np.isin(a, a[:0][a[:0] > 0])
    """
    check_all(selections, a=A, m=M)


@pytest.mark.slow
def test_statistics_along_either_dimension_of_a_selection():
    statistics = """
        np.median(a[m], axis=0); np.quantile(a[m], [0.2, 1], 1, keepdims=True); np.median(k[k > 99])
        np.quantile(k[k > 0] + 2**62, 0.3, method="lower"); np.nanmedian(v[k > 0]); np.nanmax(v[k > 0])
        np.quantile(k + 2**62, k[0] // 40 + (k[0] < 0))
        a[m].argmax(0); a[m].argmin(1); a[m].sum(1, keepdims=True); a[m].sum(where=a[m] > 0)
        np.linalg.norm(a[m], 1, 0); np.corrcoef(a[m].T); np.average(a[m], 0, a[m, 0])
    """
    check_all(statistics, a=A, m=M, k=K, v=V)


def by_frequency(k):
    values, counts = np.unique(k, return_counts=True)
    return values[np.argsort(counts, stable=True)[::-1]], np.where(counts > 2)[0], np.diff(values, 2)


def updated_under_its_views(a):
    chosen = a[a[:, 0] > 0]
    views = chosen[1:], chosen[::-1], chosen[1], chosen.reshape(-1)
    copies = chosen[1, 2], chosen[[0]], chosen.flatten()
    chosen *= 2
    chosen[chosen < 0] = 9
    return views, copies, np.vstack([a[0], chosen.clip(0, 3)])


@pytest.mark.slow
def test_selections_index_each_other_and_have_views():
    check_traced(lambda a, k: (by_frequency(k), updated_under_its_views(a)), A, K[:40] // 4)


@pytest.mark.slow
def test_sets_are_numpys():
    sets = """
        np.unique(k, True, True, True); np.unique(v, return_counts=True); np.unique(v, equal_nan=False)
        np.unique_inverse(a); np.unique(a > 0, True, True, True, axis=0); np.unique(a[:2], axis=1)
        np.unique(v[k > 0], return_counts=True); np.unique(k[:0], return_counts=True); np.unique(v).size
        np.union1d(k, v); np.intersect1d(k, v, return_indices=True); np.setdiff1d(v, k[k > 0])
        np.setxor1d(v, a); np.searchsorted(np.unique(k), k); np.unique(k)[np.unique_counts(k).counts.argmax()]
    """
    check_all(sets, a=A, k=K, v=V)


@pytest.mark.slow
def test_searches_in_long_tables():
    searches = """
        np.isin(v, v[:70]); np.isin(a, k, invert=True); np.isin(v + 1j, v[::2] + 1j); np.isin(k[0], k[1:])
        np.isin(k.astype("u8"), k); np.isin(k, k[k > 99]); np.isin(k[k > 0], v); np.isin(k, [])
        np.searchsorted(np.sort(v), v); np.searchsorted(np.sort(v), v, "right"); np.digitize(v, -np.sort(k))
        np.searchsorted(np.sort(k), 0.5); np.isin(np.tile(k, 4), v[:70])
    """
    check_all(searches, a=A, k=K, v=V)


def test_isin_takes_a_logarithmic_number_of_comparisons():
    specs, mesh = [md.spec((size,), "int32") for size in (10**6, 10**5)], mesh_of(x=4)
    plan = md.plan(md.trace(lambda a, b: np.isin(a, b), *specs), mesh, mesh.shard("a", "x"))
    assert sum(plan.cost.flops) < 20 * 17 * 10**6


def test_a_short_table_is_sent_once():
    specs, mesh = [md.spec((size,), "int32") for size in (10**4, 10**3)], mesh_of(x=4)
    program = md.trace(lambda a, b: np.isin(a, b), *specs)
    assert md.plan(program, mesh, mesh.shard("a", "x"), mesh.shard("b", "x")).cost.bytes_sent == 3 * 4000


def test_the_inverse_of_unique_is_not_gathered():
    program, mesh = md.trace(lambda a: np.unique_inverse(a), md.spec((2**22,), "float32")), mesh_of(x=8)
    assert md.plan(program, mesh, mesh.shard("a", "x")).cost.bytes_sent < 20 * 2**22


def test_the_search_for_one_number_in_a_long_table_is_traced():
    assert md.trace(lambda a: np.searchsorted(a, 0.5), md.spec((2**30,), "float32")).results[0].shape == ()


def select(a, m):
    return a[m], a.sum(), np.flatnonzero(m)


@pytest.mark.slow
def test_each_rank_keeps_what_it_selects(tmp_path):
    mesh = mesh_of(x=3, y=2)
    program = md.trace(select, A, M)
    assert [each.shape for each in program.results] == [(None, 4), (), (None,)]
    rows = mesh.shard(program.results[0], "x", "y", sizes={0: [6, 0, 5]}, reverse=[0])
    plan = md.plan(program, mesh, rows, mesh.pin(program.results[2], 4))
    plan.save(tmp_path / "plan.json")
    loaded = md.Plan.load(tmp_path / "plan.json")
    assert loaded == plan == read_back(plan, plan.transform_ir)
    np.savez(tmp_path / "in.npz", a=A, m=M)
    files = ["--input", str(tmp_path / "in.npz"), "-o", str(tmp_path / "out.npz")]
    assert main(["run", str(tmp_path / "plan.json"), *files, "--check", "--timeout", str(TIME_LIMIT)]) == 0
    assert_as_numpy(np.load(tmp_path / "out.npz")["out0"], A[M], "from the command line")
    for mask in (M, ~M, M & False, M | True):
        for actual, expected in zip(loaded.run(A, mask, timeout=TIME_LIMIT), select(A, mask), strict=True):
            assert_as_numpy(actual, expected, str(mask))


def test_a_selection_sends_nothing():
    mesh, specs = mesh_of(x=4), [md.spec((10**6 + 1, 8), "float32")]
    for function in (lambda a: a[a[:, 0] > 0], lambda a: a[a > 0], lambda a: np.nonzero(a)):
        assert md.plan(md.trace(function, *specs), mesh, mesh.shard("a", "x", None)).cost.bytes_sent == 0


def test_a_selection_stays_distributed_under_jit():
    mesh = fast_links(3).mesh(x=3)
    above = md.jit(mesh, mesh.shard("k", "x"))(lambda k, limit: {"kept": k[k > limit]})
    placed, _ = above.place(K, 0.5)
    for limit in (0.5, 30.5):
        kept = above(placed, limit)["kept"]
        assert_as_numpy(kept.gather(), K[limit < K], "kept")
    assert md.jit(mesh)(lambda x: x.sum())(kept) == K[limit < K].sum()


def relax(u, tolerance, most):
    residuals, log = [abs(u).max()], {"steps": []}
    for step in range(most):
        u = u / 2
        residuals.append(abs(u).max())
        if u[0] < 1:
            log["steps"].append((step, u[:2].copy()))
        if residuals[-1] < tolerance:
            break
    residuals.append(u[0])
    return residuals, log, len(residuals), residuals[-2], np.log(residuals), np.array(residuals)


def test_a_list_that_grows_until_data_ends_the_loop():
    fast = md.jit(fast_links(2).mesh(x=2))(relax)
    for tolerance in (0.1, 100.0, 0.0):
        actual, expected = fast(np.arange(8.0, 16), tolerance, 40), relax(np.arange(8.0, 16), tolerance, 40)
        np.testing.assert_equal(actual[:4], expected[:4])
        np.testing.assert_allclose(actual[4:], expected[4:])
        assert repr(actual[:3]) == repr(expected[:3])


def count_down(x):
    seen = []
    while x[0] > 0:
        x = x - 1
        seen.append(x[1])
    return np.array(seen)


def test_a_list_without_a_limit_stops_the_run_when_it_is_full():
    plan = check_traced(count_down, np.array([5.0, 2.0]), mesh=mesh_of(x=1))
    with pytest.raises(md.Error, match="has room for 131,072 items"):
        plan.run(np.array([1e6, 0.0]), timeout=TIME_LIMIT)


def filled(x, seen):
    for _ in range(99):
        seen.append(x := x / 2)
        if x < 1:
            break
    return seen


def with_two_names(x):
    mine = []
    filled(x[0], mine)
    return len(mine)


@pytest.mark.parametrize(
    ("message", "function"),
    [
        ("only one name", with_two_names),
        ("only one name", lambda x: (lambda both: (filled(x[0], both[0]), both))([[]])),
        ("this use of it", lambda x: filled(x[0], []) * 2),
        ("this use of it", lambda x: [each + 1 for each in filled(x[0], [])]),
        ("this use of it", lambda x: filled(x[0], []).pop()),
        ("same shapes and types", lambda x: filled(x[0], [1])),
        ("this product", lambda x: np.outer(x[x > 0], x[x > 0])),
        ("this product", lambda x: x[x > 0] @ x),
        ("another mask", lambda x: x[x > 0] @ x[x < 0]),
        ("a loop over the elements", lambda x: sum(x[x > 0])),
        ("a loop over the elements", lambda x: max(x[x > 0])),
        ("Update a copy", lambda x: x[x > 0][1:].__iadd__(1)),
    ],
)
def test_what_needs_the_length_while_tracing_is_refused(message, function):
    with pytest.raises(md.Error, match=message):
        md.trace(function, np.ones(8))
