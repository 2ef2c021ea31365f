"""Build a box of a nest as one linalg op, on windows of the nest's tensors."""

from collections.abc import Callable, Mapping

from mlir import ir

from meshdsl.emit.builders import extents, op, region, subset, tensor_type
from meshdsl.emit.kernels.loop_opt.contractions import Contraction
from meshdsl.emit.kernels.structured import generic_attributes
from meshdsl.emit.scalars import Scope
from meshdsl.graph.statements import Access, Buffer
from meshdsl.mlir.index_values import Number
from meshdsl.scalar.expressions import Scalar
from meshdsl.scalar.linear import linear


def write_contraction(
    contraction: Contraction,
    scope: Scope,
    tensors: Mapping[Buffer, ir.Value],
    indices: Callable[[Access, Scope], list[ir.Value]],
) -> ir.Value:
    """The output's new value. No loop may be empty."""
    corner = Scope({loop.variable: scope(loop.lower) for loop in contraction.loops}, scope)
    trips: dict[Scalar, Number] = {}
    for loop in contraction.loops:
        form = linear(loop.upper - loop.lower)
        trips[loop.variable] = scope(loop.upper - loop.lower) if form.terms else form.offset

    def slicing(name: str, access: Access, values: list[ir.Value], type: ir.Type) -> ir.Value:
        followed, dims = contraction.followed(access), range(len(access.indices))
        sizes = [trips[followed[dim]] if dim in followed else 1 for dim in dims]
        return subset(name, values, type, indices(access, corner), sizes, [1] * len(dims))

    accesses: list[Access] = [*contraction.inputs, contraction.store]
    windows, maps = [], []
    for access in accesses:
        loops = contraction.followed(access).values()
        type = tensor_type(extents([trips[loop] for loop in loops]), access.buffer.element)
        windows.append(slicing("tensor.extract_slice", access, [tensors[access.buffer]], type))
        dims = [ir.AffineDimExpr.get(contraction.variables.index(loop)) for loop in loops]
        maps.append(ir.AffineMap.get(len(trips), 0, dims))
    for load in contraction.loads:
        if load not in accesses:
            operands = [tensors[load.buffer], *indices(load, corner)]
            scope.values[load] = op("tensor.extract", operands, [ir.Type.parse(load.type)]).result

    reductions = [loop in contraction.reductions for loop in contraction.variables]
    attributes = generic_attributes(maps, reductions, len(contraction.inputs))
    generic = op("linalg.generic", windows, [windows[-1].type], attributes, regions=1)
    with region(generic, 0, [window.type.element_type for window in windows]) as arguments:
        inner = Scope(outer=scope)
        inner.values.update(zip([*contraction.inputs, contraction.total], arguments, strict=True))
        op("linalg.yield", [inner(contraction.store.value)])
    target = tensors[contraction.store.buffer]
    return slicing("tensor.insert_slice", contraction.store, [generic.result, target], target.type)
