"""Build one iteration of a linalg op on memrefs."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from mlir import ir
from mlir.dialects import affine, memref

from meshdsl.lowering.utils.linalg_ops import LinalgOp, OpOperand
from meshdsl.mlir.control import for_loop
from meshdsl.mlir.indices import index
from meshdsl.mlir.rewrite import inline
from meshdsl.mlir.traversal import body, nested

LoopIndices = Mapping[int, ir.Value]
"""The index of each loop, by the loop's number."""


def enter_loops(nest: ExitStack, op: LinalgOp, loops: Sequence[int]) -> dict[int, ir.Value]:
    """Opens these loops of the op, and builds inside them until `nest` closes."""
    sizes = [op.size(loop) for loop in loops]
    return {loop: nest.enter_context(for_loop(0, size)) for loop, size in zip(loops, sizes, strict=True)}


def inline_body(op: LinalgOp, positions: LoopIndices, elements: Sequence[ir.Value]) -> list[ir.Value]:
    """Inlines a copy of the body for one element of each operand, and returns the yielded values."""
    copy = op.op.clone()
    for each in nested(copy, "linalg.index"):
        each.result.replace_all_uses_with(positions[each.attributes["dim"].value])
        each.erase()
    results = inline(body(copy), elements)
    copy.erase()
    return results


def load(access: OpOperand, positions: LoopIndices) -> ir.Value:
    if not isinstance(access.value.type, ir.MemRefType):
        return access.value
    return memref.load(access.value, subscripts(access, positions))


def store(op: LinalgOp, positions: LoopIndices, values: Sequence[ir.Value]) -> None:
    for value, output in zip(values, op.outputs, strict=True):
        memref.store(value, output.value, subscripts(output, positions))


def subscripts(access: OpOperand, positions: LoopIndices) -> list[ir.Value]:
    """Applies the operand's indexing map. Loops that it doesn't use need no index."""
    anything = index(0)
    known = [positions.get(loop, anything) for loop in range(access.map.n_dims)]
    return [
        affine.apply(access.map.get_submap([dim]), known) if loop is None else known[loop]
        for dim, loop in enumerate(access.loops)
    ]
