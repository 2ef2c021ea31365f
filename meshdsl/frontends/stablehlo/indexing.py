"""Gathers and scatters. A gather clamps its windows into the table, and a scatter drops those outside."""

from collections.abc import Sequence
from dataclasses import dataclass

from meshdsl.frontends.stablehlo.converter import Converter, Handler
from meshdsl.frontends.stablehlo.hlo import HloOp
from meshdsl.scalar.expressions import Scalar, constant
from meshdsl.tensor.builder import scatter
from meshdsl.tensor.elements import evaluated, read, variable, variables
from meshdsl.tensor.ir import GenerateOp, Shape, Value
from meshdsl.tensor.ops.creation import cast, read_as
from meshdsl.tensor.ops.movement import update_slice, view
from meshdsl.tensor.ops.progressions import without_progressions
from meshdsl.tensor.ops.scalars import clamped, every, in_bounds, to_index

_GATHER_FIELDS = ("offset_dims", "collapsed_slice_dims", "operand_batching_dims",
                  "start_indices_batching_dims", "start_index_map", "index_vector_dim")  # fmt: skip
_SCATTER_FIELDS = ("update_window_dims", "inserted_window_dims", "input_batching_dims",
                   "scatter_indices_batching_dims", "scattered_dims_to_operand_dims",
                   "index_vector_dim")  # fmt: skip


@dataclass(frozen=True)
class _DimensionNumbers:
    """How the elements of a gather's result, or of a scatter's updates, pair with those of the table."""

    table: Shape
    extents: Shape
    """The shape of the result or of the updates."""
    indices: Value
    window_dims: list[int]
    collapsed: list[int]
    table_batch: list[int]
    index_batch: list[int]
    indexed: list[int]
    vector_dim: int

    @property
    def window(self) -> dict[int, int]:
        """The other side's dimension for each of the table's that windows extend along."""
        spanned = [dim for dim in range(len(self.table)) if dim not in self.collapsed + self.table_batch]
        return dict(zip(spanned, self.window_dims, strict=True))

    @property
    def sizes(self) -> Shape:
        """A window's, in each of the table's dimensions."""
        window = self.window
        return tuple(self.extents[window[dim]] if dim in window else 1 for dim in range(len(self.table)))

    def starts(self, at: Sequence[Scalar]) -> dict[int, Scalar]:
        """Where the element's window begins, in the table's dimensions that are indexed."""
        batch, found = self._batch(at), {}
        for component, dim in enumerate(self.indexed):
            vector = [constant(component)] * (self.vector_dim < len(self.indices.shape))
            index = self._index([*batch[: self.vector_dim], *vector, *batch[self.vector_dim :]])
            found[dim] = without_progressions(to_index(index, self.indices.dtype))
        return found

    def _index(self, at: Sequence[Scalar]) -> Scalar:
        """JAX joins the index arrays of `a[i, j]`. Each subscript takes just its own."""
        if isinstance(self.indices, GenerateOp) and len(self.indexed) > 1 and not self.indices.name:
            return evaluated(self.indices.expression, at)
        return read(self.indices, at)

    def last_start(self, dim: int) -> int:
        return self.table[dim] - self.sizes[dim]

    def subscripts(self, at: Sequence[Scalar], starts: dict[int, Scalar]) -> list[Scalar]:
        """Where the element lies in the table."""
        offsets = {dim: at[own] for dim, own in self.window.items() if self.extents[own] > 1}
        for dim, own in zip(self.table_batch, self.index_batch, strict=True):
            offsets[dim] = self._batch(at)[own - (own > self.vector_dim)]
        return [starts.get(dim, constant(0)) + offsets.get(dim, 0) for dim in range(len(self.table))]

    def _batch(self, at: Sequence[Scalar]) -> list[Scalar]:
        return [index for dim, index in enumerate(at) if dim not in self.window_dims]


def _gather(converter: Converter, op: HloOp, table: Value, indices: Value, *_: Value) -> Value:
    shape, at = op.result.shape, variables(len(op.result.shape))
    numbers = _DimensionNumbers(
        table.shape, shape, indices, *map(op["dimension_numbers"].get, _GATHER_FIELDS)
    )
    starts = {dim: clamped(start, numbers.last_start(dim)) for dim, start in numbers.starts(at).items()}
    return view(table, shape, numbers.subscripts(at, starts))


def _index_select(converter: Converter, op: HloOp, table: Value, indices: Value) -> Value:
    at, dim, batch = variables(len(op.result.shape)), op["dim"] % len(table.shape), op["batch_dims"]
    batch += len(indices.shape) * (batch < 0)
    after = dim + len(indices.shape) - batch
    index = to_index(read(indices, [*at[:batch], *at[dim:after]]), indices.dtype)
    return view(table, op.result.shape, [*at[:dim], clamped(index, table.shape[dim] - 1), *at[after:]])


def _scatter(converter: Converter, op: HloOp, *operands: Value) -> Sequence[Value]:
    """The results may have wider types than the inputs."""
    dtypes, count = [each.dtype for each in op.results], len(op.results)
    tables, (indices, *updates) = list(map(cast, operands[:count], dtypes)), operands[count:]
    shape, extents = tables[0].shape, updates[0].shape
    fields = map(op["scatter_dimension_numbers"].get, _SCATTER_FIELDS)
    numbers = _DimensionNumbers(shape, extents, indices, *fields)
    if 0 in extents:
        return tables
    at = list(variables(len(extents)))
    if is_slice := all(size == 1 for dim, size in enumerate(extents) if dim not in numbers.window_dims):
        places = {own: variable(dim) for dim, own in numbers.window.items()}
        at = [places.get(dim, constant(0)) for dim in range(len(extents))]
    starts = numbers.starts(at)
    fits = every(in_bounds(start, numbers.last_start(dim)) for dim, start in starts.items())

    def combine(*old: Scalar) -> list[Scalar]:
        terms = (read_as(each, at, dtype) for each, dtype in zip(updates, dtypes, strict=True))
        return converter.apply(op.regions[0], *old, *terms)

    if not is_slice:
        return scatter(tables, extents, numbers.subscripts(at, starts), combine, fits, fusible=True)
    offsets = [clamped(starts.get(dim, constant(0)), numbers.last_start(dim)) for dim in range(len(shape))]
    return update_slice(tables, numbers.sizes, offsets, combine, fits)


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(("gather", "dynamic_gather"), _gather),
    "torch_index_select": _index_select,
    "scatter": _scatter,
}
