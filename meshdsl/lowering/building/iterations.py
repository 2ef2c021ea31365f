"""Build one iteration of a linalg op on memrefs."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from mlir import ir
from mlir.dialects import affine, memref

from meshdsl.lowering.building.structured import Access, Structured
from meshdsl.mlir.control import for_loop
from meshdsl.mlir.indices import index
from meshdsl.mlir.rewrite import inline
from meshdsl.mlir.traversal import body, nested

Positions = Mapping[int, ir.Value]
"""Where each loop stands."""


def enter(nest: ExitStack, op: Structured, loops: Sequence[int]) -> dict[int, ir.Value]:
    """Build inside these loops until `nest` closes."""
    sizes = [op.size(loop) for loop in loops]
    return {loop: nest.enter_context(for_loop(0, size)) for loop, size in zip(loops, sizes, strict=True)}


def compute(op: Structured, positions: Positions, elements: Sequence[ir.Value]) -> list[ir.Value]:
    """A copy of the body, on one element of each operand. It gives the new elements of the outputs."""
    copy = op.op.clone()
    for each in nested(copy, "linalg.index"):
        each.result.replace_all_uses_with(positions[each.attributes["dim"].value])
        each.erase()
    results = inline(body(copy), elements)
    copy.erase()
    return results


def load(access: Access, positions: Positions) -> ir.Value:
    if not isinstance(access.value.type, ir.MemRefType):
        return access.value
    return memref.load(access.value, subscripts(access, positions))


def store(op: Structured, positions: Positions, values: Sequence[ir.Value]) -> None:
    for value, output in zip(values, op.outputs, strict=True):
        memref.store(value, output.value, subscripts(output, positions))


def subscripts(access: Access, positions: Positions) -> list[ir.Value]:
    """Loops that the access doesn't use need no position."""
    anything = index(0)
    known = [positions.get(loop, anything) for loop in range(access.map.n_dims)]
    return [
        affine.apply(access.map.get_submap([dim]), known) if loop is None else known[loop]
        for dim, loop in enumerate(access.loops)
    ]
