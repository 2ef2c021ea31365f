"""Gather the values that native code outputs on the first rank, in the order of the program."""

import ctypes
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import NoReturn

import numpy as np

from meshdsl.errors import Error
from meshdsl.runtime.array import owned_view
from meshdsl.runtime.job import JobBuffer, JobOutput
from meshdsl.runtime.local_parts import LocalPart, first_owners, undealt
from meshdsl.runtime.mpi.world import Communicator, byte_messages
from meshdsl.runtime.npy import save_boxes
from meshdsl.runtime.output_writing import ReadyOutput, file_name, naming_failures, write_output
from meshdsl.support.element_types import Array

MOST_BYTES_GATHERED = 2**28
"""Launched ranks write a larger `.npy` file by parts, since one rank may have no room for the array."""


class OutputHandler:
    """All ranks call it together. `forward` takes the outputs of ranks that write none themselves."""

    def __init__(
        self,
        outputs: Sequence[JobOutput],
        comm: Communicator,
        on_failure: Callable[[str], NoReturn],
        forward: Callable[[ReadyOutput], None] | None,
    ) -> None:
        self._outputs, self._comm, self._on_failure, self._forward = outputs, comm, on_failure, forward
        self._owners = {each: first_owners(each.owned) for output in outputs for each in output.buffers}
        self._is_muted = False

    @contextmanager
    def muted(self) -> Iterator[None]:
        self._is_muted = True
        try:
            yield
        finally:
            self._is_muted = False

    def __call__(self, number: int, table: int) -> None:
        """`table` has the address of each operand's buffer. No exception can pass through native code."""
        if self._is_muted:
            return
        output = self._outputs[number]
        try:
            with naming_failures(output.location):
                addresses = (ctypes.c_uint64 * len(output.buffers)).from_address(table)
                self._handle(output, list(map(self._own_part, output.buffers, addresses)))
        except Error as error:
            self._on_failure(str(error))
        except BaseException as error:
            self._on_failure(f"{output.location}: {type(error).__name__} during this output")

    def _own_part(self, buffer: JobBuffer, address: int) -> Array:
        shape = [len(span) for span in buffer.stored[self._comm.rank]]
        nbytes = math.prod(shape) * buffer.dtype.itemsize
        memory = memoryview((ctypes.c_char * nbytes).from_address(address)) if nbytes else b""
        return owned_view(buffer, self._comm.rank, np.frombuffer(memory, buffer.dtype).reshape(shape))

    def _handle(self, output: JobOutput, parts: list[Array]) -> None:
        if not self._forward and output.action.destination == "save" and self._is_large(output.buffers[0]):
            self._save_by_parts(output, parts)
        else:
            wholes = list(map(self._gathered, output.buffers, parts))
            if self._comm.rank == 0:
                (self._forward or write_output)(ReadyOutput(output.action, output.location, wholes))
        self._comm.Barrier()  # A rank that went on and failed would end the job before this is written.

    def _is_large(self, buffer: JobBuffer) -> bool:
        nbytes = math.prod(buffer.shape) * buffer.dtype.itemsize
        return len(self._owners[buffer]) > 1 and nbytes > MOST_BYTES_GATHERED

    def _save_by_parts(self, output: JobOutput, parts: list[Array]) -> None:
        (buffer, *others), rank = output.buffers, self._comm.rank
        values = [parts[0], *map(self._gathered, others, parts[1:])]
        path = None if rank else file_name(ReadyOutput(output.action, output.location, values))
        owned, part = undealt(self._comm, buffer.shape, buffer.owned, parts[0])
        box = owned[rank] if rank in self._owners[buffer] else None
        with suppress(Error) if rank else nullcontext():  # All get the error, and one reports it.
            save_boxes(self._comm.bcast(path), self._comm, buffer.shape, part, box)

    def _gathered(self, buffer: JobBuffer, part: Array) -> Array:
        """The whole array, on the first rank. The others get their own part back."""
        rank, owners = self._comm.rank, self._owners[buffer]
        if rank:
            for message in byte_messages(np.ascontiguousarray(part)) if rank in owners else ():
                self._comm.Send(message, 0)
            return part
        if owners == [0]:
            return part
        whole = np.empty(buffer.shape, buffer.dtype)
        for owner in owners:
            piece = np.empty(buffer.owned.sizes[owner], buffer.dtype) if owner else part
            for message in byte_messages(piece) if owner else ():
                self._comm.Recv(message, owner)
            LocalPart.whole(whole).copy_from(LocalPart.of(piece, buffer.owned, owner))
        return whole
