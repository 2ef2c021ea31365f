"""Check the layouts, subscripts and slices of an opaque function."""

import math
from collections.abc import Iterator

from mlir import ir
from mlir.dialects import arith, cf

from meshdsl.errors import Error
from meshdsl.frontends.mlir.opaque.vector_checks import CONDITIONS, Condition, extent_of
from meshdsl.frontends.mlir.reading.attributes import mixed_lists
from meshdsl.frontends.mlir.source import SourceModule
from meshdsl.graph.transforms.bounds_checks import index_message
from meshdsl.mlir.indices import index
from meshdsl.mlir.traversal import operations

_ELEMENTS = {
    **dict.fromkeys(("tensor.extract", "memref.load", "memref.generic_atomic_rmw", "vector.load"), 0),
    **dict.fromkeys(("tensor.insert", "memref.store", "memref.atomic_rmw", "vector.store"), 1),
}
"""With the position of the array among the operands. Its indices follow it."""
_SLICES = {
    "tensor.extract_slice": 0,
    "memref.subview": 0,
    "tensor.insert_slice": 1,
    "tensor.parallel_insert_slice": 1,
}
_CLOSED_REGIONS = ("vector.mask", "scf.forall.in_parallel")
"""They take no other ops."""


def check_layouts(module: SourceModule, reason: str) -> None:
    """The function gets contiguous memrefs. `reason` says why it is opaque."""
    for argument in module.entry.regions[0].blocks[0].arguments:
        if isinstance(argument.type, ir.MemRefType) and not _may_be_contiguous(argument.type):
            raise Error(
                f'"{module.name(argument)}" can\'t have this layout, as {reason}. Remove it from the type.',
                module.location(argument),
            )


def _may_be_contiguous(type: ir.MemRefType) -> bool:
    if type == ir.MemRefType.get(type.shape, type.element_type, memory_space=type.memory_space):
        return True
    try:
        strides, offset = type.get_strides_and_offset()
    except RuntimeError:
        return False
    wanted = [0, *(math.prod(type.shape[dim + 1 :]) for dim in range(type.rank))]
    return not type.has_static_shape or all(
        given == each or ir.ShapedType.is_dynamic_size(given)
        for given, each in zip([offset, *strides], wanted, strict=True)
    )


def check_subscripts(module: SourceModule) -> None:
    """Puts a `cf.assert` ahead of each. LLVM drops those that it can prove."""
    for op in list(operations(module.module.operation)):
        if (conditions := _spans if op.name in _ELEMENTS | _SLICES else CONDITIONS.get(op.name)) is None:
            continue
        with ir.InsertionPoint(op.parent if op.parent.name in _CLOSED_REGIONS else op):
            for array, dim, holds in conditions(op):
                known = None if array.type.is_dynamic_dim(dim) else array.type.shape[dim]
                cf.assert_(holds, index_message(known, module.name(array), dim, module.location(op)))


def _spans(op: ir.Operation) -> Iterator[Condition]:
    array = op.operands[position := (_ELEMENTS | _SLICES)[op.name]]
    for dim, (first, size, stride) in enumerate(_slice(op) if op.name in _SLICES else _element(op, position)):
        last = arith.addi(first, arith.muli(arith.subi(size, index(1)), stride))
        inside = (arith.cmpi(arith.CmpIPredicate.ult, at, extent_of(array, dim)) for at in (first, last))
        yield array, dim, arith.ori(arith.andi(*inside), arith.cmpi(arith.CmpIPredicate.eq, size, index(0)))


def _element(op: ir.Operation, position: int) -> list[tuple[ir.Value, ...]]:
    indices = list(op.operands)[position + 1 :]
    sizes: list[int] = []
    if op.name.startswith("vector."):
        type = (op.operands[0] if position else op.result).type
        sizes = [] if type == op.operands[position].type.element_type else type.shape
    sizes = [*[1] * len(indices), *sizes][len(sizes) :]
    return [(at, index(size), index(1)) for at, size in zip(indices, sizes, strict=True)]


def _slice(op: ir.Operation) -> list[tuple[ir.Value, ...]]:
    columns = [list(map(index, each)) for each in mixed_lists(op, "offsets", "sizes", "strides")]
    return list(zip(*columns, strict=True))
