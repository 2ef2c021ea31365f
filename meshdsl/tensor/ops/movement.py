"""Ops that only move elements. Most are views, which rewrite their readers' subscripts and copy nothing."""

from collections.abc import Callable, Sequence

from meshdsl.graph.building.views import flatten, unflatten
from meshdsl.scalar.expressions import Scalar, as_scalar, compare, constant, select
from meshdsl.tensor.builder import assign, generate, stored
from meshdsl.tensor.elements import as_read, read, reads_arrays, variables
from meshdsl.tensor.ir import EmptyOp, GenerateOp, Indices, PadOp, ReshapeOp, Shape, Value
from meshdsl.tensor.ops.creation import element, zeros
from meshdsl.tensor.ops.scalars import clamped, every, in_bounds
from meshdsl.tensor.reassociation import reassociation
from meshdsl.tensor.sizes import length_of

Index = Scalar | int
Padding = Sequence[Sequence[int]]
"""For each dimension, how many elements are added before it and after it."""


def gather(table: Value, shape: Sequence[int], indices: Sequence[Scalar]) -> Value:
    """A copy whose element (d0, d1, …) is the table's at `indices`, which may read other tensors.

    The indices say what happens out of range: they are `clamped`, wrapped by `%`, or a `checked_index`.
    """
    result = generate(shape, table.dtype, read(table, indices))
    result.fusible = not any(map(reads_arrays, indices))
    return result


def view(source: Value, shape: Sequence[int], indices: Sequence[Index]) -> Value:
    """As `gather`, but with no copy unless the indices read other tensors."""
    at = list(map(as_scalar, indices))
    if any(map(reads_arrays, at)):
        return gather(source, shape, at)
    found = as_read(expression := read(source, at))
    if found and (found[0].shape, found[0].dtype, found[1]) == (
        tuple(shape),
        source.dtype,
        variables(len(shape)),
    ):
        return found[0]
    return generate(shape, source.dtype, expression, moves=True)


def is_inline(value: Value) -> bool:
    """Whether its readers compute it, as they do a view."""
    return isinstance(value, GenerateOp) and value.inline


def transpose(source: Value, order: Sequence[int]) -> Value:
    at = variables(len(order))
    return view(
        source, [source.shape[dim] for dim in order], [at[order.index(dim)] for dim in range(len(at))]
    )


def reverse(source: Value, dims: Sequence[int]) -> Value:
    at = enumerate(variables(len(source.shape)))
    return view(source, source.shape, [constant(source.shape[d] - 1) - i if d in dims else i for d, i in at])


def broadcast(source: Value, shape: Shape, dims: Sequence[int]) -> Value:
    """`dims` gives the result's dimension for each of the source's."""
    at, pairs = variables(len(shape)), zip(dims, source.shape, strict=True)
    return view(source, shape, [at[dim] if shape[dim] == extent else 0 for dim, extent in pairs])


def _slice_indices(shape: Sequence[int], starts: Sequence[Index], strides: Sequence[int]) -> list[Scalar]:
    each = zip(variables(len(shape)), shape, starts, strides or [1] * len(shape), strict=True)
    return [
        start if extent == 1 and isinstance(start, Scalar) else at * stride + start
        for at, extent, start, stride in each
    ]


def extract_slice(
    source: Value, shape: Sequence[int], starts: Sequence[Index], strides: Sequence[int] = ()
) -> Value:
    return view(source, shape, _slice_indices(shape, starts, strides))


def insert_slice(part: Value, target: Value, starts: Sequence[Index], strides: Sequence[int] = ()) -> Value:
    """The target with the part in the place of a slice."""
    if part.shape == target.shape:
        return part
    return assign(target, part.shape, _slice_indices(part.shape, starts, strides), element(part))


def update_slice(
    targets: Sequence[Value],
    shape: Shape,
    starts: Sequence[Scalar],
    update: Callable[..., Sequence[Scalar]],
    condition: Scalar,
) -> list[Value]:
    """If the condition holds, the same slice of each target gets what `update` makes of their elements."""
    old = [element(extract_slice(each, shape, starts)) for each in targets]
    return [
        insert_slice(generate(shape, target.dtype, select(condition, *pair)), target, starts)
        for target, pair in zip(targets, zip(update(*old), old, strict=True), strict=True)
    ]


