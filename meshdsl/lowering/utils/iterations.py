"""Build one iteration of a linalg op on memrefs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from mlir import ir
from mlir.dialects import affine, memref

from meshdsl.lowering.utils.linalg_ops import LinalgOp, OpOperand
from meshdsl.mlir.control import loop_nest
from meshdsl.mlir.indices import index
from meshdsl.mlir.memrefs import is_memref
from meshdsl.mlir.rewrite import inline
from meshdsl.mlir.traversal import body, nested

LoopIndices = Mapping[int, ir.Value]
"""The index of each loop, by the loop's number."""


@contextmanager
def loops_of(op: LinalgOp, loops: Sequence[int]) -> Iterator[dict[int, ir.Value]]:
    """Builds inside these loops of the op, and yields their indices."""
    with loop_nest([op.size(loop) for loop in loops]) as indices:
        yield dict(zip(loops, indices, strict=True))


def accumulate(op: LinalgOp, positions: LoopIndices, accumulators: Sequence[ir.Value]) -> list[ir.Value]:
    """One iteration of a reduction: loads its inputs, and returns the new accumulators."""
    return inline_body(op, positions, [*(load(access, positions) for access in op.inputs), *accumulators])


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
    if not is_memref(access.value):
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
