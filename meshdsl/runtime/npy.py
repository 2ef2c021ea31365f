"""`.npy` files of which each rank reads or writes only its own box."""

import math
import os
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import numpy as np

from meshdsl.errors import Error, Location
from meshdsl.runtime.job import JobBuffer
from meshdsl.runtime.mpi.world import Communicator, on_all_ranks
from meshdsl.sharding.boxes import Box
from meshdsl.support import inputs, outputs
from meshdsl.support.element_types import DTYPES, Array
from meshdsl.support.files import user_path

_LARGEST_WRITE = 2**24
"""In bytes. Rows with a halo between them are copied together first."""


def mapped(path: str | os.PathLike[str], buffer: JobBuffer) -> Array:
    """The whole array, of which only the pages that are touched are read."""
    inputs.note_read(user_path(path))
    try:
        array: Array = np.lib.format.open_memmap(user_path(path), mode="r")
    except (OSError, ValueError, EOFError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is no whole .npy file of numbers"
        raise Error(
            f'can\'t read "{buffer.name}": {cause}. Give a file from numpy.save or array.save.',
            Location(str(path)),
        ) from None
    # The format has no name for bf16, and stores it as two plain bytes.
    return array.view(DTYPES["bf16"]) if buffer.element == "bf16" and array.dtype == "V2" else array


def save_boxes(
    path: str | os.PathLike[str], comm: Communicator, shape: tuple[int, ...], local: Array, box: Box | None
) -> None:
    """All ranks write into one temporary file, which replaces the old one once all have succeeded."""
    path = user_path(path)
    with ExitStack() as unfinished:

        def begin() -> tuple[str, int] | None:
            if comm.rank:
                return None
            return _begin(unfinished.enter_context(outputs.writing(path, outputs.ARRAY)), path, shape, local)

        temporary, start = comm.bcast(on_all_ranks(comm, begin))
        on_all_ranks(
            comm, lambda: None if box is None else _write_box(temporary, path, start, shape, local, box)
        )
        on_all_ranks(comm, unfinished.close)


def _begin(stream: BinaryIO, path: object, shape: tuple[int, ...], local: Array) -> tuple[str, int]:
    """Returns the temporary file's name, and where its elements start."""
    header = {"descr": np.lib.format.dtype_to_descr(local.dtype), "fortran_order": False, "shape": shape}
    try:
        np.lib.format.write_array_header_1_0(stream, header)
        stream.truncate(stream.tell() + math.prod(shape) * local.itemsize)
    except OSError as error:
        raise _refusal(error, path) from None
    return stream.name, stream.tell()


def _write_box(
    temporary: str, path: object, start: int, shape: tuple[int, ...], local: Array, box: Box
) -> None:
    """With `pwrite`. Through a memory map, hosts would overwrite each other's parts of a shared page."""
    if not shape:
        shape, local, box = (1,), local.reshape(1), (range(1),)
    strides = [math.prod(shape[dim + 1 :]) * local.itemsize for dim in range(len(shape))]
    # From this dimension on, the box is one run in the file.
    dim = max(
        (at for at in range(1, len(shape)) if len(box[at]) < shape[at] or strides[at - 1] > _LARGEST_WRITE),
        default=0,
    )
    corner = start + sum(span.start * stride for span, stride in zip(box, strides, strict=True))
    rows = max(_LARGEST_WRITE // strides[dim], 1)
    try:
        with Path(temporary).open("r+b", buffering=0) as file:
            for outer in np.ndindex(local.shape[:dim]):
                offset = corner + sum(at * stride for at, stride in zip(outer, strides, strict=False))
                for row in range(0, local.shape[dim], rows):
                    _write(file.fileno(), local[outer][row : row + rows], offset + row * strides[dim])
            os.fsync(file.fileno())
    except OSError as error:
        raise _refusal(error, path) from None


def _write(descriptor: int, run: Array, offset: int) -> None:
    data = np.ascontiguousarray(run).reshape(-1).view(np.uint8).data
    while data:
        written = os.pwrite(descriptor, data, offset)
        data, offset = data[written:], offset + written


def _refusal(error: OSError, path: object) -> Error:
    return Error(
        f"can't write this file: {error.strerror}. Choose a folder that has room, and that all ranks share.",
        Location(str(path)),
    )
