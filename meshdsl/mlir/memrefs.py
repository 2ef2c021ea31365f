"""Builders for memrefs and their addresses."""

from mlir import ir
from mlir.dialects import arith, memref

from meshdsl.mlir.indices import index


def allocate_like(buffer: ir.Value, kind: ir.MemRefType) -> ir.Value:
    """A new buffer of this type, whose dynamic sizes are those of `buffer`."""
    sizes = [memref.dim(buffer, index(dim)) for dim in range(kind.rank) if kind.is_dynamic_dim(dim)]
    return memref.alloc(kind, sizes, [], alignment=64)


def element_bytes(element: ir.Type) -> int:
    if isinstance(element, ir.ComplexType):
        return 2 * element_bytes(element.element_type)
    return 8 if isinstance(element, ir.IndexType) else int(element.width + 7) // 8


def address(buffer: ir.Value, skipped: ir.Value | None = None) -> ir.Value:
    """Where a memref's first element lies, or the one `skipped` elements further on."""
    offset = memref.ExtractStridedMetadataOp(buffer).offset
    if skipped is not None:
        offset = arith.addi(offset, skipped)
    distance = arith.muli(offset, index(element_bytes(buffer.type.element_type)))
    return arith.addi(memref.extract_aligned_pointer_as_index(buffer), distance)
