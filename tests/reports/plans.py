"""Plans with each thing that a report has to show."""

from functools import cache

import numpy as np

import meshdsl as md
from meshdsl.frontends.mlir.source import Source
from tests.harness import ROOT, mesh_of
from tests.lowering.stencils import programs
from tests.plans.test_deep_halos import STAR, time_loop
from tests.plans.test_overlap import slow_links
from tests.programs.traffic import split_on

BRANCH = """
func.func @branch(%a: tensor<6400xf32>, %c: i1) -> tensor<6400xf32> {
  %r = scf.if %c -> tensor<6400xf32> {
    %b = linalg.exp ins(%a : tensor<6400xf32>) outs(%a : tensor<6400xf32>) -> tensor<6400xf32>
    scf.yield %b : tensor<6400xf32>
  } else {
    scf.yield %a : tensor<6400xf32>
  }
  return %r : tensor<6400xf32>
}"""


def perceptron(mesh=None, *directives):
    mesh = mesh or md.Topology.load(ROOT / "topologies/two_racks.yaml").mesh(data=2, model=4)
    shapes = [md.spec(shape, "float32") for shape in [(255, 512), (512, 1023), (1023, 256)]]
    program = md.Program.load(ROOT / "schedules/mlp.mlir").specialize(*shapes)
    shards = [mesh.shard("x", "data", None), mesh.shard("w1", None, "model")]
    return md.plan(program, mesh, *shards, *directives)


def stencil(mesh, steps, depth=1, shape=(200, 4000)):
    program = md.Program.parse(time_loop(shape, STAR, steps))
    return md.plan(program, mesh, *split_on(mesh, "AB", "x", None), mesh.deepen("t", depth))


def _by_rows(text, name, *dims):
    mesh = mesh_of(x=3)
    return md.plan(md.Program.parse(text), mesh, mesh.shard(name, "x", *dims))


def _library():
    mesh = mesh_of(data=2, model=2)
    return perceptron(mesh, mesh.force("library", kind="all_reduce"))


MAKERS = {
    "perceptron": perceptron,
    "moved": lambda: perceptron(mesh_of(data=2, model=4)).on(perceptron().mesh.topology),
    "library": _library,
    "one rank": lambda: perceptron(mesh_of(data=1, model=1)),
    "loop": lambda: stencil(mesh_of(x=3), 1000),
    "deep halos": lambda: stencil(mesh_of(x=3), 101, depth=4),
    "overlap": lambda: stencil(slow_links(2), 10),
    "while": lambda: _by_rows(programs(60)["while, until settled"], "a0", None),
    "branch": lambda: _by_rows(BRANCH, "a"),
    "nothing": lambda: md.plan(md.Program.parse("func.func @idle() { return }"), mesh_of(x=2)),
}


@cache
def example(name):
    return MAKERS[name]()


def assert_consistent(timeline):
    """On each rank, the spans follow one another and make up the totals."""
    own = timeline.activities != "overlapped"
    assert (timeline.stops >= timeline.starts).all()
    for starts, stops in zip(timeline.starts[own].T, timeline.stops[own].T, strict=True):
        np.testing.assert_allclose([*starts, timeline.seconds], [0, *stops], rtol=1e-9)
    busy = sum(timeline.totals[each] for each in ("compute", "communication", "waiting"))
    np.testing.assert_allclose(busy, timeline.seconds, rtol=1e-9)


ODD = (
    "</title></style><script>document.title=1</script><img src=x> \"&amp;' $\\frac{$ \x1b[31m\x07\x9b\u202e表"
)
"""A name that means something to HTML, to TeX and to terminals."""


def oddly_named():
    """Its function, file, tensors and kernel all have that name in theirs."""
    name = "".join(f"\\{byte:02X}" for byte in ODD.encode())
    text = f"""
    module attributes {{meshdsl.located}} {{
      func.func @"{name}"(%arg0: tensor<600xf32> loc("%x{name}"("{name}":3:0))) -> tensor<600xf32> {{
        %0 = arith.mulf %arg0, %arg0 : tensor<600xf32> loc("%y{name}"("{name}":4:0))
        return %0 : tensor<600xf32>
      }}
    }}"""
    program, mesh = md.Program(Source(text, ODD)), mesh_of(x=2)
    return md.plan(program, mesh, mesh.shard(program.args[0], "x"), mesh.pin(program.results[0], 1))


MAKERS["odd names"] = oddly_named
