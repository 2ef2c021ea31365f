"""What `md.op` is declared with, what that costs, and what it refuses."""

from functools import partial

import numpy as np
import pytest

import meshdsl as md
from tests.harness import TIME_LIMIT, fast_links

MESH = fast_links(2).mesh(x=2)


def plan_of(op, *directives, shape=(64, 32), dtype="f8"):
    return md.plan(md.trace(lambda x: op(x), md.spec(shape, dtype)), MESH, *directives)


def test_cost_and_scratch_are_priced():
    rows = MESH.shard("x", "x", None)
    cheap = plan_of(md.op("f", "bn->bn", whole="n", cost=32_000), rows)
    costly = plan_of(md.op("f", "bn->bn", whole="n", cost=lambda n: 2000 * n, scratch=lambda n: n * n), rows)
    assert costly.cost.seconds == pytest.approx(2 * cheap.cost.seconds)
    assert (
        cheap.cost.memory == (2 * 32 * 32 * 8,) * 2 and costly.cost.memory[0] == cheap.cost.memory[0] + 1024
    )
    assert plan_of(md.op("f", "bn->bn"), rows, dtype="f4").cost.memory[0] == cheap.cost.memory[0] / 2


def test_a_packed_window_counts_as_memory():
    plan = plan_of(
        md.op("f", "ij->ij"), MESH.shard("x", None, None), MESH.shard("f", None, "x"), MESH.split("j", "x")
    )
    assert plan.cost.memory == (64 * 8 * (32 + 16 + 16),) * 2


def test_a_whole_loop_is_never_split():
    f = md.op("f", "bn->bn", whole="n", cost=1e6)
    assert str(plan_of(f, MESH.shard("x", None, "x")).sharding("f")) == "[64@x, 32]"
    with pytest.raises(md.Error, match="f needs all of it at once"):
        plan_of(f, MESH.split("n", "x"))


def test_an_op_without_code_is_saved_but_not_run(tmp_path):
    f = md.op("f", "ij->j")
    plan_of(f, MESH.split("i", "x")).save(tmp_path / "plan.json")
    plan = md.Plan.load(tmp_path / "plan.json")
    assert "f over (j, reduction i)" in plan.transform_ir
    for run in (f, lambda x: plan.run(x, timeout=TIME_LIMIT)):
        with pytest.raises(md.Error, match=r"test_declarations.py:\d+: f has no code"):
            run(np.ones((64, 32)))


@pytest.mark.parametrize(
    "edit", [("op", "po"), ("64", "65"), ("cost", "coast"), ("false", "0.5"), ("{", "[")]
)
def test_a_damaged_call_is_refused(edit):
    f = md.op("f", "ij->j")
    before, key, after = md.trace(lambda x: f(x), np.ones((64, 32))).source.text.partition(
        "meshdsl.routine = "
    )
    with pytest.raises(md.Error, match="this call is damaged"):
        md.plan(md.Program.parse(before + key + after.replace(*edit, 1)), MESH)


@pytest.mark.parametrize(
    ("signature", "options", "message"),
    [
        ("ij", {}, 'needs one "->"'),
        ("i*j->i", {}, "must be made of letters"),
        (None, {}, "write it as in"),
        ("i->j", {}, 'no input has "j"'),
        ("i->...", {}, 'no input has "..."'),
        ("i->(i+1)", {}, "an output can't have a halo"),
        ("ii->i", {}, '"i" twice'),
        ("...d0->d0", {}, "Give yours other names"),
        ("i->i", {"whole": "j"}, "no loop 'j'"),
        ("ij->i", {"whole": "j!"}, "no loop '!'"),
        ("...j->j", {"whole": "..."}, r"no loop '\.'"),
        ("i->j", {"sizes": {"j": -1}}, "integers from 0 up"),
        ("i->i", {"cost": -1}, "cost= gives -1"),
        ("i->i", {"cost": float("nan")}, "cost= gives nan"),
        ("i->i", {"scratch": lambda n: n}, 'scratch= takes "n"'),
        ("i->i", {"dtype": "text"}, "Give dtype= a type"),
        ("i->i", {"dtype": str}, "no type of number"),
        ("i->i", {"dtype": ["f4"]}, "each of the 2 operands"),
        ("i->i", {"symbol": "f"}, "Give library= too"),
        ("i->i", {"library": "a.so"}, "doesn't tell its types"),
        ("i->i", {"library": "a.so", "body": "a.mlir"}, "not both"),
        ("i->i", {"library": "./absent.so", "dtype": float}, "no such library"),
        ("i->i", {"library": __file__, "dtype": float}, "no shared library"),
    ],
)
def test_a_bad_declaration_is_refused(signature, options, message):
    with pytest.raises(md.Error, match=message):
        md.op("f", signature, **options)


def test_a_cost_may_be_any_function_and_inputs_have_no_names():
    f = md.op("f", "bn->bn", cost=partial(lambda factor, n: factor * n, 1000))
    assert plan_of(f).cost.seconds == plan_of(md.op("f", "bn->bn", cost=32_000)).cost.seconds
    with pytest.raises(md.Error, match="takes no out="):
        f(np.ones((2, 2)), out=np.ones((2, 2)))


def test_a_missing_symbol_is_refused(library):
    with pytest.raises(md.Error, match=r'no function "scales".*Did you mean "scale"'):
        md.op("scales", "i->i", dtype=float, library=library)
    with pytest.raises(md.Error, match=r'libm\.so\.6 has no function "scales"'):
        md.op("scales", "i->i", dtype=float, library="libm.so.6")(np.ones(2))


@pytest.mark.parametrize(
    ("signature", "options", "args", "message"),
    [
        ("i,i->i", {}, [np.ones(2)], "which is 2, but was given 1"),
        ("i,i->i", {}, [np.ones(2), np.ones(3)], '"i" is 2 in one place and 3 in another'),
        ("i->i", {}, [np.ones((2, 2))], "has 2 dimensions"),
        ("(i+3)->i", {}, [np.ones(2)], "too short"),
        ("i->i", {"sizes": {"i": 3}}, [np.ones(2)], "sizes= says 3"),
        ("...,...->...", {}, [np.ones(2), np.ones((2, 2))], "stands for the shapes"),
        ("i->i", {"dtype": "f4"}, [np.ones(2)], r'float64, .*astype\("float32"\)'),
        ("i->", {"dtype": [float, bool]}, [np.ones(2)], "booleans can't be summed"),
    ],
)
def test_bad_operands_are_refused_alike_when_plain_and_traced(library, signature, options, args, message):
    f = md.op("scale", signature, library=library, **{"dtype": float} | options)
    for call in (f, lambda *args: md.trace(lambda *args: f(*args), *args)):
        with pytest.raises(md.Error, match=rf"test_declarations.py:\d+: .*{message}"):
            call(*args)
