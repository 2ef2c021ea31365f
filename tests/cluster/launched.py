"""What launched ranks run. The first argument names the scenario."""

import os
import resource
import signal
import socket
import sys
import warnings
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import meshdsl as md
from meshdsl.mlir.tools import run_binary_tool
from meshdsl.runtime import executable, npy
from meshdsl.runtime.mpi.world import world
from tests.harness import ROOT, mesh_of
from tests.programs.texts import on_arrays, sweep


def perceptron(mesh, hidden=40):
    random = np.random.default_rng(0)
    args = [random.standard_normal(shape, np.float32) for shape in [(33, 70), (70, hidden), (hidden, 50)]]
    program = md.Program.load(ROOT / "schedules/mlp.mlir").specialize(*args)
    plan = md.plan(program, mesh, mesh.shard("w1", None, tuple(mesh.axes)))
    return plan, args, np.maximum(args[0] @ args[1], 0) @ args[2]


def check_perceptron(mesh):
    plan, args, expected = perceptron(mesh)
    np.testing.assert_allclose(plan.run(*args, timeout=60), expected, atol=1e-3)


def product():
    """With a launcher or without one."""
    check_perceptron(mesh_of(x=2))
    if os.environ.get("OMPI_COMM_WORLD_SIZE") or os.environ.get("PMI_SIZE"):
        from mpi4py import MPI

        print(MPI.get_vendor(), flush=True)


def doubling(shape, element, mesh, *dims, **cuts):
    kind = f"tensor<{'x'.join(map(str, [*shape, element]))}>"
    text = f"func.func @f(%x: {kind}) -> {kind} {{ %y = arith.addf %x, %x : {kind} return %y : {kind} }}"
    return md.plan(md.Program.parse(text), mesh, mesh.shard("x", *dims, **cuts)).compile()


def files(folder):
    """Saved on one mesh and loaded on another, in writes so small that every way of cutting them is taken."""
    npy._LARGEST_WRITE = 64
    whole, path = np.arange(5 * 7 * 6.0).reshape(5, 7, 6), Path(folder, "y.npy")
    square, line = mesh_of(x=2, y=2), mesh_of(x=4)
    ways = [
        (square, ("y", None, "x"), {}),
        (line, (None, "x", None), {"sizes": {1: [3, 0, 4, 0]}}),
        (square, ("x", None, None), {}),
    ]
    source = whole
    for count, (mesh, dims, cuts) in enumerate(ways, start=1):
        with doubling(whole.shape, "f64", mesh, *dims, **cuts) as exe:
            exe(*exe.place(source)).save(path)
        np.testing.assert_array_equal(np.load(path), whole * 2**count)
        source = path

    with doubling((), "bf16", line) as exe:
        exe(*exe.place(np.array(3, ml_dtypes.bfloat16))).save(path)
        assert exe(*exe.place(str(path))).gather() == 12
        with pytest.raises(md.Error, match="No such file"):
            exe.place(Path(folder, "absent.npy"))
        with pytest.raises(md.Error, match="no whole"):
            exe.place(__file__)

    text = on_arrays("AB", (9, 8), sweep("A", "B", (9, 8), [(-1, 0), (0, 1), (1, 0)]))
    with md.plan(md.Program.parse(text), square, square.shard("A", "x", "y")).compile() as exe:
        grid = np.arange(72).reshape(9, 8).astype(exe.job.buffers[0].element.replace("f", "float"))
        padded = exe.place(grid, grid)[0]
        assert padded.storage.size > padded.local.size or world().rank
        padded.save(path)
        np.testing.assert_array_equal(np.load(path), grid)
        with pytest.raises(md.Error, match="No such file"):
            padded.save(Path(folder, "absent/y.npy"))
        # One rank finds the disk full.
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]) if world().rank == 3 else limits)
        with pytest.raises(md.Error, match="too large"):
            exe.place(-grid, grid)[0].save(path)
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        np.testing.assert_array_equal(np.load(path), grid)
        world().Barrier()
        assert [each.name for each in Path(folder).iterdir()] == ["y.npy"]


def killed_while_saving(path):
    with doubling((8, 3), "f64", mesh_of(x=2), "x", None) as exe:
        y = exe(*exe.place(np.ones((8, 3))))
        if world().rank == 1:
            npy._write = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        y.save(path)


def disagreements():
    rank = world().rank
    with pytest.raises(md.Error, match="Ranks 0 and 1 hold different plans: they differ in the program"):
        perceptron(mesh_of(x=2), hidden=40 + rank)[0].compile()
    plan, args, _ = perceptron(mesh := mesh_of(x=2))
    with pytest.raises(md.Error, match="differ in the schedule"):
        md.plan(plan.program, mesh, mesh.shard("w1", *["x", None][:: 1 - 2 * rank])).run(*args)
    with pytest.raises(md.Error, match="differ in the topology"):
        perceptron(mesh_of(x=2 + rank))[0].compile()

    node = "compute: 1 GFLOP/s, memory: 1 GiB"
    link = "{between: [here, there], bandwidth: 1 GB/s, latency: 1 us}"
    nodes = f"[{{name: here, host: {socket.gethostname()}, {node}}}, {{name: there, {node}}}]"
    with warnings.catch_warnings(record=True) as caught:
        check_perceptron(md.Topology.parse(f"nodes: {nodes}\nlinks: [{link}]").mesh(x=2))
        check_perceptron(mesh)
    assert len(caught) == (rank == 0)
    assert all(f"rank 1 is on {socket.gethostname()}, not there" in str(each.message) for each in caught)


def unlike_processors():
    if world().rank == 1:
        os.environ["MESHDSL_CPU"] = "x86-64"
    plan, args, expected = perceptron(mesh_of(x=2))
    with plan.compile() as exe:
        np.testing.assert_allclose(exe(*exe.place(*args)).gather(), expected, atol=1e-3)
    code = executable._compile_once(plan.job, executable.PLAIN, world())
    listing = run_binary_tool("llvm-objdump", ["-d", "-"], code.object_file)
    has_avx = "avx" in Path("/proc/cpuinfo").read_text().split()
    assert (b"%ymm" in listing or b"%zmm" in listing) == (has_avx and world().rank == 0)


def on_planned_hosts(topology):
    mesh = md.Topology.load(topology).mesh(x=world().size)
    assert socket.gethostname() == f"node{int(mesh.hosts[world().rank].rpartition('.')[2]) - 1}"
    warnings.simplefilter("error")
    check_perceptron(mesh)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
    print("passed", flush=True)
