"""Lower a graph to linalg with torch-mlir. The line in each op's location is its FX node's number."""

import re
import subprocess
from bisect import bisect_left
from collections.abc import Collection
from functools import cache
from operator import getitem
from pathlib import Path

import torch
import torch_mlir
from torch._ops import OpOverload
from torch.fx import Node
from torch_mlir import ir
from torch_mlir.dialects import func
from torch_mlir.dialects.torch import register_dialect
from torch_mlir.extras.fx_importer import FxImporter

from meshdsl.errors import Error
from meshdsl.frontends.pytorch.exporting import ExportedModel
from meshdsl.frontends.pytorch.kernels.rules import rule_of
from meshdsl.support.child_errors import TIME_LIMIT, first_diagnostics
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


@cache
def _stand_in(results: int) -> OpOverload:
    """An opaque op, which takes the place of one with a rule in `kernels`."""
    name = f"opaque{results}"
    torch.library.define(f"meshdsl::{name}", f"(Tensor[] inputs) -> ({', '.join(['Tensor'] * results)})")
    return getattr(torch.ops.meshdsl, name).default


def as_linalg(model: ExportedModel, nodes: list[Node]) -> str:
    if (text := _imported(model, nodes)) is None:
        raise refusal(model, _first_failing(model, nodes))
    if not (done := _lowered(model, text)).returncode:
        return done.stdout.decode()
    said = first_diagnostics(done.stderr)
    if found := re.search(rf"{NODES}:(\d+):\d+: error: (?!.*operation 'torch.(?:constant|prim.List))", said):
        raise refusal(model, nodes[int(found[1]) - 1])
    # For an op that it has left as it was, it blames a constant, which other ops may share.
    left = _lowered(model, text, "--mlir-print-ir-after-failure", "--mlir-print-local-scope").stderr
    if found := re.search(rf'= (torch\.(?:aten|prims|operator)\S*) .*"{NODES}":(\d+)', left.decode()):
        raise refusal(model, nodes[int(found[2]) - 1])
    raise refusal(model, _first_failing(model, nodes))


def _first_failing(model: ExportedModel, nodes: list[Node]) -> Node:
    """Where torch-mlir names no op, as after a crash, bisect for how many it can be given."""

    def fails(count: int) -> bool:
        text = _imported(model, nodes, opaque=set(ops[count + 1 :]))
        return text is None or bool(_lowered(model, text).returncode)

    ops = [each for each in nodes if isinstance(each.target, OpOverload) and not rule_of(each)] or nodes
    return ops[min(bisect_left(range(len(ops)), True, key=fails), len(ops) - 1)]


def _lowered(model: ExportedModel, text: str, *flags: str) -> subprocess.CompletedProcess[bytes]:
    # Its passes run in a child, because a failed assertion in them would kill this process.
    tool = Path(next(iter(torch_mlir.__path__)), "_mlir_libs", "torch-mlir-opt")
    pipeline = f"--pass-pipeline=builtin.module({','.join(_PIPELINE)})"
    command = [str(tool), pipeline, "--mlir-print-debuginfo", "--mlir-disable-threading", *flags]
    try:
        return run_in_group(command, text.encode(), TIME_LIMIT)
    except subprocess.TimeoutExpired:
        raise Error(
            f"torch-mlir did not finish within {TIME_LIMIT:g} s. Make programs of smaller parts.",
            model.location,
        ) from None


def refusal(model: ExportedModel, node: Node) -> Error:
    node = node.args[0] if node.target is getitem else node
    values = [each.meta.get("val") for each in node.all_input_nodes]
    types = [f"{x.dtype}{list(x.shape)}".removeprefix("torch.") for x in values if torch.is_tensor(x)]
    name = str(getattr(node.target, "overloadpacket", node.target))
    remedy = (
        "Detach what it differentiates, or write that with other ops"
        if "backward" in name
        else "Write it with other ops, or compute it in PyTorch and pass the result as an argument"
    )
    operands = f" for {', '.join(types[:3])}" if types else ""
    return Error(f"{name} can't be compiled{operands}. {remedy}.", model.line_of(node))


def _imported(model: ExportedModel, nodes: list[Node], opaque: Collection[Node] = ()) -> str | None:
    originals = [(node.meta.get("stack_trace"), node.target, node.args, node.kwargs) for node in nodes]
    for number, node in enumerate(nodes, 1):
        node.meta["stack_trace"] = f'File "{NODES}", line {number},'
    for node in [each for each in nodes if rule_of(each) or each in opaque]:
        value = node.meta["val"]
        stand_in = _stand_in(len(value) if isinstance(value, tuple | list) else 1)
        node.target, node.args, node.kwargs = stand_in, (node.all_input_nodes,), {}
    register_dialect(context := ir.Context())
    importer = FxImporter(context=context)
    try:
        importer.import_stateless_graph(model.graph)
    except Exception:
        return None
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
