"""Have jaxlib's passes, in the child process, express CHLO and deprecated ops in plain StableHLO."""

from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo
from jaxlib.mlir.passmanager import PassManager

_PASSES = (
    "func.func(stablehlo-legalize-composite-to-call)",
    "func.func(chlo-legalize-to-stablehlo)",
    "func.func(stablehlo-legalize-deprecated-ops{fail-on-unused=false})",
    "sdy-lift-inlined-meshes",
)


def legalise(module: Any) -> None:
    module.operation.walk(_make_scan_forward)
    PassManager.parse(f"builtin.module({','.join(_PASSES)})").run(module.operation)


def _make_scan_forward(op: Any) -> Any:
    """jaxlib's pass overlooks `is_reverse`, so such a scan gets its inputs and outputs reversed instead."""
    if op.name == "chlo.scan" and "is_reverse" in op.attributes and op.attributes["is_reverse"].value:
        del op.attributes["is_reverse"]
        along = [op.attributes["dimension"].value]
        with op.location:
            with ir.InsertionPoint(op):
                for at, each in enumerate(op.opview.inputs):
                    op.operands[at] = stablehlo.reverse(each, along)
            with ir.InsertionPoint.after(op):
                for each in op.opview.outputs:
                    turned = stablehlo.reverse(each, along)
                    each.replace_all_uses_except(turned, turned.owner.operation)
    return ir.WalkResult.ADVANCE
