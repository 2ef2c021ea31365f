"""How the time to write a script, to apply it and to read it back grows with the kernels."""

import os
import random
import sys
import tempfile
import time

import meshdsl as md
from tests.plans.generated import layers


def seconds(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def measure(kernels):
    generator, mesh = random.Random(0), md.Topology.uniform(4).mesh(x=2, y=2)
    widths = [64 * generator.randrange(32, 96) for _ in range(kernels // 3 + 1)]
    plan = md.plan(program := md.Program.parse(layers(1024, widths)), mesh)
    writing, applying = seconds(lambda: plan.transform_ir), seconds(lambda: plan.spmd_ir)
    reading = seconds(lambda: md.plan(program, mesh, mesh.from_transform(plan.transform_ir)))
    print(
        f"{len(program.kernels):>6} kernels {len(plan.communication):>4} exchanges: "
        f"written in {writing:.1f} s, applied in {applying:.1f} s, read and planned in {reading:.1f} s"
    )
    return applying


def main():
    with tempfile.TemporaryDirectory() as os.environ["MESHDSL_CACHE"]:
        tenth, whole = measure(100), measure(1000)
    print(f"10× the kernels: {whole / tenth:.1f}× to apply. The bar is 15.")
    return whole <= 15 * tenth


if __name__ == "__main__":
    sys.exit(not main())
