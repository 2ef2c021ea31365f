"""Weights in safetensors files, which are memory-mapped and never read whole.

The safetensors library gives no offsets for ranks to map, writes only contiguous arrays, and refuses C128.
"""

import ctypes
import hashlib
import json
import math
import mmap
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from meshdsl.errors import Error, Location
from meshdsl.support import inputs
from meshdsl.support.element_types import DTYPES, Array

_ELEMENTS = {
    "BOOL": "i1",
    **{f"I{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"ui{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"f{bits}" for bits in (16, 32, 64)},
    "BF16": "bf16",
    "C64": "complex<f32>",
    "C128": "complex<f64>",  # Not in the format, but in plans that version 0.1.0 saved.
}
_PAIRS = "meshdsl.complex128"
"""The format has no such type. This key of the metadata lists the tensors that are stored as pairs of F64."""
_METADATA = "__metadata__"
_LENGTH_BYTES = 8
_CHUNK_BYTES = 2**21

_memcmp = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ("memcmp", ctypes.CDLL(None))
)

FileStamp = tuple[int, int, int]


class MappedFile(mmap.mmap):
    """A mapping of a whole file. Its pages can be dropped at any time, since the file keeps them."""

    path: str | None = None
    stamp: FileStamp | None = None
    """The file's inode, size and time, when it was mapped."""

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "MappedFile":
        with Path(path).open("rb") as stream:
            inputs.note_read(path)
            mapping = cls(stream.fileno(), 0, access=mmap.ACCESS_READ)
            mapping.path, mapping.stamp = str(Path(path).resolve()), _stamp(os.fstat(stream.fileno()))
        return mapping

    def offset_of(self, array: Array) -> int:
        return int(array.ctypes.data - np.frombuffer(self, np.uint8).ctypes.data)

    def is_at_its_path(self) -> bool:
        """False if the file was deleted or replaced, which the mapping survives. Overwriting is an error."""
        if not (self.path and self.stamp and Path(self.path).exists()):
            return False
        now = _stamp(Path(self.path).stat())
        if now != self.stamp and now[0] == self.stamp[0]:
            raise Error(
                "these weights have changed since they were opened. Make the program again.",
                Location(self.path),
            )
        return now == self.stamp


class FileRegion(NamedTuple):
    """Where an array lies in a file, so that another process can map it."""

    path: str
    offset: int
    strides: tuple[int, ...]

    @classmethod
    def of(cls, array: Array) -> "FileRegion | None":
        mapping = _mapping(array)
        if not isinstance(mapping, MappedFile) or not mapping.is_at_its_path():
            return None
        return cls(str(mapping.path), mapping.offset_of(array), array.strides)


def copy_in_chunks(target: Array, source: Array) -> None:
    """Copy, dropping a mapped source's pages on the way, so that it adds nothing to the peak RSS."""
    mapping = _mapping(source)
    if mapping is None or not source.ndim:
        target[...] = source
        return
    for rows in _chunks(source):
        target[rows] = source[rows]
        mapping.madvise(mmap.MADV_DONTNEED)


def have_equal_bits(one: Array, other: Array) -> bool:
    """Unlike `==`, it finds NaN equal to itself, and 0 unequal to -0."""
    if (one.shape, one.dtype) != (other.shape, other.dtype):
        return False
    if one.flags.forc and one.strides == other.strides:
        return not _memcmp(one.ctypes.data, other.ctypes.data, one.nbytes)
    return all(a == b for a, b in zip(byte_chunks(one), byte_chunks(other), strict=True))


def file_position(array: Array) -> tuple[FileStamp | None, int] | None:
    """The file and the offset of an array in a read-only mapping, without touching a page."""
    mapping, owner = _mapping(array), _owner(array)
    if isinstance(mapping, MappedFile):
        return mapping.stamp, mapping.offset_of(array)
    if (
        mapping is not None
        and isinstance(owner, np.memmap)
        and (path := Path(owner.filename or "")).is_file()
    ):
        return _stamp(path.stat()), owner.offset + array.ctypes.data - owner.ctypes.data
    return None


