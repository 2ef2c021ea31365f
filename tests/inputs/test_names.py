"""Names are data: whatever they hold, they change nothing of what is made but its names."""

import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from mlir import ir

import meshdsl as md
from meshdsl.mlir.context import mlir_context
from meshdsl.mlir.traversal import operations
from meshdsl.topology.hosts import HOST_FILES
from meshdsl.topology.simgrid import to_simgrid
from tests.harness import TIME_LIMIT, check_plan, mesh_of

AWKWARD = [
    '"} */ $(touch touched) `touch touched`; \\\n#error no\n! %s%n ??/ <a b="&',
    "'''\r\u202e\x1b[0m ${name} {-# #-} loc( é 🙂",
    'tensor<0xi1, "layout scipy_cblas_x meshdsl.located',
]
TAKEN = [
    "mesh",
    "main",
    "malloc",
    "MPI_Allreduce",
    "meshdsl_main",
    "__transform_main",
    "tanhf",
    "0",
    "llvm.x",
]


def quoted(name):
    return '"' + "".join(f"\\{byte:02X}" for byte in name.encode()) + '"'


def planned(folder, name, function=None):
    """The name is that of a function, a global, a tensor, an axis, a message and a file."""
    symbol, table = quoted(name if function is None else function), quoted(f"{name}.table")
    text = f"""module attributes {{meshdsl.located}} {{
    memref.global "private" constant @{table} : memref<4xf32> = dense<[1.0, 2.0, 3.0, 4.0]>
    func.func @{symbol}(%a: tensor<3x4xf32> loc({quoted("%" + name)}), %fine: i1) -> tensor<3xf32> {{
      cf.assert %fine, {quoted(name)}
      %g = memref.get_global @{table} : memref<4xf32>
      %w = bufferization.to_tensor %g restrict : memref<4xf32> to tensor<4xf32>
      %zero = arith.constant dense<0.0> : tensor<3xf32>
      %t = math.tanh %a : tensor<3x4xf32>
      %y = linalg.matvec ins(%t, %w : tensor<3x4xf32>, tensor<4xf32>) outs(%zero : tensor<3xf32>)
          -> tensor<3xf32> loc({quoted("%y" + name.replace(",", ""))}({quoted(name)}:1:1))
      return %y : tensor<3xf32>
    }} }}"""
    (path := folder / f"{name.replace('/', '')}.mlir").write_text(text)
    program, mesh = md.Program.load(path), mesh_of(**{name: 2})
    tile = mesh.tile(program.kernels[-1], 2, None)
    return md.plan(program, mesh, mesh.shard(program.args[0], None, name), tile)


def op_names(plan):
    with mlir_context():
        texts = plan.payload_ir, plan.transform_ir, plan.spmd_ir, plan.lowering_ir
        modules = [ir.Module.parse(str(text)) for text in texts]
        return [[op.name for op in operations(module.operation)] for module in modules]


def check_run(plan):
    a = np.arange(12, dtype=np.float32).reshape(3, 4) / 8
    check_plan(plan, lambda a, _: np.tanh(a) @ [1, 2, 3, 4], [a, np.True_])
    return a


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return op_names(planned(tmp_path_factory.mktemp("plain"), "plain"))


@pytest.fixture(scope="module", params=AWKWARD, ids=["quotes", "controls", "marks"])
def awkward(request, tmp_path_factory):
    return planned(tmp_path_factory.mktemp("awkward"), request.param)


def test_the_ir_has_the_same_ops(awkward, plain):
    assert op_names(awkward) == plain


@pytest.mark.slow
def test_it_runs_and_fails_with_its_message(awkward, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    a = check_run(awkward)
    with pytest.raises(md.Error, match=re.escape(awkward.program.name[-8:])):
        awkward.run(a, np.False_, timeout=TIME_LIMIT)
    assert not list(tmp_path.iterdir())


def test_the_printed_and_the_saved_schedule_make_the_plan_again(awkward, tmp_path):
    script = str(awkward.directives)
    assert all(line.isprintable() for line in script.split("\n"))
    exec(script, variables := {"md": md, "program": awkward.program, "mesh": awkward.mesh})
    awkward.save(tmp_path / "plan.json")
    for again in (variables["plan"], md.Plan.load(tmp_path / "plan.json")):
        assert again.payload_ir == awkward.payload_ir


@pytest.mark.skipif(not (shutil.which("mpicc") and shutil.which("gfortran")), reason="needs both compilers")
def test_the_header_and_the_module_compile(awkward, tmp_path):
    _, header, module = awkward.emit_object(tmp_path)
    for command in (["mpicc", "-std=c99", "-x", "c", header], ["gfortran", "-std=f2018", module]):
        subprocess.run([*command, "-Werror", "-fsyntax-only"], cwd=tmp_path, check=True, timeout=TIME_LIMIT)


@pytest.mark.slow
@pytest.mark.parametrize("function", TAKEN)
def test_a_function_may_have_a_name_that_the_runtime_uses(tmp_path, function):
    check_run(planned(tmp_path, "plain", function))


def cluster(name, **figures):
    node = {"name": name, "compute": "1 GFLOP/s", "memory": "1 GB", "ranks": 2, **figures}
    return md.Topology.describe(nodes=[node])


@pytest.mark.parametrize("name", [*AWKWARD, "-oProxyCommand", "a b", "a\nb slots=9", "a#b"])
def test_a_node_or_a_host_with_such_a_name_is_refused(name):
    with pytest.raises(md.Error):
        cluster(name)
    with pytest.raises(md.Error):
        cluster("a", host=name)


@pytest.mark.parametrize("name", ["a:9", "root@a", "a+b", "é"])
def test_a_name_that_a_launcher_could_misread_stays_out_of_host_files(name):
    mesh = cluster(name).mesh(x=2)
    for launcher in HOST_FILES:
        with pytest.raises(md.Error, match="no name of a machine"):
            mesh.hostfile(launcher)
    hosts = ElementTree.fromstring(to_simgrid(mesh.machine.network)).iter("host")
    assert [host.get("id") for host in hosts] == [f"{name}#0", f"{name}#1"]
