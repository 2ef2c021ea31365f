"""Ranks share the factorisation of one large matrix, and the solves with it."""

import json

import numpy as np
import pytest
import scipy.linalg

import meshdsl as md
from meshdsl.graph.ir import kernels
from meshdsl.schedule.numbering import labelled
from tests.frontends.numpy.checking import check_traced
from tests.harness import TIME_LIMIT, kinds, mesh_of

SIZE, RANDOM = 261, np.random.default_rng(0)
LARGE = md.spec((4096, 4096), float)


def normal(*shape, dtype=float):
    return RANDOM.normal(size=shape if dtype is float else (*shape[:-1], 2 * shape[-1])).view(dtype)


def definite(dtype=float):
    a = normal(SIZE, SIZE, dtype=dtype)
    return a @ a.T.conj() / SIZE + np.eye(SIZE)


def needing_pivots(dtype=float):
    return RANDOM.permutation(definite(dtype))


def sharing(function, args, mesh, sides=None, **cut):
    """Directives that cut the columns of every factorisation and solve along `x`, and perhaps its sides."""
    directives = []
    for kernel, label in labelled(kernels(md.trace(function, *args).description().graph)).items():
        if any(loop.kind == "coupled" for loop in kernel.loops):
            names = [loop.name for loop in kernel.loops]
            at, axes = names.index("j"), map({"j": "x", "r": sides}.get, names)
            options = {key: [at] if key == "reverse" else {at: value} for key, value in cut.items()}
            directives.append(mesh.distribute(label, *axes, **options))
    assert directives
    return directives


def check_shared(function, *args, mesh, **cut):
    return check_traced(function, *args, mesh=mesh, directives=sharing(function, args, mesh, **cut))


def solve(a, b):
    return np.linalg.solve(a, b)


def cholesky(a):
    return np.linalg.cholesky(a)


@pytest.mark.parametrize(
    ("function", "args"), [(solve, [LARGE, md.spec((4096,), float)]), (cholesky, [LARGE])]
)
def test_the_planner_deals_a_large_matrix_and_gathers_nothing(function, args):
    program, mesh = md.trace(function, *args), mesh_of(x=4)
    free, dealt = md.plan(program, mesh), md.plan(program, mesh, mesh.shard("a", None, "x", cyclic={1: 64}))
    assert not any(free.sharding(each).cyclic for each in (*program.args, *program.results))
    assert max(dealt.cost.memory) < 2.1 * 8 * 4096**2 / 4  # Its share of the matrix and of the factors
    for plan in free, dealt:
        assert "all_gather" not in kinds(plan)
        assert plan.cost.seconds < md.plan(program, mesh_of(x=1)).cost.seconds / 2.5
        assert "j@x:cyclic(64) (coupled)" in plan.explain()


def test_a_matrix_in_rows_is_dealt_anew(tmp_path):
    mesh = mesh_of(x=2)
    plan = md.plan(md.trace(cholesky, LARGE), mesh, mesh.shard("a", "x", None))
    assert "j@x:cyclic(96) (coupled)" in plan.explain()
    assert md.plan(plan.program, mesh, mesh.from_transform(plan.transform_ir)) == plan
    plan.save(tmp_path / "plan.json")
    assert md.Plan.load(tmp_path / "plan.json") == plan


def test_slow_links_leave_it_whole_unless_its_columns_are_split():
    node = "name: host, ranks: 2, compute: 100 GFLOP/s, memory: 8 GiB"
    mesh = md.Topology.parse(f"nodes: [{{{node}, local: {{bandwidth: 1 MB/s, latency: 1 ms}}}}]").mesh(x=2)
    program = md.trace(cholesky, md.spec((512, 512), float))
    assert not md.plan(program, mesh).communication
    plan = md.plan(program, mesh, mesh.split("j", "x"))
    assert "j@x:cyclic(32) (coupled)" in plan.explain()
    assert not plan.sharding("a").cyclic and not plan.sharding(program.results[0]).cyclic


@pytest.mark.parametrize("shape", [(255, 255), (1, 512, 512)])
def test_small_matrices_and_batches_have_no_coupled_loop(shape):
    program = md.trace(lambda a: np.linalg.inv(np.linalg.cholesky(a)), md.spec(shape, float))
    assert all(loop.kind != "coupled" for kernel in program.kernels for loop in kernel.loops)


def test_a_saved_call_whose_rows_are_not_whole_is_refused(tmp_path):
    md.plan(md.trace(cholesky, LARGE), mesh_of(x=1)).save(path := tmp_path / "plan.json")
    saved = json.loads(path.read_text())
    saved["program"] = [line.replace("4096, true]", "4096, false]") for line in saved["program"]]
    path.write_text(json.dumps(saved))
    with pytest.raises(md.Error, match='with "i" whole'):
        md.Plan.load(path)


@pytest.mark.slow
def test_lu_has_lapacks_pivots_and_finds_a_singular_matrix():
    def function(a, b):
        return scipy.linalg.lu_factor(a), np.linalg.solve(a, b), np.linalg.slogdet(a)

    a, b = normal(SIZE, SIZE), normal(SIZE)
    plan = check_shared(function, a, b, mesh=mesh_of(x=3), cyclic=40)
    a[:, 200] = 0
    with pytest.raises(np.linalg.LinAlgError, match="a matrix is singular"):
        plan.run(a, b, timeout=TIME_LIMIT)


@pytest.mark.slow
def test_cholesky_reads_one_triangle_on_more_ranks_than_blocks():
    def function(a, b):
        lower, upper = np.linalg.cholesky(a), np.linalg.cholesky(b, upper=True)
        return lower, upper, scipy.linalg.solve_triangular(upper, a[-1], trans=1, check_finite=False)

    a, is_lower = definite(complex), np.tri(SIZE, dtype=bool)
    triangles = np.where(is_lower, a, np.nan), np.where(is_lower.T, a, np.nan)
    plan = check_shared(function, *triangles, mesh=mesh_of(x=4), cyclic=100)
    indefinite = a - 9 * np.diag(np.arange(SIZE) == 150)
    for args in (indefinite, a), (a, indefinite):
        with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
            plan.run(*args, timeout=TIME_LIMIT)


@pytest.mark.slow
def test_solves_of_each_form_with_uneven_and_empty_shards():
    def function(factors, pivots, b):
        return [scipy.linalg.lu_solve((factors, pivots), b, trans, check_finite=False) for trans in (0, 2)]

    args = *scipy.linalg.lu_factor(needing_pivots(complex)), normal(SIZE, 300, dtype=complex)
    check_shared(function, *args, mesh=mesh_of(x=3), points=[70, 70], reverse=True)


@pytest.mark.slow
def test_right_hand_sides_are_split_along_another_axis():
    def function(factor, b):
        return scipy.linalg.cho_solve((factor, True), b, check_finite=False)

    factor = np.linalg.cholesky(definite())
    check_shared(function, factor, normal(SIZE, 1), mesh=mesh_of(x=2, y=2), sides="y", cyclic=50)