def read_safetensors(path: str | os.PathLike[str]) -> tuple[dict[str, Array], dict[str, str]]:
    """Each tensor of a type that NumPy can hold, and the file's metadata. Only the header is read."""
    try:
        mapping = MappedFile.open(path)
        start = _LENGTH_BYTES + int.from_bytes(mapping[:_LENGTH_BYTES], "little")
        if start > len(mapping):
            raise ValueError("it ends within its header")
        header = json.loads(mapping[_LENGTH_BYTES:start])
        metadata = dict(header.pop(_METADATA, None) or {})
        known = {name: entry for name, entry in header.items() if entry["dtype"] in _ELEMENTS}
        tensors = {name: _tensor(mapping, start, name, entry) for name, entry in known.items()}
        for name in json.loads(metadata.pop(_PAIRS, "[]")):
            tensors[name] = tensors[name].view(np.complex128).squeeze(-1)
        return tensors, metadata
    except OSError as error:
        raise Error(
            f"can't read these weights: {error.strerror}. Check the path.", Location(str(path))
        ) from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise Error(
            f"this is no whole safetensors file: {error}. Save or download it again.", Location(str(path))
        ) from None


def write_safetensors(stream: BinaryIO, arrays: Mapping[str, Array], metadata: Mapping[str, str]) -> None:
    codes = {DTYPES[element]: code for code, element in _ELEMENTS.items()}
    # With the widest first, every tensor is aligned without gaps, which the format forbids.
    names = sorted(arrays, key=lambda name: -arrays[name].itemsize)
    pairs = [name for name in names if arrays[name].dtype == np.complex128]
    header: dict[str, object] = {_METADATA: {**metadata, **({_PAIRS: json.dumps(pairs)} if pairs else {})}}
    end = 0
    for name in names:
        array, start = arrays[name], end
        end += array.nbytes
        code, shape = ("F64", (*array.shape, 2)) if name in pairs else (codes[array.dtype], array.shape)
        header[name] = {"dtype": code, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-(len(text) + _LENGTH_BYTES) % 64)
    stream.write(len(text).to_bytes(_LENGTH_BYTES, "little") + text)
    for name in names:
        stream.writelines(byte_chunks(arrays[name]))


def weights_digest(parameters: Mapping[str, Array]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(parameters.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        for chunk in byte_chunks(array):
            digest.update(chunk)
    return digest.hexdigest()


def byte_chunks(array: Array) -> Iterator[bytes]:
    """An array's bytes in row-major order, a chunk at a time."""
    array = np.atleast_1d(array)
    for rows in _chunks(array):
        copy_in_chunks(chunk := np.empty(array[rows].shape, array.dtype), array[rows])
        yield chunk.tobytes()


def _tensor(mapping: MappedFile, start: int, name: str, entry: Mapping[str, Any]) -> Array:
    dtype, shape, (low, high) = DTYPES[_ELEMENTS[entry["dtype"]]], entry["shape"], entry["data_offsets"]
    if high - low != math.prod(shape) * dtype.itemsize or not 0 <= low <= high <= len(mapping) - start:
        raise ValueError(f'"{name}" doesn\'t fit its place')
    return np.ndarray(shape, dtype, mapping, start + low)


def _chunks(array: Array) -> Iterator[slice]:
    row_bytes = max(abs(array.strides[0]), array[:1].nbytes, 1)
    rows = max(_CHUNK_BYTES // row_bytes, 1)
    return (slice(start, start + rows) for start in range(0, len(array), rows))


def _mapping(array: Array) -> mmap.mmap | None:
    """The shared mapping that holds an array. A private one would lose its changes with its pages."""
    owner = _owner(array)
    is_shared = isinstance(owner.base, MappedFile) or (isinstance(owner, np.memmap) and owner.mode == "r")
    return owner.base if is_shared and isinstance(owner.base, mmap.mmap) else None


def _owner(array: Array) -> Array:
    """`as_strided` puts an object of its own between a view and its base."""
    base = array.base if isinstance(array.base, np.ndarray) else getattr(array.base, "base", None)
    return _owner(base) if isinstance(base, np.ndarray) else array


def _stamp(status: os.stat_result) -> FileStamp:
    return status.st_ino, status.st_size, status.st_mtime_ns
