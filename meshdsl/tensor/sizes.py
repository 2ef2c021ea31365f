"""Sizes that are known only at run time, such as the length of `a[k:]` in a loop over `k`.

Such a size stands in a shape as an integer does. Code that only passes it on needs no change. Code that
computes with it fails, and so can't be wrong. The pass `form-nests` turns it into the bound of a loop.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, cast

import numpy as np

from meshdsl.scalar.expressions import Scalar, as_scalar, compare, constant
from meshdsl.scalar.linear import simplified
from meshdsl.tensor.elements import tensors_in
from meshdsl.tensor.facts import known_range, proves
from meshdsl.tensor.ir import AssertOp, Shape


@dataclass(frozen=True)
class DynamicSize:
    """It is equal only to a size with the same expression, and counts as larger than 1."""

    length: Scalar
    capacity: int = field(compare=False)
    """An upper bound, for which memory is allocated."""
    try_to_fix: Callable[[], None] = field(compare=False)
    """Lets the front end start over with a static size, if it can."""
    first: Scalar = field(default=constant(0), compare=False)
    """Where the slice begins in a dimension of `room` elements. A temporary lies at the same subscripts."""
    room: int = field(default=0, compare=False)

    def __repr__(self) -> str:
        return f"≤{self.capacity}"

    def __mul__(self, other: Any) -> "DynamicSize":
        if not isinstance(other, int | DynamicSize):
            return NotImplemented
        return DynamicSize(
            self.length * length_of(other), self.capacity * capacity_of(other), self.try_to_fix
        )

    __rmul__ = __mul__

    def __gt__(self, other: Any) -> bool:
        return other in (0, 1) or self.__index__()

    def __index__(self, *_: Any) -> NoReturn:
        self.try_to_fix()
        raise TypeError(
            "it needs a fixed shape, but a length changes at run time. "
            "Give the slice a fixed length, or select with np.where and np.arange"
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __index__
    __lt__ = __le__ = __ge__ = __neg__ = __format__ = __index__


def size_of(length: Scalar, capacity: int, try_to_fix: Callable[[], None]) -> int:
    """For a length from 0 to the capacity. It is a plain integer if the length has only one value here."""
    length = simplified(length)
    values = known_range(length)
    values = range(capacity + 1) if values is None else values or range(1)
    if len(values) == 1 or not capacity:
        return min(values[-1], capacity)
    return cast(int, DynamicSize(length, min(values[-1], capacity), try_to_fix))


def placed(size: int, first: Scalar, room: int) -> int:
    """The size of a slice with a step of 1, which begins at this subscript."""
    if not is_dynamic(size) or tensors_in([first]):
        return size
    return cast(int, replace(cast(DynamicSize, size), first=first, room=room))


def is_dynamic(size: object) -> bool:
    return isinstance(size, DynamicSize)


def length_of(size: int | DynamicSize) -> Scalar:
    return size.length if isinstance(size, DynamicSize) else as_scalar(size)


def capacity_of(size: int | DynamicSize) -> int:
    return size.capacity if isinstance(size, DynamicSize) else size


def capacities(shape: Iterable[int]) -> Shape:
    return tuple(map(capacity_of, shape))


def common_size(a: int, b: int) -> int:
    """The size of two dimensions that must agree. If that can't be proved, a run checks it."""
    dynamic = [cast(DynamicSize, each) for each in (a, b) if is_dynamic(each)]
    if not dynamic and a != b:
        raise ValueError(f"the sizes {a} and {b} disagree")
    if a != b and not proves(agree := compare("eq", length_of(a), length_of(b))):
        for each in dynamic:  # NumPy would broadcast a length of 1.
            each.try_to_fix()
        AssertOp(agree, "two slices have different lengths")
    return b if is_dynamic(a) else a


def broadcast_shapes(*shapes: Sequence[int]) -> Shape:
    """As NumPy's function does."""
    if not any(is_dynamic(size) for shape in shapes for size in shape):
        return np.broadcast_shapes(*shapes)
    sizes = [1] * max(map(len, shapes))
    for shape in shapes:
        for dim, size in enumerate(shape, len(sizes) - len(shape)):
            if size != 1:
                sizes[dim] = size if sizes[dim] == 1 else common_size(sizes[dim], size)
    return tuple(sizes)


def fits(shape: Sequence[int], target: Sequence[int]) -> bool:
    """Whether the shape broadcasts to the target."""
    pairs = [(size, wanted) for size, wanted in zip(shape[::-1], target[::-1], strict=False) if size != 1]
    if len(shape) > len(target) or any(wanted == 1 for _, wanted in pairs):
        return False
    for size, wanted in pairs:
        common_size(size, wanted)
    return True
