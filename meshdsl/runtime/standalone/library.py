"""Write a job's native code, with its parameters inside, and the interfaces to it."""

import re
from pathlib import Path

import numpy as np

from meshdsl.errors import Error, caller
from meshdsl.lowering.compiler import compile_spmd
from meshdsl.lowering.native import EXPORTED, PLAIN, NativeCode
from meshdsl.mlir.tools import run_binary_tool, toolchain_library
from meshdsl.runtime.arguments import parameter_array
from meshdsl.runtime.array import box_view
from meshdsl.runtime.job import Job, JobBuffer
from meshdsl.runtime.loader import HELPERS
from meshdsl.runtime.local_parts import LocalPart
from meshdsl.runtime.standalone.interfaces import Interface, identifier
from meshdsl.sharding.boxes import Box
from meshdsl.support import outputs
from meshdsl.support.process_group import memory_file, path_in_child

_ALIGNMENT = 64
_SECTION = ".data.meshdsl"
_OPENBLAS = re.compile(rb"scipy_(cblas_\w+|[sdcz][a-z0-9]+_)\0")
"""The routines of BLAS and LAPACK, with the prefix that only the wheel gives them."""


def write_library(job: Job, folder: Path, name: str | None, function: str) -> list[Path]:
    """`name` begins every symbol. By default it comes from the function's."""
    if name is not None and not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,31}", name)):
        raise Error(f"{name!r} is no name for C and Fortran. Give up to 32 letters, digits and _.", caller())
    if job.outputs:
        raise Error(
            "an object file has no Python to print or save with. Remove this, and return the values instead.",
            job.outputs[0].location,
        )
    for buffer in (each for each in job.buffers if each.owned.order and each.data is None):
        raise Error(
            f'"{buffer.name}" is cyclic, but an object file takes a box of consecutive indices from each '
            f'rank. Give the plan a mesh.shard("{buffer.name}", ...) without cyclic=.',
            caller(),
        )
    name = name or identifier(function)
    code = compile_spmd(job.spmd_ir, job.entry, PLAIN, job.script)
    constants, offsets = _constants(job)
    interface = Interface(name, job, code, offsets, _libraries(code))
    files = {
        f"{name}.o": (outputs.OBJECT, _linkable(code, name, constants)),
        f"{name}.h": (outputs.INTERFACE, interface.c_header().encode()),
        f"{name}_module.f90": (outputs.INTERFACE, interface.fortran_module().encode()),
    }
    return outputs.write_folder(folder, files)


def _constants(job: Job) -> tuple[bytearray, dict[JobBuffer, list[int]]]:
    """The parameters and specialised scalars, and where each rank's box starts. Replicas share one."""
    data, offsets = bytearray(_ALIGNMENT), {}
    for buffer in [each for each in job.buffers if each.data is not None]:
        starts: dict[tuple[Box, Box], int] = {}
        for boxes in dict.fromkeys(zip(buffer.owned, buffer.stored, strict=True)):
            starts[boxes] = len(data)
            data += _stored(buffer, *boxes)
            data += bytes(-len(data) % _ALIGNMENT)
        offsets[buffer] = [starts[boxes] for boxes in zip(buffer.owned, buffer.stored, strict=True)]
    return data, offsets


def _stored(buffer: JobBuffer, owned: Box, stored: Box) -> bytes:
    whole = parameter_array(buffer)
    array = np.zeros([len(span) for span in stored], whole.dtype)
    if all(owned):
        inside = (range(x.start - y.start, x.stop - y.start) for x, y in zip(owned, stored, strict=True))
        LocalPart(box_view(array, tuple(inside)), owned, buffer.owned.order).copy_from(LocalPart.whole(whole))
    return array.tobytes()


def _linkable(code: NativeCode, name: str, constants: bytearray) -> bytes:
    """Symbols get the name in front, so that one executable can hold several plans."""
    object_file, renamed = (
        code.object_file,
        {symbol: f"{name}_{symbol}" for symbol in EXPORTED} | _imported(code),
    )
    blas = sorted(set(_OPENBLAS.findall(object_file)))
    renamed |= {f"scipy_{routine.decode()}": routine.decode() for routine in blas}
    options = [
        *(f"--redefine-sym={old}={new}" for old, new in renamed.items()),
        # Writable, because the program fills a parameter's halo in place.
        f"--set-section-flags={_SECTION}=alloc,data,contents",
        f"--set-section-alignment={_SECTION}={_ALIGNMENT}",
        f"--add-symbol={name}_meshdsl_constants={_SECTION}:0,global,object",
    ]
    with memory_file(constants) as file:
        section = f"--add-section={_SECTION}={path_in_child(file)}"
        return run_binary_tool("llvm-objcopy", [section, *options, "-", "-"], object_file, file)


def _imported(code: NativeCode) -> dict[str, str]:
    """The system's linker finds users' functions by their symbols alone."""
    libraries: dict[str, str] = {}
    for each in code.imports:
        if libraries.setdefault(each.symbol, each.library) != each.library:
            raise Error(
                f'two libraries give "{each.symbol}", but a linker takes one. Rename the other.',
                each.location,
            )
    return {each.name: each.symbol for each in code.imports}


def _libraries(code: NativeCode) -> list[str]:
    object_file = code.object_file
    flags = [
        *(Path(each).name for each in code.libraries),
        "-lm",
        "-lpthread",
        *["-lopenblas"] * bool(_OPENBLAS.search(object_file)),
    ]
    return flags + [toolchain_library("mlir_c_runner_utils").name] * bool(HELPERS.search(object_file))
