"""Native code, loaded into this process and bound to a communicator."""

import ctypes
import operator
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import compress, count
from typing import NoReturn

import numpy as np

from meshdsl.lowering.native import (
    BIND,
    FREE_SPARES,
    HANDLES,
    KEEP_SPARES_IN,
    MAIN,
    OUTPUT_TO,
    RECORD,
    RECORD_IN,
    STAMP,
    NativeCode,
)
from meshdsl.runtime.loader import LoadedObject
from meshdsl.runtime.mpi.world import Communicator
from meshdsl.runtime.threads import ThreadTeam
from meshdsl.support.element_types import Array

_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)
_Bind = ctypes.CFUNCTYPE(None, ctypes.c_uint64, ctypes.c_void_p, ctypes.c_int64, _Handler)
_OutputTo = ctypes.CFUNCTYPE(None, _Handler)
_TakesTable = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_RecordIn = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
_KeepSparesIn = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)

_SPARES = (ctypes.c_void_p * 16)()
"""Large temporaries that were freed. All programs share them, so they take no more than one's peak."""


class BoundCode:
    def __init__(
        self, code: NativeCode, comm: Communicator, threads: int, on_failure: Callable[[str], NoReturn]
    ) -> None:
        from mpi4py import MPI

        _keep_freed_memory()
        self._loaded = LoadedObject(code.object_file, code.imports)
        self.call: Callable[[bytes], None] = _TakesTable(self._loaded.address(MAIN))
        """Takes the descriptors of all buffers."""
        self._handler = _Handler(lambda failure, detail: on_failure(code.describe(failure, detail)))
        known = [int(MPI.IN_PLACE) if name == "IN_PLACE" else getattr(MPI, name).handle for name in HANDLES]
        self._handles = (ctypes.c_uint64 * (len(known) + code.groups + code.blocks))(*known)
        self._groups = slice(len(known), len(known) + code.groups)
        weakref.finalize(
            self, _free_blocks, self._handles, range(self._groups.stop, len(self._handles))
        ).atexit = False
        self._versions: Sequence[object] = ()
        _Bind(self._loaded.address(BIND))(comm.handle, self._handles, comm.rank, self._handler)
        _KeepSparesIn(self._loaded.address(KEEP_SPARES_IN))(_SPARES, len(_SPARES))
        weakref.finalize(self, _free_spares, self._loaded).atexit = False
        team = ThreadTeam(self._loaded, threads if code.threaded else 1)
        self._stop_threads = weakref.finalize(self, team.stop)
        self._stop_threads.atexit = False
        self.exchanges = code.records
        """How many it records, if it is profiled."""

    def forget_changed(self, versions: Sequence[object], comm: Communicator) -> None:
        """Frees each kept block whose version has changed on some rank, so that it is made anew."""
        from mpi4py import MPI

        changed = bytearray(map(operator.ne, versions, self._versions or [None] * len(versions)))
        comm.Allreduce(MPI.IN_PLACE, changed, MPI.BOR)
        self._versions = versions
        _free_blocks(self._handles, compress(count(self._groups.stop), changed))

    def output_to(self, handler: Callable[[int, int], None]) -> None:
        """Code that prints or saves needs this before its first call."""
        self._output_handler = _Handler(handler)
        _OutputTo(self._loaded.address(OUTPUT_TO))(self._output_handler)

    def start_recording(self, runs: int) -> tuple[Array, Array]:
        """What profiled code will fill in: a record for each exchange, and stamps for its first runs."""
        records, stamps = self._recording = (
            np.zeros(self.exchanges, RECORD),
            np.zeros((self.exchanges, runs), STAMP),
        )
        if self.exchanges:
            _RecordIn(self._loaded.address(RECORD_IN))(records.ctypes.data, stamps.ctypes.data, runs)
        return self._recording

    def free_spares(self) -> None:
        _free_spares(self._loaded)

    def close(self) -> None:
        from mpi4py import MPI

        self.free_spares()
        self._stop_threads()
        for handle in filter(None, self._handles[self._groups]):
            MPI.Comm.fromhandle(handle).Free()


def _free_spares(code: LoadedObject) -> None:
    ctypes.CFUNCTYPE(None)(code.address(FREE_SPARES))()


def _free_blocks(handles: "ctypes.Array[ctypes.c_uint64]", slots: Iterable[int]) -> None:
    for slot in slots:
        ctypes.CDLL(None).free(ctypes.c_void_p(handles[slot]))
        handles[slot] = 0


@cache
def _keep_freed_memory() -> None:
    """Spare each call the page faults of its temporaries and results.

    glibc hands freed memory back to the system, until it has seen a larger block freed. It adapts so to
    blocks of up to 32 MiB. This one is never touched.
    """
    np.empty(2**25 - 2**16, np.uint8)
