"""Load an object file into this process with LLVM's JIT linker, so that no system linker is needed."""

import ctypes
import importlib
import re
import weakref
from collections.abc import Sequence
from contextlib import suppress
from ctypes import POINTER, byref, c_char_p, c_size_t, c_uint64, c_void_p
from functools import cache

from meshdsl.errors import Error
from meshdsl.lowering.native import VECTOR_MATH, NativeImport
from meshdsl.mlir.tools import toolchain_library
from meshdsl.runtime.libraries import library_function

HELPERS = re.compile(rb"__trunc|__extend|__gnu_|__powi|memrefCopy")
"""Conversions of f16 and bf16, integer powers and so on, where the processor has no instruction."""

_SIGNATURES = {
    "LLVMOrcCreateLLJIT": (c_void_p, [POINTER(c_void_p), c_void_p]),
    "LLVMOrcDisposeLLJIT": (c_void_p, [c_void_p]),
    "LLVMOrcLLJITGetMainJITDylib": (c_void_p, [c_void_p]),
    "LLVMOrcLLJITAddObjectFile": (c_void_p, [c_void_p, c_void_p, c_void_p]),
    "LLVMOrcLLJITLookup": (c_void_p, [c_void_p, POINTER(c_uint64), c_char_p]),
    "LLVMOrcLLJITMangleAndIntern": (c_void_p, [c_void_p, c_char_p]),
    "LLVMOrcAbsoluteSymbols": (c_void_p, [c_void_p, c_size_t]),
    "LLVMOrcJITDylibDefine": (c_void_p, [c_void_p, c_void_p]),
    "LLVMCreateMemoryBufferWithMemoryRangeCopy": (c_void_p, [c_char_p, c_size_t, c_char_p]),
    "LLVMGetErrorMessage": (c_char_p, [c_void_p]),
}
_EXPORTED_AND_CALLABLE = 1 | 4


class LoadedObject:
    """The code stays in memory for as long as this object lives."""

    def __init__(self, object_file: bytes, imports: Sequence[NativeImport] = ()) -> None:
        addresses = {x.name: library_function(x.library, x.symbol, x.location) for x in imports}
        llvm = linker()
        # These two take longer to load than the rest together, so they wait until some code names them.
        if b"scipy_" in object_file:
            blas()
        if HELPERS.search(object_file):
            helpers()
        self._jit = c_void_p()
        _check(llvm.LLVMOrcCreateLLJIT(byref(self._jit), None))
        weakref.finalize(self, llvm.LLVMOrcDisposeLLJIT, self._jit).atexit = False
        for name, address in addresses.items():
            self._define(name, address)
        contents = llvm.LLVMCreateMemoryBufferWithMemoryRangeCopy(object_file, len(object_file), b"meshdsl")
        _check(
            llvm.LLVMOrcLLJITAddObjectFile(self._jit, llvm.LLVMOrcLLJITGetMainJITDylib(self._jit), contents)
        )

    def _define(self, name: str, address: int) -> None:
        """For this code alone, so that a user's function neither hides another nor is hidden."""
        llvm = linker()
        interned = llvm.LLVMOrcLLJITMangleAndIntern(self._jit, name.encode())
        unit = llvm.LLVMOrcAbsoluteSymbols((c_uint64 * 3)(interned, address, _EXPORTED_AND_CALLABLE), 1)
        _check(llvm.LLVMOrcJITDylibDefine(llvm.LLVMOrcLLJITGetMainJITDylib(self._jit), unit))

    def address(self, symbol: str) -> int:
        found = c_uint64()
        _check(linker().LLVMOrcLLJITLookup(self._jit, byref(found), symbol.encode()))
        return found.value


@cache
def blas() -> ctypes.CDLL:
    """OpenBLAS on one thread, visible to native code."""
    library = ctypes.CDLL(importlib.import_module("scipy_openblas32").dll._name, ctypes.RTLD_GLOBAL)
    library.scipy_openblas_set_num_threads(1)
    return library


@cache
def helpers() -> ctypes.CDLL:
    """MLIR's library of `HELPERS`, visible to native code."""
    return ctypes.CDLL(str(toolchain_library("mlir_c_runner_utils")), ctypes.RTLD_GLOBAL)


def _check(error: int | None) -> None:
    if error:
        raise Error(f"The native code could not be loaded: {linker().LLVMGetErrorMessage(error).decode()}")


@cache
def linker() -> ctypes.CDLL:
    """LLVM, ready to link native code."""
    _expose_libraries()
    llvm = ctypes.CDLL(str(toolchain_library("LLVM")))
    for name, (result, arguments) in _SIGNATURES.items():
        getattr(llvm, name).restype = result
        getattr(llvm, name).argtypes = arguments
    for architecture in ("X86", "AArch64"):
        for part in ("TargetInfo", "Target", "TargetMC"):
            if initialise := getattr(llvm, f"LLVMInitialize{architecture}{part}", None):
                initialise()
    return llvm


def _expose_libraries() -> None:
    """Make the functions that native code calls visible to the linker."""
    # Opening mpi4py's extension exposes whichever MPI library it is linked to.
    ctypes.CDLL(importlib.import_module("mpi4py.MPI").__file__, ctypes.RTLD_GLOBAL)
    for optional in ("libgcc_s.so.1", VECTOR_MATH):
        with suppress(OSError):
            ctypes.CDLL(optional, ctypes.RTLD_GLOBAL)
