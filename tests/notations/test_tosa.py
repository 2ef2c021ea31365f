import re

import numpy as np
import pytest

import meshdsl as md
from meshdsl.support.element_types import DTYPES
from tests.harness import arguments, busiest_share, check_plan, fast_links, mesh_of
from tests.notations.tosa_programs import CASES


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_tosa_gives_numpys_results_on_shared_work(name):
    text, reference = CASES[name]
    program = md.Program.parse(text)
    program = program.specialize(
        *(md.spec([extent or 7 for extent in each.shape], DTYPES[each.element]) for each in program.args)
    )
    plan = md.plan(program, fast_links(3).mesh(x=3))
    check_plan(plan, reference, arguments(program), tolerance=1e-4)
    assert busiest_share(plan) < 0.7


@pytest.mark.parametrize("name", ["convolution", "depthwise", "gather", "scatter", "loop", "quantised"])
def test_each_name_means_one_tensor_of_the_sources_shape(name):
    text = CASES[name][0]
    program, mesh = md.Program.parse(text), mesh_of(x=2)
    defined = re.findall(r"%(\w+) = tosa\.(?:(?!tosa\.)[^>]|>(?!\n))*-> tensor<(\w+)x[if]\d+>\n", text)
    assert defined
    for value, extents in defined:
        shape = tuple(map(int, extents.split("x")))
        plan = md.plan(program, mesh, mesh.shard(value, *[None] * (len(shape) - 1), "x"))
        assert (plan.sharding(value).shape, plan.sharding(value).axes) == (shape, ("x",))


def test_quantised_types_are_their_integers():
    text = CASES["unsigned"][0]
    quantised = text.replace("xui8>", "x!quant.uniform<u8:f32, 0.5:128>>").replace(
        "5x4xi8>", "5x4x!quant.uniform<i8<-127:127>:f32, 2.0:2>>"
    )
    assert md.Program.parse(quantised).source.text == md.Program.parse(text).source.text


def test_names_and_lines_are_the_sources():
    program = md.Program.parse(CASES["attention"][0])
    assert [each.name for each in program.args] == ["q", "k"]
    assert [program.kernel(name).location.line for name in "ser"] == [5, 8, 11]
    mesh = mesh_of(x=2)
    plan = md.plan(program, mesh, mesh.shard("s", None, "x", None), mesh.shard("m", "x", None, None))
    assert [str(plan.sharding(name)) for name in "sm"] == ["[2, 7@x, 7]", "[2@x, 7, 1]"]


def test_shardings_outlive_the_lowering():
    t = "tensor<6x4xf32>"
    program = md.Program.parse(f"""mesh.mesh @g(shape = 2)
func.func @f(%0: {t} {{mhlo.sharding = "{{devices=[2,1]0,1}}"}}) -> {t} {{
  %1 = tosa.abs %0 {{mhlo.sharding = "{{devices=[1,2]0,1}}"}} : ({t}) -> {t}
  %2 = tensor.cast %1 {{mhlo.sharding = "{{maximal device=1}}"}} : {t} to {t}
  %3 = tosa.add %2, %0 : ({t}, {t}) -> {t}
  %4 = mesh.shard %3 to <@g, [[], [0]]> : {t}
  return %4 : {t}
}}""")
    plan = md.plan(program, mesh_of(x=2))
    assert [str(plan.sharding(name)) for name in "0124"] == [
        "[6@x, 4]",
        "[6, 4@x]",
        "[6, 4] on rank 1",
        "[6, 4@x]",
    ]
    check_plan(plan, lambda a: np.abs(a) + a, arguments(program))


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("tosa.add %a : (tensor<4xf32>)", "expected 2 operands"),
        ("tosa.nonsense %a : (tensor<4xf32>)", "unknown"),
        ('tosa.custom %a {operator_name="f", domain_name="d", implementation_attrs=""} : (tensor<4xf32>)',
         "tosa.custom"),
    ],
)  # fmt: skip
def test_bad_tosa_is_refused_by_line(op, message):
    with pytest.raises(md.Error, match=f"<program>:2: .*{message}"):
        md.Program.parse(
            f"func.func @f(%a: tensor<4xf32>) -> tensor<4xf32> {{\n%b = {op} -> tensor<4xf32>\n"
            "return %b : tensor<4xf32> }"
        )
