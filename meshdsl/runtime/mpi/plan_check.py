"""Check that launched ranks have the same plan and arguments, and are on the planned hosts."""

import hashlib
import ipaddress
import socket
import warnings
import zlib
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from meshdsl.errors import Error, caller
from meshdsl.runtime.job import Job, JobBuffer
from meshdsl.runtime.mpi.world import Communicator
from meshdsl.support.element_types import Array
from meshdsl.support.weights import byte_chunks, file_position

_MOST_LISTED = 4


class Checksum(NamedTuple):
    """Of one rank's argument."""

    quick: Hashable
    """Where these are equal, so are the contents."""
    full: Callable[[], int]
    box: Hashable = None
    """What it covers, unless that is the whole."""


def whole_checksum(array: Array) -> Checksum:
    if place := file_position(array):  # Reading all of it would defeat loading only a part.
        return Checksum((place, array.strides), lambda: _crc(array))
    crc = _crc(array)
    return Checksum(crc, lambda: crc)


def box_checksum(buffer: JobBuffer, rank: int, local: Array) -> Checksum:
    """Only a box that several ranks own can differ between them."""
    boxes = list(buffer.owned)
    crc = _crc(local) if boxes.count(boxes[rank]) > 1 else 0
    return Checksum(crc, lambda: crc, boxes[rank])


def _crc(array: Array) -> int:
    if array.flags.c_contiguous and not file_position(array):
        return zlib.crc32(array.reshape(-1).view(np.uint8).data)
    return reduce(lambda crc, chunk: zlib.crc32(chunk, crc), byte_chunks(array), 0)


def _first_difference(checksums: Sequence[Checksum], comm: Communicator) -> tuple[int, int, int] | None:
    """The position of an array, and two ranks that differ in it. All ranks get the same answer."""
    for at, sums in enumerate(zip(*comm.allgather([(x.box, x.quick) for x in checksums]), strict=True)):
        if _differing_pair(sums) and (
            pair := _differing_pair(comm.allgather((checksums[at].box, checksums[at].full())))
        ):
            return at, *pair
    return None


def _differing_pair(sums: Sequence[tuple[Hashable, Hashable]]) -> tuple[int, int] | None:
    firsts: dict[Hashable, int] = {}
    for rank, (box, checksum) in enumerate(sums):
        if sums[first := firsts.setdefault(box, rank)][1] != checksum:
            return first, rank
    return None


def check_same_arguments(arguments: Sequence[tuple[JobBuffer, Checksum]], comm: Communicator) -> None:
    if found := _first_difference([checksum for _, checksum in arguments], comm):
        at, first, second = found
        raise Error(
            f'Ranks {first} and {second} were given different contents for "{arguments[at][0].name}". '
            "Make it from the same inputs and seeds on every rank, and not with np.empty, or send it from "
            "one with comm.bcast. To give each rank a part of its own, shard it and pass exe.place a "
            "function of the box.",
            caller(),
        )


def check_same_plan(job: Job, comm: Communicator) -> None:
    if comm.size == 1:
        return
    parts = {name: text.encode(errors="replace") for name, text in job.origins().items()}
    first, *others = comm.allgather({name: hashlib.sha256(data).digest() for name, data in parts.items()})
    for rank, other in enumerate(others, start=1):
        if differing := [name for name in first if other.get(name) != first[name]]:
            raise _different_plans(rank, differing[0])
    weights = [whole_checksum(each.data) for each in job.buffers if each.data is not None]
    if found := _first_difference(weights, comm):
        raise _different_plans(found[2], "weights")


def _different_plans(rank: int, part: str) -> Error:
    return Error(
        f"Ranks 0 and {rank} hold different plans: they differ in the {part}. "
        "Make the plan from the same inputs and seeds on every rank, or load one saved plan.",
        caller(),
    )


def check_hosts(job: Job, comm: Communicator) -> None:
    """Rank 0 warns. The results are right wherever the ranks run."""
    found = comm.gather(socket.gethostname())
    if found and job.hosts and (wrong := misplaced(job.hosts, found)):
        listed = [f"rank {rank} is on {found[rank]}, not {job.hosts[rank]}" for rank in wrong[:_MOST_LISTED]]
        where = caller()
        warnings.warn_explicit(
            f"{len(wrong)} of {comm.size} ranks are on other hosts than planned, so the plan may be slow: "
            f"{'; '.join(listed)}. Launch with the file from mesh.write_hostfile.",
            UserWarning,
            where.file if where else "meshdsl",
            where.line if where else 0,
        )


def misplaced(planned: Sequence[str], found: Sequence[str]) -> list[int]:
    """Where the plan names no machine, ranks need only be together, as planned."""
    meant = {
        host: found[planned.index(host)] if _is_anonymous(host) else host for host in dict.fromkeys(planned)
    }
    return [rank for rank, host in enumerate(planned) if _short(meant[host]) != _short(found[rank])]


def _is_anonymous(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return True


def _short(host: str) -> str:
    return host.partition(".")[0].lower()
