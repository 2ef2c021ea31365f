"""Sums of products: matrix products, `einsum` and convolutions."""

from collections.abc import Hashable, Sequence
from functools import reduce as fold
from typing import NamedTuple

from meshdsl.scalar.expressions import Scalar, Variable, constant
from meshdsl.scalar.linear import linear
from meshdsl.tensor import builder
from meshdsl.tensor.dtypes import DType
from meshdsl.tensor.elements import as_read, variable, variables
from meshdsl.tensor.ir import Value
from meshdsl.tensor.ops.creation import element, read_as, zeros
from meshdsl.tensor.ops.movement import reshape
from meshdsl.tensor.ops.scalars import arithmetic, literal
from meshdsl.tensor.ops.windows import WindowDim, pad_for_windows
from meshdsl.tensor.sizes import broadcast_shapes

Labels = Sequence[Hashable]


def einsum_labels(spec: str, rank: int) -> list[Hashable]:
    """Those of one operand. The dimensions that an ellipsis stands for are numbered from its end."""
    before, ellipsis, after = spec.partition("...")
    return [*before, *range(len(before + after) - rank if ellipsis else 0, 0), *after]


def contract(
    factors: Sequence[tuple[Value, Labels]], output: Labels, dtype: DType, summed: Labels = ()
) -> Value:
    """The product of the factors, summed in `dtype` over the labels that the output lacks.

    Sizes of 1 broadcast. The loops are the output's labels, then `summed`, then any others.
    """
    extents = dict.fromkeys([*output, *summed], 1)
    for value, labels in factors:
        for label, size in zip(labels, value.shape, strict=True):
            (extents[label],) = broadcast_shapes([size], [extents.get(label, 1)])
    loops, shape, rank = (
        dict(zip(extents, variables(len(extents)), strict=True)),
        [*extents.values()],
        len(output),
    )
    # Only then is each element used often enough to be worth packing for the micro-kernel.
    reuses = len(factors) > 1 and len(extents) > max(rank, *(len(labels) for _, labels in factors))
    elements = []
    for value, labels in factors:
        at = [loops[label] if size != 1 else 0 for label, size in zip(labels, value.shape, strict=True)]
        elements.append(read_as(strided(value) if reuses else value, at, dtype))
    if reuses:
        return builder.contract(shape, rank, elements, dtype)
    term = fold(lambda a, b: arithmetic("multiply", dtype, a, b), elements)
    if len(shape) == rank:
        return builder.generate(shape, dtype, term)
    start = zeros(shape[:rank], dtype)
    return builder.reduce(shape, range(rank), [start], lambda total: [arithmetic("add", dtype, total, term)])[
        0
    ]


def strided(value: Value) -> Value:
    """The value as the micro-kernel can read it: from memory, with a positive stride in each dimension."""
    found = as_read(element(value))
    terms = [pair for index in (found[1] if found else ()) for pair in linear(index).terms.items()]
    moving = [(term, step) for term, step in terms if any(isinstance(x, Variable) for x in term.leaves)]
    long = {variable(dim) for dim, extent in enumerate(value.shape) if extent > 1}
    ascends = all(isinstance(term, Variable) and step > 0 for term, step in moving)
    return value if found and ascends and long <= dict(moving).keys() else builder.stored(value)


class ConvLayout(NamedTuple):
    """What each dimension of a tensor is. A kernel's `batch` is its output feature."""

    batch: int
    feature: int
    spatial: Sequence[int]

    def arrange(self, batch: Scalar, feature: Scalar, spatial: Sequence[Scalar]) -> list[Scalar]:
        placed = {self.batch: batch, self.feature: feature, **dict(zip(self.spatial, spatial, strict=True))}
        return [placed[dim] for dim in sorted(placed)]


def convolve(
    image: Value,
    kernel: Value,
    shape: Sequence[int],
    layouts: Sequence[ConvLayout],
    window: Sequence[WindowDim],
    dtype: DType,
    feature_groups: int = 1,
    batch_groups: int = 1,
) -> Value:
    """A cross-correlation, summed in `dtype`. `layouts` has the image's, the kernel's and the result's."""
    of_image, of_kernel, (batch, feature, spatial) = layouts
    along = dict(zip(of_image.spatial, window, strict=True))
    whole = [along.get(dim, WindowDim()) for dim in range(len(shape))]
    image = pad_for_windows(image, literal(0, image.dtype), whole)

    # With groups, the result's features are two loops: the group, and the feature within it.
    groups = feature_groups * batch_groups
    members, channels = shape[feature] // groups, kernel.shape[of_kernel.feature]
    features = [groups, members] if groups > 1 and members > 1 else [shape[feature]]
    outer = [*shape[:feature], *features, *shape[feature + 1 :]]
    extents = [*outer, *(each.size for each in window), channels]
    *at, channel = variables(len(extents))
    at, taps, group = at[: len(outer)], at[len(outer) :], at[feature]
    if len(features) == 2:
        at[feature : feature + 2] = [group * members + at[feature + 1]]

    sample = group * shape[batch] + at[batch] if batch_groups > 1 else at[batch]
    first_channel = group * channels if feature_groups > 1 else constant(0)
    places = [each.locate(at[dim], tap) for each, dim, tap in zip(window, spatial, taps, strict=True)]
    factors = [
        read_as(strided(image), of_image.arrange(sample, first_channel + channel, places), dtype),
        read_as(strided(kernel), of_kernel.arrange(at[feature], channel, taps), dtype),
    ]
    return reshape(builder.contract(extents, len(outer), factors, dtype), tuple(shape))
