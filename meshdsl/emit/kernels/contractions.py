"""Emit a rectangular part of a nest as one linalg op, on slices of the nest's tensors."""

from collections.abc import Callable, Mapping, Sequence

from mlir import ir
from mlir.dialects import linalg, tensor

from meshdsl.emit.kernels.loop_opt.contractions import ContractionNest
from meshdsl.graph.statements import Access, Buffer
from meshdsl.mlir.build import generic, inside, tensor_type
from meshdsl.mlir.indices import Index, slice_arguments, static_shape
from meshdsl.mlir.scalars import Scope
from meshdsl.mlir.traversal import body
from meshdsl.scalar.expressions import Scalar
from meshdsl.scalar.linear import linear


def write_contraction(
    contraction: ContractionNest,
    scope: Scope,
    tensors: Mapping[Buffer, ir.Value],
    indices: Callable[[Access, Scope], list[ir.Value]],
) -> ir.Value:
    """Returns the output's new value. No loop may be empty."""
    corner = Scope({loop.variable: scope(loop.lower) for loop in contraction.loops}, scope)
    trips: dict[Scalar, Index] = {}
    for loop in contraction.loops:
        form = linear(loop.upper - loop.lower)
        trips[loop.variable] = scope(loop.upper - loop.lower) if form.terms else form.offset

    def window(access: Access) -> list[Sequence[Index]]:
        followed, dims = contraction.followed(access), range(len(access.indices))
        sizes = [trips[followed[dim]] if dim in followed else 1 for dim in dims]
        return slice_arguments(indices(access, corner), sizes, [1] * len(dims))

    accesses: list[Access] = [*contraction.inputs, contraction.store]
    windows, maps = [], []
    for access in accesses:
        loops = contraction.followed(access).values()
        type = tensor_type(static_shape([trips[loop] for loop in loops]), access.buffer.element)
        windows.append(tensor.extract_slice(type, tensors[access.buffer], *window(access)))
        dims = [ir.AffineDimExpr.get(contraction.variables.index(loop)) for loop in loops]
        maps.append(ir.AffineMap.get(len(trips), 0, dims))
    for load in contraction.loads:
        if load not in accesses:
            scope.values[load] = tensor.extract(tensors[load.buffer], indices(load, corner))

    is_reduction = [loop in contraction.reductions for loop in contraction.variables]
    op = generic(windows[:-1], windows[-1:], maps, is_reduction)
    with inside(body(op)) as arguments:
        inner = Scope(dict(zip([*contraction.inputs, contraction.total], arguments, strict=True)), scope)
        linalg.YieldOp([inner(contraction.store.value)])
    return tensor.insert_slice(op.result, tensors[contraction.store.buffer], *window(contraction.store))
