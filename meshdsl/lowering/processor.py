"""Identify the target processor, for LLVM and for the cache of native code."""

import ctypes
import os
import platform
from functools import cache

from meshdsl.errors import Error, suggest
from meshdsl.mlir.tools import toolchain_library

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
