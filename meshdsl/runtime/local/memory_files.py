"""Arrays travel between a Python process and its local ranks in one memory file.

It has no name: only a process that is sent its descriptor can open it, and it vanishes with the last of them.
"""

import math
import mmap
import os
from collections.abc import Container, Mapping, Sequence
from itertools import accumulate

import numpy as np

from meshdsl.errors import Error
from meshdsl.runtime.job import JobBuffer
from meshdsl.runtime.quotas import memory_limit
from meshdsl.support.element_types import Array
from meshdsl.support.weights import FileRegion, MappedFile

_REMEDY = "Use smaller arrays, or keep them distributed: call plan.compile() under a launcher."


def check_room(buffers: Sequence[JobBuffer], in_files: Container[int] = ()) -> None:
    """The system grants memory that it lacks, and later kills some process for it: perhaps the caller's."""
    needed = 0
    for at, buffer in enumerate(buffers):
        on_ranks = sum(math.prod(sizes) for sizes in buffer.owned.sizes.tolist())
        in_memory_file = 0 if at in in_files else math.prod(buffer.shape)
        needed += (on_ranks + in_memory_file) * buffer.dtype.itemsize
    if needed > (limit := memory_limit()):
        raise Error(
            f"the arguments and results take {needed:,} bytes on local ranks, but this machine has "
            f"{limit:,} bytes of memory. {_REMEDY}"
        )


def shared_arrays(buffers: Sequence[JobBuffer], descriptor: int) -> list[Array]:
    """A whole array for each buffer, in the memory file."""
    sizes = [math.prod(buffer.shape) * buffer.dtype.itemsize for buffer in buffers]
    *starts, end = accumulate((size + -size % mmap.PAGESIZE for size in sizes), initial=0)
    length = max(end, 1)
    try:
        if os.fstat(descriptor).st_size < length:
            os.ftruncate(descriptor, length)
        memory = MappedFile(descriptor, length)
    except OSError as error:
        raise Error(
            f"the arguments and results take {length:,} bytes, which can't be mapped: "
            f"{error.strerror}. {_REMEDY}"
        ) from None
    return [
        np.ndarray(buffer.shape, buffer.dtype, memory, start)
        for buffer, start in zip(buffers, starts, strict=True)
    ]


def with_regions(arrays: Sequence[Array], regions: Mapping[int, FileRegion]) -> list[Array]:
    files = {path: MappedFile.open(path) for path in {region.path for region in regions.values()}}
    mapped = {
        at: np.ndarray(arrays[at].shape, arrays[at].dtype, files[path], offset, strides)
        for at, (path, offset, strides) in regions.items()
    }
    return [mapped.get(at, array) for at, array in enumerate(arrays)]
