"""Builders for memrefs: allocations, views, sizes and addresses."""

import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import compress
from typing import NamedTuple

from mlir import ir
from mlir.dialects import arith, builtin, llvm, memref

from meshdsl.mlir.indices import DYNAMIC, Index, index, slice_arguments, static_shape, times

ALIGNMENT = 64
"""A cache line, and the widest vector."""


class StridedMetadata(NamedTuple):
    """The results of `memref.extract_strided_metadata`, with integers for those that are static."""

    base: ir.Value
    offset: Index
    sizes: list[Index]
    strides: list[Index]


def is_memref(value: ir.Value) -> bool:
    return isinstance(value.type, ir.MemRefType)


def metadata(buffer: ir.Value) -> StridedMetadata:
    op, (strides, offset) = memref.ExtractStridedMetadataOp(buffer), buffer.type.get_strides_and_offset()

    def folded(static: Sequence[int], values: Iterable[ir.Value]) -> list[Index]:
        return [value if each == DYNAMIC else each for each, value in zip(static, values, strict=True)]

    [start], sizes = folded([offset], [op.offset]), folded(buffer.type.shape, op.sizes)
    return StridedMetadata(op.base_buffer, start, sizes, folded(strides, op.strides))


def allocate(sizes: Sequence[Index], element: ir.Type, *, on_stack: bool = False) -> ir.Value:
    """A dense, aligned buffer."""
    type = ir.MemRefType.get(static_shape(sizes), element)
    dynamic = [size for size in sizes if not isinstance(size, int)]
    return (memref.alloca if on_stack else memref.alloc)(type, dynamic, [], alignment=ALIGNMENT)


def allocate_like(buffer: ir.Value, type: ir.MemRefType) -> ir.Value:
    """A new buffer of this type, whose dynamic sizes are those of `buffer`."""
    sizes = [memref.dim(buffer, index(dim)) for dim in range(type.rank) if type.is_dynamic_dim(dim)]
    return memref.alloc(type, sizes, [], alignment=ALIGNMENT)


def subview(
    buffer: ir.Value, offsets: Sequence[Index], sizes: Sequence[Index], kept: Sequence[bool] = ()
) -> ir.Value:
    """A `memref.subview` with unit strides. Dimensions that aren't `kept` have size 1, and are dropped."""
    kept, (strides, start) = kept or [True] * len(sizes), buffer.type.get_strides_and_offset()
    shift = static_shape(offsets)
    is_static = DYNAMIC not in (start, *strides, *shift)
    start = start + sum(map(operator.mul, shift, strides)) if is_static else DYNAMIC
    layout = ir.StridedLayoutAttr.get(start, list(compress(strides, kept)))
    type = ir.MemRefType.get(list(compress(static_shape(sizes), kept)), buffer.type.element_type, layout)
    return memref.SubViewOp(type, buffer, *slice_arguments(offsets, sizes, [1] * len(sizes))).result


def reinterpret(base: ir.Value, offset: Index, sizes: Sequence[Index], strides: Sequence[Index]) -> ir.Value:
    """A `memref.reinterpret_cast`, with a type that is as static as its arguments."""
    layout = ir.StridedLayoutAttr.get(*static_shape([offset]), static_shape(strides))
    type = ir.MemRefType.get(static_shape(sizes), base.type.element_type, layout)
    return memref.reinterpret_cast(type, base, *slice_arguments([offset], sizes, strides))


def load_index(buffer: ir.Value, *indices: Index) -> ir.Value:
    """An element of a buffer of integers of any width, as an index."""
    value = memref.load(buffer, list(map(index, indices)))
    return value if isinstance(value.type, ir.IndexType) else arith.index_cast(ir.IndexType.get(), value)


def store_index(value: Index, buffer: ir.Value, *indices: Index) -> None:
    element = buffer.type.element_type
    stored = index(value) if isinstance(element, ir.IndexType) else arith.index_cast(element, index(value))
    memref.store(stored, buffer, list(map(index, indices)))


def offsets_of(view: ir.Operation) -> list[Index]:
    """The offsets of a `memref.subview`."""
    dynamic = iter(view.opview.offsets)
    return [next(dynamic) if each == DYNAMIC else each for each in view.opview.static_offsets]


def sizes_of(buffer: ir.Value) -> list[ir.Value]:
    return [memref.dim(buffer, index(dim)) for dim in range(buffer.type.rank)]


def volume(buffer: ir.Value, factor: int = 1) -> ir.Value:
    """The number of elements, times a factor."""
    return reduce(arith.muli, sizes_of(buffer), index(factor))


def element_bytes(element: ir.Type) -> int:
    if isinstance(element, ir.ComplexType):
        return 2 * element_bytes(element.element_type)
    return 8 if isinstance(element, ir.IndexType) else int(element.width + 7) // 8


def address(buffer: ir.Value, skipped: ir.Value | None = None) -> ir.Value:
    """The address of a memref's first element, or of the one `skipped` elements further on."""
    offset = memref.ExtractStridedMetadataOp(buffer).offset
    if skipped is not None:
        offset = arith.addi(offset, skipped)
    distance = arith.muli(offset, index(element_bytes(buffer.type.element_type)))
    return arith.addi(memref.extract_aligned_pointer_as_index(buffer), distance)


def descriptor_type(rank: int) -> ir.Type:
    """The struct that a memref becomes in the LLVM dialect."""
    layout = f", array<{rank} x i64>" * 2 if rank else ""
    return ir.Type.parse(f"!llvm.struct<(ptr, ptr, i64{layout})>")


def dense_view(buffer: ir.Value, sizes: Sequence[Index], type: ir.MemRefType) -> ir.Value:
    """A contiguous window, in a type without a layout. No view op can leave out an offset."""
    word = ir.IntegerType.get_signless(64)
    start = llvm.inttoptr(llvm.PointerType.get(), arith.index_cast(word, address(buffer)))
    strides = [reduce(times, sizes[dim + 1 :], 1) for dim in range(len(sizes))]
    numbers = [
        ([2], 0),
        *(([at, dim], x) for at, row in ((3, sizes), (4, strides)) for dim, x in enumerate(row)),
    ]
    descriptor = llvm.mlir_poison(descriptor_type(len(sizes)))
    for position, field in (
        ([0], start),
        ([1], start),
        *((at, arith.index_cast(word, index(x))) for at, x in numbers),
    ):
        descriptor = llvm.insertvalue(descriptor, field, position)
    return builtin.unrealized_conversion_cast([type], [descriptor])
