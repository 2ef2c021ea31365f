"""A run takes another layout than the example's, unless that would turn a view into a copy that matters."""

import numpy as np
import pytest

import meshdsl as md
from tests.frontends.numpy.checking import assert_as_numpy
from tests.harness import TIME_LIMIT, mesh_of

MESH = mesh_of(x=2)
A = np.arange(12.0).reshape(3, 4)


def function_of(statements):
    scope = {"np": np, "md": md}
    exec(f"def f(u):\n {statements}", scope)
    return scope["f"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "statements",
    [
        "flat = u.ravel(); flat += 1; return u.sum()",
        "flat = u.reshape(-1); u += 1; return flat",
        "v = u * 2; v.reshape(12)[1] = 0; return v",
        "v = np.zeros_like(u); v.ravel()[1] = 5; return v",
        "v = np.ascontiguousarray(u); v[0] = 7; return u.sum()",
        "row = u[0].ravel(); row += 1; return u.sum()",
        "v = u.reshape(2, 6).reshape(-1)[::2]; u[0] = 9; return v.sum()",
        "v = u + 0; flat = v.ravel(); return md.loop(2, lambda i, t: (t + flat.sum(), v.fill(1))[0], 0.0)",
    ],
)
def test_a_layout_that_matters_is_checked(statements, tmp_path):
    function, answers = function_of(statements), []
    for order, other in ("CF", "FC"):
        answers.append(function(A.copy(order)))
        md.plan(md.trace(function, A.copy(order)), MESH).save(tmp_path / "plan.json")
        with pytest.raises(md.Error, match='"u" has the strides'):
            md.Plan.load(tmp_path / "plan.json").run(A.copy(other))
    assert not np.array_equal(*answers)


def test_the_traced_layout_gives_numpys_result():
    function = function_of("flat = u.T.ravel(); flat += 1; return u.sum()")
    ours, theirs = A.copy("F"), A.copy("F")
    assert md.plan(md.trace(function, ours), MESH).run(ours, timeout=TIME_LIMIT) == function(theirs)
    assert ours.tolist() == theirs.tolist() != A.tolist()


def test_any_layout_will_do_otherwise():
    def function(u, other):
        other.ravel()[0] = 3
        u[0] += u.ravel().sum()
        temporary, copied, made = (u * 2).reshape(-1), u.copy(), np.zeros((3, 4))
        temporary += 1
        copied.ravel()[1] = made.ravel()[2] = 5
        u.reshape(3, 2, 2)[1] *= 2
        return temporary, copied, made, u.reshape(6, 2)

    plan = md.plan(md.trace(function, A, A.copy()), MESH)
    ours, theirs = [A.copy("F"), A.copy()], [A.copy("F"), A.copy()]
    results = plan.run(*ours, timeout=TIME_LIMIT)
    for actual, expected in zip([*results, *ours], [*function(*theirs), *theirs], strict=True):
        assert_as_numpy(actual, expected, "an array")
