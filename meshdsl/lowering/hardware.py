"""The target processor: its name for LLVM and for the cache of native code, its vectors and its cache."""

import ctypes
import os
import platform
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from meshdsl.errors import Error, suggest
from meshdsl.mlir.tools import toolchain_library

LINE_BYTES = 64

_LEVELS = {
    "x86-64": ["+sse2"],
    "x86-64-v2": ["+sse2", "+sse4.2"],
    "x86-64-v3": ["+sse2", "+sse4.2", "+avx", "+avx2", "+fma"],
    "x86-64-v4": ["+sse2", "+sse4.2", "+avx", "+avx2", "+fma", "+avx512f"],
}
"""The x86-64 microarchitecture levels, with the features that lowering tests for."""


@cache
def target_cpu() -> str:
    """The value for LLVM's `-mcpu`."""
    name = os.environ.get("MESHDSL_CPU") or "native"
    known = ["native", *_LEVELS] if platform.machine() == "x86_64" else ["native"]
    if name not in known:
        raise Error(f'MESHDSL_CPU is "{name}", which is unknown. {suggest(name, known)}')
    return name


@cache
def processor() -> str:
    """Equal on machines that can run each other's native code, and for which it is tuned alike."""
    # The C library's version says which vector functions there are.
    system = [platform.system(), *platform.libc_ver()]
    if target_cpu() in _LEVELS:
        return " ".join([*system, target_cpu(), *_LEVELS[target_cpu()]])
    llvm = ctypes.CDLL(str(toolchain_library("LLVM")))
    llvm.LLVMGetHostCPUName.restype = llvm.LLVMGetHostCPUFeatures.restype = ctypes.c_char_p
    features = sorted(llvm.LLVMGetHostCPUFeatures().decode().split(","))
    return " ".join([*system, llvm.LLVMGetHostCPUName().decode(), *features])


class Hardware(NamedTuple):
    vector_bytes: int
    registers: int
    cache_bytes: int
    """The L2 cache of one core."""


@cache
def hardware() -> Hardware:
    features = processor().split()
    if "+avx512f" in features:
        return Hardware(64, 32, _cache_bytes())
    if "+avx" in features:
        return Hardware(32, 16, _cache_bytes())
    return Hardware(16, 16 if "+sse2" in features else 32, _cache_bytes())


def _cache_bytes() -> int:
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        with suppress(OSError, ValueError):
            if int((folder / "level").read_text()) == 2:
                # A larger one is shared by several cores.
                return min(int((folder / "size").read_text().strip().removesuffix("K")) * 1024, 2**21)
    return 2**19
