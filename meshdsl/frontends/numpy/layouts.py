"""How NumPy would lay an array out, which decides whether a reshape gives a view or a copy."""

import math
from collections.abc import Sequence

from meshdsl.tensor.ir import Shape
from meshdsl.tensor.sizes import capacities


def row_major(shape: Shape) -> Shape:
    return tuple(math.prod(capacities(shape[dim + 1 :])) for dim in range(len(shape)))


def in_order(shape: Shape, order: Sequence[int]) -> Shape:
    """The strides of a dense array, with `order` listing its dimensions from the outermost."""
    strides = dict(zip(order, row_major(tuple(shape[dim] for dim in order)), strict=True))
    return tuple(strides[dim] for dim in range(len(shape)))


def like(shape: Shape, operands: Sequence[tuple[Shape, Shape]]) -> Shape:
    """The strides of an elementwise result, which keeps its operands' order wherever they agree."""
    padded = [
        [0] * (len(shape) - len(extents))
        + [abs(step) * (size > 1) for size, step in zip(extents, steps, strict=True)]
        for extents, steps in operands
    ]
    order: list[int] = []
    for dim in reversed(range(len(shape))):
        place = 0
        for at, other in enumerate(order):
            votes = [each[dim] < each[other] for each in padded if each[dim] and each[other]]
            if not all(votes):
                break
            place = at + 1 if votes else place
        order.insert(place, dim)
    return in_order(shape, order)


def reshaped(shape: Shape, strides: Shape, new: Shape) -> Shape | None:
    """The strides of a view with the new shape, if there is one."""
    if 0 in shape:
        return row_major(new)
    runs: list[tuple[int, int]] = []
    for size, step in zip(shape, strides, strict=True):
        if size > 1 and runs and runs[-1][1] == size * step:
            runs[-1] = runs[-1][0] * size, step
        elif size > 1:
            runs.append((size, step))
    result = []
    for size in reversed(new):
        left, step = runs.pop() if runs else (1, 1)
        if left % size:
            return None
        result.append(step)
        if left > size:
            runs.append((left // size, step * size))
    return tuple(reversed(result))


def only_splits(shape: Shape, new: Shape) -> bool:
    """Whether the new shape merges no dimensions, and so is a view under any layout."""
    return reshaped(shape, row_major(tuple(size + 1 for size in shape)), new) is not None
