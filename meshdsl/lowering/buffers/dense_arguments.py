"""Copy a strided subview to a dense buffer where a function takes or returns a dense memref.

Bufferization only casts a subview whose dynamic strides might be the dense ones, which they rarely are.
"""

from mlir import ir
from mlir.dialects import memref

from meshdsl.lowering.utils.aliasing import root
from meshdsl.mlir.memrefs import allocate_like
from meshdsl.mlir.traversal import nested, producer


def pack_windows(module: ir.Operation) -> None:
    for user in nested(module, "func.call", "func.return", "scf"):
        for position, dense in enumerate(user.operands):
            cast = producer(dense, "memref.cast")
            if cast is None or not _has_no_layout(dense.type) or _is_dense(cast.operands[0].type):
                continue
            window = cast.operands[0]
            with ir.InsertionPoint(user):
                user.operands[position] = packed = allocate_like(window, dense.type)
                memref.copy(window, packed)
            if user.name == "func.call" and not producer(root(window, ["memref"]), "memref.get_global"):
                memref.copy(packed, window, ip=ir.InsertionPoint.after(user))


def _has_no_layout(type: ir.Type) -> bool:
    return isinstance(type, ir.MemRefType) and not isinstance(type.layout, ir.StridedLayoutAttr)


def _is_dense(type: ir.MemRefType) -> bool:
    if _has_no_layout(type):
        return True
    expected, (strides, _) = 1, type.get_strides_and_offset()
    for stride, size in zip(reversed(strides), reversed(type.shape), strict=True):
        if expected < 0 or stride != expected:
            return False
        expected *= size
    return True
