"""The memory of distributed arrays."""

import math
import struct
import sys
from collections.abc import Sequence
from itertools import cycle

import numpy as np

from meshdsl.runtime.job import JobBuffer
from meshdsl.support.element_types import Array

_ALIGNMENT = 64
"""A cache line, so that no vector load of a row's start straddles two."""
_LEAST_STAGGERED = 2**21
_STAGGERS = cycle(range(0, 2**15, 21 * _ALIGNMENT))
"""Offsets against cache aliasing: large arrays would otherwise all start at the same place in a page."""


class ShardBuffer:
    """One rank's stored box of a buffer."""

    __slots__ = ("_idle_references", "array", "descriptor")

    def __init__(self, buffer: JobBuffer, rank: int) -> None:
        sizes = [len(span) for span in buffer.stored[rank]]
        self.array = _allocate(buffer, sizes)
        address, strides = self.array.ctypes.data, [math.prod(sizes[dim + 1 :]) for dim in range(len(sizes))]
        self.descriptor = struct.pack(f"{3 + 2 * len(sizes)}q", address, address, 0, *sizes, *strides)
        """How native code sees the array: MLIR's memref descriptor."""
        self._idle_references = self._references()

    def has_views(self) -> bool:
        return self._references() != self._idle_references

    def _references(self) -> int:
        """Every view of the array refers to its base."""
        return sys.getrefcount(self.array) + sys.getrefcount(self.array.base)


class ResultPool:
    """Gives a result the memory of one of the last two calls, once the caller has let go of that.

    Fresh memory would cost a fault for every page.
    """

    def __init__(self, buffer: JobBuffer, rank: int) -> None:
        self._buffer, self._rank = buffer, rank
        self._recent: list[ShardBuffer] = []

    def take(self) -> ShardBuffer:
        for storage in self._recent:
            if sys.getrefcount(storage) == _UNREFERENCED and not storage.has_views():
                return storage
        self._recent = [ShardBuffer(self._buffer, self._rank), *self._recent[:1]]
        return self._recent[0]

    def clear(self) -> None:
        self._recent = []


def _count_while_listed() -> int:
    """What `ResultPool.take` finds for an object that only its list holds. It depends on the interpreter."""
    listed = [object()]
    for each in listed:
        count = sys.getrefcount(each)
    return count


_UNREFERENCED = _count_while_listed()


def _allocate(buffer: JobBuffer, sizes: Sequence[int]) -> Array:
    dtype = buffer.dtype
    nbytes = math.prod(sizes) * dtype.itemsize
    stagger = next(_STAGGERS) if nbytes >= _LEAST_STAGGERED else 0
    memory = (np.empty if buffer.role in ("result", "mask") else np.zeros)(
        stagger + nbytes + _ALIGNMENT, dtype=np.uint8
    )
    start = stagger + -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + nbytes].view(dtype).reshape(sizes)
