"""Gathers and scatters. A gather clamps its windows into the table, and a scatter drops those outside."""

from collections.abc import Sequence
from dataclasses import dataclass

from meshdsl.frontends.stablehlo.converter import Converter, Handler
from meshdsl.frontends.stablehlo.movement import window
from meshdsl.frontends.stablehlo.numbers import clamped, converted, every, to_index, within
from meshdsl.frontends.stablehlo.ops import Op, Shape, captured
from meshdsl.frontends.stablehlo.tensors import Tensor, dims
from meshdsl.scalar.expressions import Scalar, constant, select


@dataclass(frozen=True)
class Addressing:
    """How the elements of a gather's result, or of a scatter's updates, pair with those of the table."""

    indices: Tensor
    index_type: str
    window_dims: list[int]
    collapsed: list[int]
    table_batch: list[int]
    index_batch: list[int]
    indexed: list[int]
    vector_dim: int

    def starts(self, at: Sequence[Scalar]) -> dict[int, Scalar]:
        """Where the element's window begins, in the table's dimensions that are indexed."""
        batch, found = self._batch(at), {}
        for component, dim in enumerate(self.indexed):
            vector = [constant(component)] * (self.vector_dim < self.indices.rank)
            index = self.indices.at([*batch[: self.vector_dim], *vector, *batch[self.vector_dim :]])
            found[dim] = to_index(index, self.index_type)
        return found

    def offsets(self, at: Sequence[Scalar], rank: int) -> list[Scalar]:
        """Where the element lies, counted from its window's start."""
        batch, found = self._batch(at), {dim: at[own] for dim, own in self.window(rank).items()}
        for dim, own in zip(self.table_batch, self.index_batch, strict=True):
            found[dim] = batch[own - (own > self.vector_dim)]
        return [found.get(dim, constant(0)) for dim in range(rank)]

    def window(self, rank: int) -> dict[int, int]:
        """The other side's dimension for each of the table's that windows extend along."""
        spanned = [dim for dim in range(rank) if dim not in self.collapsed + self.table_batch]
        return dict(zip(spanned, self.window_dims, strict=True))

    def window_sizes(self, rank: int, extents: Shape) -> Shape:
        """In each of the table's dimensions, given the other side's shape."""
        spanned = self.window(rank)
        return tuple(extents[spanned[dim]] if dim in spanned else 1 for dim in range(rank))

    def _batch(self, at: Sequence[Scalar]) -> list[Scalar]:
        return [index for dim, index in enumerate(at) if dim not in self.window_dims]


_GATHER_FIELDS = ("offset_dims", "collapsed_slice_dims", "operand_batching_dims",
                  "start_indices_batching_dims", "start_index_map", "index_vector_dim")  # fmt: skip
_SCATTER_FIELDS = ("update_window_dims", "inserted_window_dims", "input_batching_dims",
                   "scatter_indices_batching_dims", "scattered_dims_to_operand_dims",
                   "index_vector_dim")  # fmt: skip


def _located(starts: dict[int, Scalar], offsets: list[Scalar], sizes: Sequence[int]) -> list[Scalar]:
    return [
        offset if dim not in starts else starts[dim] + (offset if sizes[dim] > 1 else 0)
        for dim, offset in enumerate(offsets)
    ]


def gather_addressing(op: Op, indices: Tensor) -> Addressing:
    return Addressing(indices, op.operands[1].element, *map(op["dimension_numbers"].get, _GATHER_FIELDS))


def gathered(converter: Converter, op: Op, table: Tensor, indices: Tensor) -> Tensor:
    addressing = gather_addressing(op, indices)
    at, sizes = dims(len(op.result.shape)), op["slice_sizes"]
    starts = {
        dim: clamped(start, table.shape[dim] - sizes[dim]) for dim, start in addressing.starts(at).items()
    }
    return table.view(op.result.shape, _located(starts, addressing.offsets(at, table.rank), sizes))


def _index_select(converter: Converter, op: Op, table: Tensor, indices: Tensor) -> Tensor:
    at, dim, batch = dims(len(op.result.shape)), op["dim"] % table.rank, op["batch_dims"]
    batch += indices.rank * (batch < 0)
    after = dim + indices.rank - batch
    index = to_index(indices.at([*at[:batch], *at[dim:after]]), op.operands[1].element)
    return table.view(op.result.shape, [*at[:dim], clamped(index, table.shape[dim] - 1), *at[after:]])


def _scatter(converter: Converter, op: Op, *operands: Tensor) -> Sequence[Tensor]:
    count = len(op.results)
    tables, indices = _promoted(op, operands[:count]), operands[count]
    updates = _promoted(op, operands[count + 1 :])
    numbers = map(op["scatter_dimension_numbers"].get, _SCATTER_FIELDS)
    addressing = Addressing(indices, op.operands[count].element, *numbers)
    shape, extents = tables[0].shape, updates[0].shape
    if 0 in extents:
        return tables
    spanned, sizes = addressing.window(len(shape)), addressing.window_sizes(len(shape), extents)

    def fits(starts: dict[int, Scalar]) -> Scalar:
        return every(within(start, shape[dim] - sizes[dim]) for dim, start in starts.items())

    if all(extent == 1 for dim, extent in enumerate(extents) if dim not in addressing.window_dims):
        places = {own: dims(len(shape))[dim] for dim, own in spanned.items()}
        at = [places.get(dim, constant(0)) for dim in range(len(extents))]
        starts = addressing.starts(at)
        offsets = [
            clamped(starts.get(dim, constant(0)), shape[dim] - sizes[dim]) for dim in range(len(shape))
        ]
        return _one_window(
            converter, op, tables, [each.at(at) for each in updates], sizes, offsets, fits(starts)
        )

    converter.hoist(each.expression for each in (indices, *updates))
    buffers = list(map(converter.buffer, tables))
    with converter.loops(extents) as at:
        starts = addressing.starts(at)
        terms = [converter.variable(converter.scalar(each.at(at))) for each in updates]
        where = _located(starts, addressing.offsets(at, len(shape)), sizes)
        with converter.when(fits(starts)):
            old = [
                converter.load(buffer, where) if _is_used(op, n) else terms[n]
                for n, buffer in enumerate(buffers)
            ]
            for buffer, new in zip(buffers, converter.applied(op.regions[0], *old, *terms), strict=True):
                converter.store(buffer, where, new)
    return list(map(converter.contents, buffers))


def _promoted(op: Op, tensors: Sequence[Tensor]) -> list[Tensor]:
    """In the types of the op's results, which may be wider than its inputs'."""
    return [
        Tensor(each.shape, converted(each.expression, given.element, result.element))
        for each, given, result in zip(tensors, op.operands, op.results, strict=False)
    ]


def _is_used(op: Op, position: int) -> bool:
    return op.regions[0].arguments[position] in captured(op)


def _one_window(
    converter: Converter,
    op: Op,
    tables: Sequence[Tensor],
    terms: list[Scalar],
    sizes: Shape,
    offsets: list[Scalar],
    fits: Scalar,
) -> list[Tensor]:
    """`u.at[1:-1].add(v)` updates a slice."""
    old = [window(table, sizes, offsets).expression for table in tables]
    new = converter.applied(op.regions[0], *old, *terms)
    parts = [Tensor(sizes, select(fits, *pair)) for pair in zip(new, old, strict=True)]
    return [
        part if sizes == table.shape else converter.inserted(part, table, offsets)
        for part, table in zip(parts, tables, strict=True)
    ]


HANDLERS: dict[str, Handler] = {"gather": gathered, "torch_index_select": _index_select, "scatter": _scatter}
