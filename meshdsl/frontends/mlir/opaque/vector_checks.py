"""Check the lanes of the `vector` ops that reach memory under a mask, or that take run-time positions."""

import math
from collections.abc import Callable, Iterator
from functools import reduce

from mlir import ir
from mlir.dialects import arith, memref, tensor, vector

from meshdsl.frontends.mlir.reading.attributes import integers, segments
from meshdsl.mlir.indices import index

_Predicate = arith.CmpIPredicate
Condition = tuple[ir.Value, int, ir.Value]
"""An array, one of its dimensions, and whether the op stays inside that."""


def extent_of(array: ir.Value, dim: int) -> ir.Value:
    if isinstance(array.type, ir.VectorType):
        return index(array.type.shape[dim])
    return (memref if isinstance(array.type, ir.MemRefType) else tensor).dim(array, index(dim))


def _masked(op: ir.Operation) -> Iterator[Condition]:
    """Lanes in a row. Those of a compressed access are as many as the mask has set."""
    array, *rest = op.operands
    *starts, mask, _ = rest
    lanes = _lanes(mask.type.shape, len(mask.type.shape) - 1)
    if op.name in ("vector.expandload", "vector.compressstore"):
        count = _reduced(vector.CombiningKind.ADD, arith.index_castui(lanes.type, mask))
        mask = arith.cmpi(_Predicate.ult, lanes, vector.broadcast(lanes.type, count))
    for dim, start in enumerate(starts):
        steps = lanes if dim == len(starts) - 1 else None
        yield array, dim, _inside(start, steps, extent_of(array, dim), mask)


def _indexed(op: ir.Operation) -> Iterator[Condition]:
    """The offsets count elements in memory, and may go on into other rows."""
    array, *rest = op.operands
    *starts, offsets, mask, _ = rest
    extents = [extent_of(array, dim) for dim in range(len(starts))]
    first = index(0)
    for start, extent in zip(starts, extents, strict=True):
        first = arith.addi(arith.muli(first, extent), start)
    if not isinstance(offsets.type.element_type, ir.IndexType):
        offsets = arith.index_cast(_index_vector(offsets.type.shape), offsets)
    yield array, 0, _inside(first, offsets, reduce(arith.muli, extents, index(1)), mask)


def _transfer(op: ir.Operation) -> Iterator[Condition]:
    """It pads or drops what lies beyond the end of a dimension, unless it promises that nothing does."""
    *_, (array,), starts = segments(op)[: 2 if op.name == "vector.transfer_read" else 3]
    shape = (op.result if op.name == "vector.transfer_read" else op.operands[0]).type.shape
    results, promises = op.attributes["permutation_map"].value.results, op.attributes["in_bounds"]
    along = {
        each.position: (size, promise.value)
        for each, size, promise in zip(results, shape, promises, strict=False)
        if isinstance(each, ir.AffineDimExpr)
    }
    masks = [op.parent.operands[0]] if op.parent.name == "vector.mask" else segments(op)[-1]
    for dim, start in enumerate(starts):
        size, is_promised = along.get(dim, (1, True))
        steps, mask = _lanes([size], 0), None
        if masks:  # Its dimensions are in the order of the array's.
            mask = masks[0]
            steps = _lanes(mask.type.shape, sorted(along).index(dim)) if dim in along else None
        limit = extent_of(array, dim) if is_promised else index(2**63 - 1)
        yield array, dim, _inside(start, steps, limit, mask)


def _position(op: ir.Operation) -> Iterator[Condition]:
    array, *positions = list(op.operands)[op.name == "vector.insert" :]
    dims = [
        dim for dim, at in enumerate(integers(op, "static_position")) if ir.ShapedType.is_dynamic_size(at)
    ]
    for dim, position in zip(dims, positions, strict=True):
        yield array, dim, arith.cmpi(_Predicate.ult, position, extent_of(array, dim))


def _lanes(shape: list[int], dim: int) -> ir.Value:
    """Each lane's position along a dimension."""
    column = _index_vector([size if at == dim else 1 for at, size in enumerate(shape)])
    return vector.broadcast(
        _index_vector(shape), vector.shape_cast(column, vector.step(_index_vector([shape[dim]])))
    )


def _index_vector(shape: list[int]) -> ir.VectorType:
    return ir.VectorType.get(shape, ir.IndexType.get())


def _inside(start: ir.Value, steps: ir.Value | None, extent: ir.Value, mask: ir.Value | None) -> ir.Value:
    """Whether each lane that the mask lets through is below the extent, and not below 0."""
    like = mask if steps is None else steps
    assert like is not None
    type = _index_vector(like.type.shape)
    at = vector.broadcast(type, start)
    at = at if steps is None else arith.addi(at, steps)
    outside = arith.cmpi(_Predicate.uge, at, vector.broadcast(type, extent))
    outside = outside if mask is None else arith.andi(outside, mask)
    return arith.cmpi(
        _Predicate.eq, _reduced(vector.CombiningKind.OR, arith.index_castui(type, outside)), index(0)
    )


def _reduced(kind: vector.CombiningKind, lanes: ir.Value) -> ir.Value:
    flat = ir.VectorType.get([math.prod(lanes.type.shape)], lanes.type.element_type)
    return vector.reduction(flat.element_type, kind, vector.shape_cast(flat, lanes))


CONDITIONS: dict[str, Callable[[ir.Operation], Iterator[Condition]]] = {
    **dict.fromkeys(("vector.maskedload", "vector.maskedstore"), _masked),
    **dict.fromkeys(("vector.expandload", "vector.compressstore"), _masked),
    **dict.fromkeys(("vector.gather", "vector.scatter"), _indexed),
    **dict.fromkeys(("vector.transfer_read", "vector.transfer_write"), _transfer),
    **dict.fromkeys(("vector.extract", "vector.insert"), _position),
}
