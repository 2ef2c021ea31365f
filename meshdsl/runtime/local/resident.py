"""Arrays that stay on local ranks between runs."""

from collections.abc import Iterable
from dataclasses import replace
from os import PathLike

import numpy as np

from meshdsl.errors import Error, caller
from meshdsl.graph.signature import Preconditions
from meshdsl.runtime.array_base import ArrayOnRanks
from meshdsl.runtime.job import JobBuffer
from meshdsl.runtime.local.memory_files import check_room, shared_arrays
from meshdsl.runtime.local.pool import Lease, RankPool, local_ranks
from meshdsl.runtime.local.protocol import GatherArray, PlaceArray, ReadArray, SaveArray
from meshdsl.runtime.stores.formats import store_path
from meshdsl.support import outputs
from meshdsl.support.element_types import Array
from meshdsl.support.files import user_path
from meshdsl.support.process_group import memory_file
from meshdsl.support.weights import copy_in_chunks


class ResidentArray(ArrayOnRanks):
    """A distributed array, as the process that started its ranks sees it. They free it once this is gone."""

    __slots__ = ("lease",)
    _WAYS_TO_CONTENTS = "Call its gather() for the whole array."

    def __init__(self, buffer: JobBuffer, pool: RankPool) -> None:
        self.buffer, self.lease = buffer, Lease(pool)
        pool.arrays.add(self.lease)

    def gather(self) -> Array:
        """A copy of the whole array."""
        check_alive([self])
        with memory_file() as file, local_ranks(self.lease.pool.ranks) as pool:
            check_alive([self])
            [whole] = shared_arrays([self.buffer], file.fileno())
            pool.run(GatherArray(self.lease.key), file.fileno())
        return np.array(whole)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a `.npy` file, or an array in Zarr, HDF5 or netCDF."""
        if stored := store_path(path):
            check_alive([self])
            with memory_file() as file, local_ranks(self.lease.pool.ranks) as pool:
                check_alive([self])
                reply = pool.run(SaveArray(self.lease.key, str(stored)), file.fileno())
            if reply.refusal:
                raise reply.refusal
            return
        whole = self.gather()
        with outputs.writing(user_path(path), outputs.ARRAY) as stream:
            np.save(stream, whole)

    def __repr__(self) -> str:
        return f"ResidentArray(shape={self.shape}, dtype={self.dtype}, ranks={self.lease.pool.ranks})"


def place_resident(buffer: JobBuffer, array: Array) -> ResidentArray:
    check_room([buffer := bare(buffer)])
    with memory_file() as file, local_ranks(len(buffer.owned)) as pool:
        copy_in_chunks(shared_arrays([buffer], file.fileno())[0], array)
        resident = ResidentArray(buffer, pool)
        pool.run(PlaceArray(resident.lease.key, buffer), file.fileno())
    return resident


def read_resident(buffer: JobBuffer, path: str) -> ResidentArray:
    check_room([buffer := bare(buffer)])
    with memory_file() as file, local_ranks(len(buffer.owned)) as pool:
        resident = ResidentArray(buffer, pool)
        reply = pool.run(ReadArray(resident.lease.key, buffer, path), file.fileno())
    if reply.refusal:
        raise reply.refusal
    return resident


def bare(buffer: JobBuffer) -> JobBuffer:
    """The ranks get checked arrays in a memory file, so they need neither data nor preconditions."""
    return replace(buffer, data=None, preconditions=Preconditions(buffer.preconditions.dtype))


def check_alive(arrays: Iterable[ResidentArray]) -> None:
    for array in arrays:
        if cause := array.lease.pool.cause_of_end:
            raise Error(
                f'"{array.buffer.name}" was on local ranks that have ended, because {cause}. Place or '
                "compute it again. To be safe from that, keep what its gather() returns.",
                caller(),
            )
