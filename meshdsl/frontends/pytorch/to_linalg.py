"""Lower a graph to linalg with torch-mlir. The line in each op's location is its FX node's number."""

import re
import subprocess
from pathlib import Path

import torch
import torch_mlir
from torch.fx import Node
from torch_mlir import ir
from torch_mlir.dialects import func
from torch_mlir.dialects.torch import register_dialect
from torch_mlir.extras.fx_importer import FxImporter

from meshdsl.errors import Error
from meshdsl.frontends.pytorch.exporting import ExportedModel
from meshdsl.frontends.pytorch.kernels.rules import rule_of
from meshdsl.support.child_errors import TIME_LIMIT, describe_signal, first_diagnostics
from meshdsl.support.process_group import run_in_group

NODES = "fx-node"
"""The file that those lines are in."""

_PIPELINE = (
    "torchdynamo-export-to-torch-backend-pipeline",
    # The passes of its pipeline to linalg, but for a last check that would refuse calls.
    "func.func(torch-restructure-non-constant-axes,convert-torch-to-tmtensor,canonicalize)",
    "func.func(convert-torch-to-linalg,canonicalize,convert-torch-to-scf,convert-torch-to-arith)",
    "func.func(convert-torch-to-tensor,memref-expand,canonicalize,resolve-shaped-type-result-dims,cse)",
    "torch-func-backend-type-conversion",
    "func.func(canonicalize,torch-finalizing-backend-type-conversion)",
    "func.func(tm-tensor-bufferize,tm-tensor-to-loops)",
    "symbol-dce",
)

torch.library.define("meshdsl::one", "(Tensor[] inputs) -> Tensor")
torch.library.define("meshdsl::two", "(Tensor[] inputs) -> (Tensor, Tensor)")
_STAND_INS = (torch.ops.meshdsl.one.default, torch.ops.meshdsl.two.default)
"""Opaque ops that take the place of those with a rule in `kernels`, by their number of results."""


def as_linalg(model: ExportedModel, nodes: list[Node]) -> str:
    done = _lowered(model, text := _imported(model, nodes))
    if not done.returncode:
        return done.stdout.decode()
    said = first_diagnostics(done.stderr)
    if found := re.search(
        rf"{NODES}:(\d+):\d+: error: (?!.*operation 'torch.(?:constant|prim.List))(.*)", said
    ):
        raise refusal(model, nodes[int(found[1]) - 1], found[2])
    # For an op that it has left as it was, it blames a constant, which other ops may share.
    left = _lowered(model, text, "--mlir-print-ir-after-failure", "--mlir-print-local-scope").stderr
    if found := re.search(rf'= (torch\.(?:aten|prims|operator)\S*) .*"{NODES}":(\d+)', left.decode()):
        raise refusal(model, nodes[int(found[2]) - 1], f"{found[1]} has no lowering")
    cause = describe_signal(-done.returncode) if done.returncode < 0 else said
    raise Error(f"torch-mlir can't lower {model.call.title}: {cause}. Use other ops.", model.location)


def _lowered(model: ExportedModel, text: str, *flags: str) -> subprocess.CompletedProcess[bytes]:
    # Its passes run in a child, because a failed assertion in them would kill this process.
    tool = Path(next(iter(torch_mlir.__path__)), "_mlir_libs", "torch-mlir-opt")
    pipeline = f"--pass-pipeline=builtin.module({','.join(_PIPELINE)})"
    command = [str(tool), pipeline, "--mlir-print-debuginfo", "--mlir-disable-threading", *flags]
    try:
        return run_in_group(command, text.encode(), TIME_LIMIT)
    except subprocess.TimeoutExpired:
        raise Error(f"torch-mlir did not finish within {TIME_LIMIT:g} s.", model.location) from None


def refusal(model: ExportedModel, node: Node, cause: str) -> Error:
    return Error(
        f"{node.target} can't be compiled (torch-mlir: {cause:.200}). Write it with other ops.",
        model.line_of(node),
    )


def _imported(model: ExportedModel, nodes: list[Node]) -> str:
    originals = [(node.meta.get("stack_trace"), node.target, node.args, node.kwargs) for node in nodes]
    for number, node in enumerate(nodes, 1):
        node.meta["stack_trace"] = f'File "{NODES}", line {number},'
    for node in [each for each in nodes if rule_of(each)]:
        stand_in = _STAND_INS[isinstance(node.meta["val"], tuple | list)]
        node.target, node.args, node.kwargs = stand_in, (node.all_input_nodes,), {}
    register_dialect(context := ir.Context())
    importer = FxImporter(context=context)
    try:
        importer.import_stateless_graph(model.graph)
    except Exception as error:
        raise Error(
            f"torch-mlir can't import {model.call.title}: {error!s:.200}. Write that with other ops.",
            model.location,
        ) from error
    finally:
        for node, original in zip(nodes, originals, strict=True):
            node.meta["stack_trace"], node.target, node.args, node.kwargs = original
    _call_for_stand_ins(importer.module)
    return str(importer.module.operation.get_asm(enable_debug_info=True))


def _call_for_stand_ins(module: ir.Module) -> None:
    """A call of an external function passes through torch-mlir, which only converts its types."""
    callees: dict[ir.Type, func.FuncOp] = {}
    for op in list(module.body.operations[0].regions[0].blocks[0].operations):
        if op.operation.name != "torch.operator" or ".meshdsl." not in op.attributes["name"].value:
            continue
        operands = list(op.operands[0].owner.operands)
        with op.location:
            type = ir.FunctionType.get([each.type for each in operands], [each.type for each in op.results])
            if type not in callees:
                where = ir.InsertionPoint(module.body)
                callees[type] = func.FuncOp(f"kernel{len(callees)}", type, visibility="private", ip=where)
            call = func.CallOp(callees[type], operands, ip=ir.InsertionPoint(op))
        for old, new in zip(op.results, call.results, strict=True):
            old.replace_all_uses_with(new)
        op.erase()
