"""Refuse a truncated netCDF 3 file. Its library reads zeros beyond the end, and tells no offsets."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from meshdsl.errors import Error

_WIDTHS = {b"CDF\1": (4, 4), b"CDF\2": (4, 8), b"CDF\5": (8, 8)}
"""The bytes of a count and of an offset, by version."""
_TYPE_BYTES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), start=1))


def check_length(file: Path) -> None:
    """For a file that the library can open. It checks netCDF 4 itself."""
    with file.open("rb") as stream:
        if (widths := _WIDTHS.get(stream.read(4))) is None:
            return
        with suppress(EOFError):
            if _Header(stream, *widths).end_of_data() <= file.stat().st_size:
                return
    raise Error("this file is shorter than its header says. Copy or write it again.")


class _Header:
    def __init__(self, stream: BinaryIO, count_bytes: int, offset_bytes: int) -> None:
        self._stream, self._count_bytes, self._offset_bytes = stream, count_bytes, offset_bytes

    def end_of_data(self) -> int:
        records = self._count()
        lengths = [self._count() for _ in self._entries()]  # That of the records is 0 here.
        self._skip_attributes()
        ends: list[int] = []
        record_sizes: dict[int, int] = {}
        for _ in self._entries():
            shape = [lengths[self._count()] for _ in range(self._count())]
            self._skip_attributes()
            size = _TYPE_BYTES[self._number(4)] * math.prod(filter(None, shape))
            self._count()  # The size again, which may have overflowed.
            begin = self._number(self._offset_bytes)
            if 0 in shape:
                record_sizes[begin] = size
            else:
                ends.append(begin + size)
        if records and record_sizes:
            sizes = record_sizes.values()
            stride = sum(map(_padded, sizes) if len(sizes) > 1 else sizes)
            ends += [begin + (records - 1) * stride + size for begin, size in record_sizes.items()]
        return max(ends, default=0)

    def _entries(self) -> Iterator[None]:
        """Those of a list. The caller reads what follows each one's name."""
        self._number(4)
        for _ in range(self._count()):
            self._skip_values(1)
            yield

    def _skip_attributes(self) -> None:
        for _ in self._entries():
            self._skip_values(_TYPE_BYTES[self._number(4)])

    def _skip_values(self, itemsize: int) -> None:
        self._stream.seek(_padded(self._count() * itemsize), 1)

    def _count(self) -> int:
        return self._number(self._count_bytes)

    def _number(self, width: int) -> int:
        if len(data := self._stream.read(width)) < width:
            raise EOFError
        return int.from_bytes(data, "big")


def _padded(size: int) -> int:
    return size + -size % 4
