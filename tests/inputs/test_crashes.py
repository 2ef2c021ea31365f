"""Programs that would end Python, or raise something else than `md.Error`, if they were taken on trust."""

import json
import subprocess
import sys

import islpy as isl
import pytest

import meshdsl as md
from tests.harness import ROOT, TIME_LIMIT, mesh_of

pytestmark = pytest.mark.slow

# A failure here is the end of a process, which must not be that of the tests.
CHILD = """
import json, sys
import meshdsl as md
mesh = md.Topology.uniform(2).mesh(x=2)
readers = {"program": lambda text: md.plan(md.Program.parse(text), mesh), "script": mesh.lower_with}
readers["plan"] = md.Plan.load
for name, (reader, text) in json.load(sys.stdin).items():
    try:
        print(json.dumps([name, repr(readers[reader](text))]), flush=True)
    except md.Error as error:
        print(json.dumps([name, str(error)]), flush=True)
"""


def function(*lines, before=""):
    """`lines` begin on line 5, inside a branch."""
    return "\n".join(
        [
            before,
            "func.func @f(%a: tensor<4xf32>, %i: index, %t: i1) -> tensor<4xf32> {",
            "  %twice = arith.addf %a, %a : tensor<4xf32>",
            "  scf.if %t {",
            *lines,
            "    %next = arith.addi %i, %i : index",
            "  } else {",
            "    %square = arith.muli %i, %i : index",
            "  }",
            "  return %twice : tensor<4xf32>",
            "}",
        ]
    )


def identity(type):
    return f"\nfunc.func @f(%a: {type}) -> {type} {{ return %a : {type} }}"


def aliases(count, body):
    return "#a0 = 1 " + " ".join(f"#a{at + 1} = {body.format(at)}" for at in range(count))


NEGATIONS = f"%r = affine.apply affine_map<(d0) -> ({'-' * 100_000}d0)>(%i)"
CALLS = "func.func private @g0() { return }" + "".join(
    f"func.func private @g{at + 1}() {{ call @g{at}() : () -> () return }}" for at in range(1100)
)
DOUBLING_CALLS = "func.func private @g0() { return }" + "".join(
    f"func.func private @g{at + 1}() {{ {f'call @g{at}() : () -> () ' * 2} return }}" for at in range(40)
)
PROGRAMS = {
    "brackets": (function("cf.assert %t, {a = " + "[" * 50_000), ":5: nesting is over the limit"),
    "negations": (function(NEGATIONS), ":5: MLIR crashes"),
    "aliases": (
        function("%r = arith.addi %i, %i {a = #a30000} : index", before=aliases(30_000, "[#a{}]")),
        ":5: MLIR crashes",
    ),
    "result number": (function("%r = arith.addi %q#4000000000, %i : index"), ":5: MLIR crashes"),
    "assertion": (
        function(
            "%e = tensor.empty() : tensor<2x2xf32>",
            f"%r = tensor.collapse_shape %e [[0, {2**63 - 1}]] : tensor<2x2xf32> into tensor<4xf32>",
        ),
        ":6: MLIR crashes",
    ),
    "error in a pass": (function("%r = affine.apply affine_map<(d0) -> (d0 mod 0)>(%i)"), ":5: modulo by"),
    "calls": (function("func.call @g1100() : () -> ()", before=CALLS), "too long for Python's stack"),
    "doubling calls": (function("func.call @g40() : () -> ()", before=DOUBLING_CALLS), "over the limit"),
    "two modules": (
        function(before="module { func.func @f() { return } }"),
        ':2: another module has a "f" too, on line 1',
    ),
    "no symbol": (function("%r = arith.addi %i, %i {sym_name} : index"), "<Plan of f"),
    "complex integers": (function("%c = arith.constant dense<(1, 2)> : tensor<2xcomplex<i8>>"), "<Plan of f"),
    "elements": (identity("tensor<4611686018427387904x4xf32>"), ':2: "a" is over the limit'),
    "dimensions": (identity(f"tensor<{'1x' * 70}f32>"), ':2: "a" is over the limit'),
    "negative size": (
        function("%n = arith.constant -5 : index", "%m = memref.alloc(%n) : memref<?xf32>"),
        ':6: "m" has the shape (-5,)',
    ),
    "short resource": (
        function("%c = arith.constant dense_resource<k> : tensor<4xf32>")
        + '{-# dialect_resources: {builtin: {k: "0x040000000000"}} #-}',
        "the resource k has 2 bytes",
    ),
    "no text": (function(r'cf.assert %t, "\FF"'), "is not UTF-8"),
}
EXPECTED = {name: message for name, (_, message) in PROGRAMS.items()} | {
    "script": "The compiler crashed",
    "saved plan": ":5: MLIR crashes",
}


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    saved = tmp_path_factory.mktemp("crashes") / "plan.json"
    md.plan(md.Program.parse(function()), mesh_of(x=1)).save(saved)
    saved.write_text(json.dumps(json.loads(saved.read_text()) | {"program": [function(NEGATIONS)]}))
    cases = {name: ("program", text) for name, (text, _) in PROGRAMS.items()} | {
        "script": ("script", function(NEGATIONS, before="// transform.named_sequence")),
        "saved plan": ("plan", str(saved)),
    }
    done = subprocess.run(
        [sys.executable, "-c", CHILD],
        input=json.dumps(cases),
        cwd=ROOT,
        stdout=subprocess.PIPE,
        text=True,
        timeout=TIME_LIMIT,
    )
    return dict(map(json.loads, done.stdout.splitlines()))


@pytest.mark.parametrize("name", EXPECTED)
def test_it_is_planned_or_refused(answers, name):
    assert EXPECTED[name] in answers[name]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit another process")
def test_aliases_that_double_run_into_the_time_limit(monkeypatch):
    monkeypatch.setattr("meshdsl.support.limits.PARSING_SECONDS", 1)
    text = function("%r = arith.addi %i, %i {a = #a50} : index", before=aliases(50, "[#a{0}, #a{0}]"))
    with pytest.raises(md.Error, match="time limit"):
        md.Program.parse(text)


@pytest.mark.parametrize(
    ("failure", "message"),
    [(isl.Error("quota"), r"can't be analysed \(quota\)"), (MemoryError(), "too little memory")],
)
def test_an_analysis_that_gives_out(monkeypatch, failure, message):
    def fail(*_, **__):
        raise failure

    monkeypatch.setattr("meshdsl.graph.to_ssa._SsaBuilder.run", fail)
    with pytest.raises(md.Error, match=f"<program>: .*{message}"):
        md.Program.parse(function())
