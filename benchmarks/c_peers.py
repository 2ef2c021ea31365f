"""Build `peers.c`, and load it into the rank that also runs meshdsl's code."""

import ctypes
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import numpy as np

PEERS = Path(__file__).with_name("peers.c")


def load(source=PEERS, libraries=()):
    compiler = Path(sysconfig.get_path("scripts"), "mpicc")
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "peers.so")
        flags = ["-O3", "-march=native", "-shared", "-fPIC"]
        linked = [f"-l{name}" for name in (*libraries, "m")]
        subprocess.run([compiler, *flags, source, "-o", library, *linked], check=True, timeout=120)
        return ctypes.CDLL(str(library))


def aligned(array):
    """A copy that starts on a cache line, as meshdsl's arrays do."""
    memory = np.empty(array.nbytes + 64, np.uint8)
    start = -memory.ctypes.data % 64
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def call(function, *arguments):
    function(
        *(
            ctypes.c_void_p(x.ctypes.data) if isinstance(x, np.ndarray) else ctypes.c_long(x)
            for x in arguments
        )
    )
