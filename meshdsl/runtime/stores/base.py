"""What the formats have in common: where an array is, how it is accessed, and how failures are told."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from meshdsl.errors import Error, Location
from meshdsl.sharding.boxes import Box
from meshdsl.support.element_types import Array

Shape = tuple[int, ...]

_BLOCK_BYTES = 2**24
"""About how much a library is asked for at once. It makes a copy of that."""


class StorePath(NamedTuple):
    """A path such as `run.h5/fields/u`."""

    file: Path
    """The file, or Zarr's folder."""
    name: str
    """Of the array inside. It is empty for the root."""

    def __str__(self) -> str:
        return str(self.file / self.name)

    def error(self, message: str) -> Error:
        return Error(message, Location(str(self)))


class ArrayLayout(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    chunks: Shape
    """For an array that is new."""


class StoredArray:
    """An open array of a library."""

    def __init__(self, array: Any, chunks: Sequence[int] | None) -> None:
        self.array, self.shape = array, tuple(map(int, array.shape))
        self.chunks = tuple(chunks or [1] * len(self.shape))
        """The units in which it is stored. A write to part of one rewrites all of it."""

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = np.dtype(self.array.dtype)
        return dtype

    def read(self, box: Box) -> Array:
        return np.asarray(self.array[slices(box)])

    def write(self, box: Box, data: Array) -> None:
        self.array[slices(box)] = data

    def blocks(self, box: Box) -> Iterator[Box]:
        """Parts of the box that are small, and share no chunk."""
        steps = grown(self.chunks, self.shape, _BLOCK_BYTES // self.dtype.itemsize)
        return itertools.product(*map(_pieces, box, steps))

    def whole(self) -> Array:
        array = np.empty(self.shape, self.dtype)
        for block in self.blocks(tuple(map(range, self.shape))):
            array[slices(block)] = self.read(block)
        return array

    def check_replaceable(self, path: StorePath, layout: ArrayLayout) -> None:
        """Its attributes and encoding are kept, and would mean nothing for another array."""
        if (self.shape, self.dtype.newbyteorder("=")) != (layout.shape, layout.dtype):
            raise path.error(
                f"this holds {self.dtype}{list(self.shape)}, and can't take {layout.dtype}"
                f"{list(layout.shape)}. Save under another name, or delete it."
            )


class StoreFormat(ABC):
    package: str
    array_class: str
    suffixes: tuple[str, ...]
    has_parallel_writes: bool
    """Whether processes may write to different chunks at the same time."""

    @property
    def library(self) -> ModuleType:
        try:
            return import_module(self.package)
        except ImportError:
            raise Error(f'this needs {self.package}. Run `pip install "meshdsl[storage]"`.') from None

    def is_array(self, value: object) -> bool:
        return isinstance(value, getattr(self.library, self.array_class))

    @abstractmethod
    def wrap(self, array: Any) -> StoredArray: ...

    @abstractmethod
    def open(self, path: StorePath, writable: bool = False) -> AbstractContextManager[StoredArray]: ...

    @abstractmethod
    def names(self, path: StorePath) -> list[str] | None:
        """Those in a group. None if the path is an array's."""

    @abstractmethod
    def draft(self, path: StorePath, layout: ArrayLayout) -> AbstractContextManager[StorePath]:
        """An array to be filled, which takes the place of `path` if the block ends without an exception."""

    def as_array(self, path: StorePath, found: Any, names: Sequence[str]) -> StoredArray:
        """`names` has the members of the root."""
        if not self.is_array(found):
            example = f": the file has {', '.join(names[:12])}" if names else f', as in "{path.file.name}/u"'
            raise path.error(f"there is no array here. Add the name of one to the path{example}.")
        return self.wrap(found)


@contextmanager
def failing_as(verb: str, where: object) -> Iterator[None]:
    """The libraries raise exceptions of every kind for a damaged file."""
    try:
        yield
    except Error as error:
        raise Error(error.message, error.location or Location(str(where))) from None
    except Exception as error:
        cause = (getattr(error, "strerror", None) or str(error) or type(error).__name__).rstrip(".")
        advice = (
            "Check the path and the file"
            if verb == "read"
            else "Check the path, the file and the array's type"
        )
        raise Error(f"can't {verb} this array: {cause}. {advice}.", Location(str(where))) from None


def dimension_names(array: str, taken: Container[str] = ()) -> Iterator[str]:
    """For a new array `u`: `u_0`, `u_1` and so on."""
    return (name for dim in itertools.count() if (name := f"{array}_{dim}") not in taken)


def slices(box: Box, within: Box | None = None) -> tuple[Any, ...]:
    """Its subscripts in the whole array, or in one that holds another box. They always give a view."""
    origins = [each.start for each in within] if within else [0] * len(box)
    return tuple(slice(x.start - at, x.stop - at) for x, at in zip(box, origins, strict=True)) or (...,)


def grown(unit: Shape, shape: Shape, elements: int) -> Shape:
    """Whole units, of at most so many elements unless one has more. The last dimensions are filled first."""
    sizes = list(unit)
    for dim in reversed(range(len(shape))):
        sizes[dim] *= max(min(elements // math.prod(sizes), -(-shape[dim] // unit[dim])), 1)
    return tuple(sizes)


def _pieces(span: range, step: int) -> list[range]:
    starts = range(span.start // step * step, span.stop, step) if span else ()
    return [range(max(start, span.start), min(start + step, span.stop)) for start in starts]