def concatenate(parts: Sequence[Value], dim: int) -> Value:
    shape, starts = list(parts[0].shape), [0] * len(parts[0].shape)
    shape[dim] = sum(part.shape[dim] for part in parts)
    result: Value = EmptyOp(tuple(shape), parts[0].dtype)
    for part in parts:
        result = insert_slice(part, result, starts)
        starts[dim] += part.shape[dim]
    return result


def without_units(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)


def with_units(indices: Indices, shape: Shape, other: Shape) -> list[Scalar]:
    """Indices into `shape` as indices into `other`, which differs only by dimensions of size 1."""
    long = (index for index, extent in zip(indices, shape, strict=True) if extent != 1)
    return [constant(0) if extent == 1 else next(long) for extent in other]


def flat_index(indices: Sequence[Scalar], shape: Sequence[int]) -> Scalar:
    """The position in row-major order."""
    return flatten(indices, list(map(length_of, shape)))


def reshape(source: Value, shape: Shape) -> Value:
    """It is a copy, because as a view it would hide a matrix product behind compound subscripts."""
    at = variables(len(shape))
    if not source.size:
        return zeros(shape, source.dtype)
    if without_units(source.shape) == without_units(shape):
        return view(source, shape, with_units(at, shape, source.shape))
    if is_inline(source) and not reads_arrays(element(source)):
        indices = unflatten(flat_index(at, shape), list(map(constant, source.shape)))
        return generate(shape, source.dtype, read(source, indices))
    if isinstance(source, ReshapeOp) and source.source.shape == shape:
        return source.source
    squeezed = without_units(source.shape)
    if is_inline(source) and len(groups := reassociation(squeezed, shape)) == len(squeezed):
        # It only splits dimensions, so the view needs no copy of its own.
        indices = [flat_index([at[dim] for dim in new], [shape[dim] for dim in new]) for _, new in groups]
        return stored(view(source, shape, with_units(tuple(indices), squeezed, source.shape)))
    return ReshapeOp(shape, source.dtype, source)


def _padded_shape(shape: Shape, padding: Padding) -> Shape:
    return tuple(low + extent + high for extent, (low, high) in zip(shape, padding, strict=True))


def pad(source: Value, filler: Scalar, padding: Padding, dilations: Sequence[int] = ()) -> Value:
    """Its readers supply the filler. Negative padding crops, and a dilation spreads the elements out."""
    steps = zip(source.shape, dilations or [1] * len(padding), strict=True)
    spread = tuple(max((extent - 1) * step + 1, 0) for extent, step in steps)
    shape = _padded_shape(spread, padding)
    if not source.size:
        return generate(shape, source.dtype, filler)
    if spread != source.shape:
        source = insert_slice(source, generate(spread, source.dtype, filler), [0] * len(shape), dilations)
    added = [(max(low, 0), max(high, 0)) for low, high in padding]
    if any(map(any, added)):
        lows = tuple(low for low, _ in added)
        source = PadOp(_padded_shape(spread, added), source.dtype, source, lows, filler)
    at = zip(variables(len(shape)), padding, strict=True)
    return view(source, shape, [index + max(-low, 0) for index, (low, _) in at])


def dynamic_pad(
    source: Value, filler: Scalar, shape: Shape, lows: Sequence[Scalar], dilations: Sequence[Scalar]
) -> Value:
    """As `pad`, with offsets and dilations that are known only at run time."""
    if not source.size:
        return generate(shape, source.dtype, filler)
    indices, conditions = [], []
    for at, low, step, extent in zip(variables(len(shape)), lows, dilations, source.shape, strict=True):
        index = (at - low) // step
        indices.append(clamped(index, extent - 1))
        conditions += [in_bounds(index, extent - 1), compare("eq", index * step + low, at)]
    return generate(shape, source.dtype, select(every(conditions), read(source, indices), filler))


def padded_copy(source: Value, padding: Padding, fillers: Sequence[Sequence[Scalar]] = ()) -> Value:
    """One copy in memory, which the slices of a stencil share, so that its halos can be deepened.

    `fillers` has a pair for each dimension, and later ones get the corners. Without, margins are undefined.
    """
    shape, lows = _padded_shape(source.shape, padding), [low for low, _ in padding]
    result = insert_slice(source, EmptyOp(shape, source.dtype), lows)
    for dim, pair in enumerate(fillers):
        for start, width, filler in zip((0, lows[dim] + source.shape[dim]), padding[dim], pair, strict=True):
            margin = generate((*shape[:dim], width, *source.shape[dim + 1 :]), source.dtype, filler)
            result = insert_slice(margin, result, [*[0] * dim, start, *lows[dim + 1 :]])
    return result
