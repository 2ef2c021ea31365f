"""Expand `tensor.gather` and `tensor.scatter` in an opaque function into loops.

Upstream has no lowering for them.
"""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import arith, scf, tensor

from meshdsl.frontends.mlir.reading.attributes import gather_address, integers
from meshdsl.frontends.mlir.source import SourceModule
from meshdsl.mlir.indices import index
from meshdsl.mlir.traversal import operations


def expand_gathers(module: SourceModule) -> None:
    for op in list(operations(module.module.operation)):
        if expand := {"tensor.gather": _gather, "tensor.scatter": _scatter}.get(op.name):
            with ir.InsertionPoint(op), op.location:
                op.result.replace_all_uses_with(expand(op))
            op.erase()


def _gather(op: ir.Operation) -> ir.Value:
    (table, coordinates), type, dims = op.operands, op.result.type, integers(op, "gather_dims")
    batch = [(coordinates, dim) for dim in range(coordinates.type.rank - 1)]
    keeps_units = type.rank == len(batch) + table.type.rank
    origins = batch + [(table, dim) for dim in range(table.type.rank) if keeps_units or dim not in dims]
    sizes = [
        tensor.dim(array, index(dim)) for at, (array, dim) in enumerate(origins) if type.is_dynamic_dim(at)
    ]
    generate = tensor.GenerateOp(type, sizes)
    with ir.InsertionPoint(block := generate.body.blocks.append(*[ir.IndexType.get()] * type.rank)):
        tensor.yield_(tensor.extract(table, _addressed(table, coordinates, dims, list(block.arguments))))
    return generate.result


def _scatter(op: ir.Operation) -> ir.Value:
    updates, start, coordinates = op.operands

    def update(table: ir.Value, at: list[ir.Value]) -> ir.Value:
        if len(at) == updates.type.rank:
            where = _addressed(table, coordinates, integers(op, "scatter_dims"), at)
            return tensor.insert(tensor.extract(updates, at), table, where)
        loop = scf.ForOp(index(0), tensor.dim(updates, index(len(at))), index(1), [table])
        with ir.InsertionPoint(loop.body):
            scf.yield_([update(loop.inner_iter_args[0], [*at, loop.induction_variable])])
        return loop.result

    return update(start, [])


def _addressed(
    table: ir.Value, coordinates: ir.Value, dims: list[int], at: Sequence[ir.Value]
) -> list[ir.Value]:
    """The element of the table that goes with the element `at` of the other side."""
    batch = at[: coordinates.type.rank - 1]
    keys = [tensor.extract(coordinates, [*batch, index(n)]) for n in range(len(dims))]
    if not isinstance(coordinates.type.element_type, ir.IndexType):
        keys = [arith.index_cast(ir.IndexType.get(), key) for key in keys]
    return gather_address(table.type.rank, dims, keys, at[len(batch) :])
