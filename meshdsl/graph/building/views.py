"""Views: lazy slices, reshapes and padding, as index maps into a buffer."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from meshdsl.errors import Location
from meshdsl.graph.statements import Buffer
from meshdsl.scalar.expressions import Scalar, as_integer, constant

Indices = tuple[Scalar, ...]


class Irregular(Exception):
    """The source does something that has no form as kernels, so its function becomes one opaque kernel."""

    location: Location
    """The front end sets it as the exception passes."""


@dataclass(frozen=True)
class View:
    buffer: Buffer
    shape: Indices
    locate: Callable[[Indices], Indices]
    padding: Scalar | None = None
    plain: bool = False
    """It is the identity view of the whole buffer."""

    @classmethod
    def of(cls, buffer: Buffer) -> "View":
        shape = () if buffer.dimensionless else tuple(map(constant, buffer.shape))
        return cls(buffer, shape, lambda indices: indices or (constant(0),), plain=True)

    def fixed(self) -> "View":
        """The view itself, after a check that its shape is static."""
        static(self.shape)
        return self

    def through(self, shape: Sequence[Scalar], locate: Callable[[Indices], Sequence[Scalar]]) -> "View":
        """A view of this view. `locate` maps its indices to this one's."""
        return View(self.buffer, tuple(shape), lambda at: self.locate(tuple(locate(at))), self.padding)

    def sliced(self, offsets: Indices, sizes: Indices, strides: Indices, kept: Sequence[int]) -> "View":
        def locate(indices: Indices) -> list[Scalar]:
            steps = dict(zip(kept, indices, strict=True))
            return [at + steps[dim] * strides[dim] if dim in steps else at for dim, at in enumerate(offsets)]

        return self.through([sizes[dim] for dim in kept], locate)

    def shifted(self, offsets: Indices, sizes: Indices) -> "View":
        return self.sliced(offsets, sizes, (constant(1),) * len(sizes), range(len(sizes)))

    def expanded(self, groups: Sequence[Sequence[int]], shape: Indices) -> "View":
        """Each dimension becomes its group of the new ones."""
        return self.through(
            shape, lambda at: [flatten([at[d] for d in group], [shape[d] for d in group]) for group in groups]
        )

    def collapsed(self, groups: Sequence[Sequence[int]]) -> "View":
        """Each group of dimensions becomes one."""
        extents = [[self.shape[dim] for dim in group] for group in groups]

        def locate(indices: Indices) -> list[Scalar]:
            parts = [
                part for at, sizes in zip(indices, extents, strict=True) for part in unflatten(at, sizes)
            ]
            return parts or [constant(0)] * len(self.shape)

        return self.through(list(map(volume, extents)), locate)


ScalarOrView = Scalar | View
"""What a value of the source is lowered to."""


def static(scalars: Sequence[Scalar]) -> tuple[int, ...]:
    values = tuple(value for value in map(as_integer, scalars) if value is not None)
    if len(values) < len(scalars):
        raise Irregular("a size depends on values at run time")
    return values


def volume(shape: Sequence[Scalar]) -> Scalar:
    return math.prod(shape, start=constant(1))


def flatten(indices: Sequence[Scalar], shape: Sequence[Scalar]) -> Scalar:
    """The row-major position of an element."""
    position = constant(0)
    for index, extent in zip(indices, shape, strict=True):
        if as_integer(extent) != 1:
            position = position * extent + index
    return position


def unflatten(position: Scalar, shape: Sequence[Scalar]) -> list[Scalar]:
    indices = []
    for dim, extent in enumerate(shape):
        index = position // volume(shape[dim + 1 :])
        outermost = as_integer(volume(shape[:dim])) == 1
        indices.append(constant(0) if as_integer(extent) == 1 else index if outermost else index % extent)
    return indices
