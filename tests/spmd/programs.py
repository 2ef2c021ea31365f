"""Small plans, on each of which one pass has work to do."""

import meshdsl as md
from tests.harness import ROOT, mesh_of
from tests.plans.generated import Writer
from tests.plans.programs import mlp, product
from tests.programs.texts import on_arrays, sweep

NODES = """
nodes: [{name: "n[1-4]", compute: 5 GFLOP/s, memory: MEMORY}]
switches: [hub]
links: [{between: ["n[1-4]", hub], bandwidth: 1 GB/s, latency: 20 us}]
"""


def cluster(memory="1 GiB"):
    return md.Topology.parse(NODES.replace("MEMORY", memory))


def perceptron():
    mesh = mesh_of(x=3)
    shards = [mesh.shard("x", "x", None), mesh.shard("w1", None, "x", sizes={1: [2, 4, 5]})]
    by_columns = mesh.distribute("h", None, "x", None, points={1: [2, 6]})
    return md.plan(mlp(), mesh, *shards, by_columns, mesh.shard("active", None, "x", sizes={1: [2, 4, 5]}))


def stencil(depth=1, overlap=False):
    offsets, mesh = [(-1,), (1,)], mesh_of(x=2)
    body = sweep("A", "B", (40,), offsets, False) + sweep("B", "A", (40,), offsets, False)
    program = md.Program.parse(on_arrays("AB", (40,), f"affine.for %t = 0 to 4 {{\n{body}}}"))
    shards = [mesh.shard(name, "x") for name in "AB"]
    return md.plan(program, mesh, *shards, mesh.deepen("t", depth), mesh.overlap(overlap))


def product_in_little_memory():
    program, mesh = md.Program.parse(product(50, 50, 50)), cluster("17 kB").mesh(x=2, y=2)
    shards = [mesh.shard(name, "x", "y") for name in ("a", "b", "start")]
    return md.plan(program, mesh, *shards, mesh.distribute("c", "x", "y", None))


def two_products(*, overlap):
    writer = Writer(a=(5, 8), b=(8, 5), c=(5, 8), d=(8, 6 if overlap else 5))
    text = writer.text(writer.matmul("%a", "%b"), writer.matmul("%c", "%d"))
    mesh = cluster().mesh(x=2)
    directives = [mesh.shard("a", None, "x"), mesh.shard("c", None, None if overlap else "x")]
    return md.plan(md.Program.parse(text), mesh, *directives, mesh.overlap(overlap))


def until_settled():
    program, mesh = md.Program.load(ROOT / "schedules/jacobi.mlir"), mesh_of(x=2)
    program = program.specialize(md.spec((12, 12), "float64"), 0.1)
    return md.plan(program, mesh, mesh.shard("u", "x", None))
