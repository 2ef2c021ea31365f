"""The C header and the Fortran module of an object file, filled in from their templates."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from string import Template

from meshdsl.lowering.native import HANDLES, NativeCode
from meshdsl.runtime.arguments import type_name
from meshdsl.runtime.job import Job, JobBuffer
from meshdsl.sharding.boxes import Box

_TYPES = {
    "i1": ("bool", "logical(c_bool)"),
    **{
        f"{sign}i{bits}": (f"{'u' * (sign == 'u')}int{bits}_t", f"integer(c_int{bits}_t)")
        for sign in ("", "s", "u")
        for bits in (8, 16, 32, 64)
    },
    "index": ("int64_t", "integer(c_int64_t)"),
    **dict.fromkeys(("f16", "bf16"), ("uint16_t", "integer(c_int16_t)")),
    "f32": ("float", "real(c_float)"),
    "f64": ("double", "real(c_double)"),
    "complex<f32>": ("float _Complex", "complex(c_float_complex)"),
    "complex<f64>": ("double _Complex", "complex(c_double_complex)"),
}
_SUFFIXES = {"input": "in", "mutable": "inout", "result": "out", "mask": "mask"}
"""They also keep a name from being a keyword."""
_LONGEST_NAME = 20
"""Fortran allows 63 characters, prefix and suffix included."""


def identifier(name: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:_LONGEST_NAME]
    return plain if plain[:1].isalpha() else f"v{plain}"


@dataclass(frozen=True)
class Interface:
    name: str
    job: Job
    code: NativeCode
    constants: Mapping[JobBuffer, Sequence[int]]
    """For the buffers that the object holds, where each rank's box starts."""
    libraries: Sequence[str]

    @cached_property
    def _arguments(self) -> dict[JobBuffer, str]:
        """The buffers that the caller passes, with names that differ in more than their case."""
        names: dict[JobBuffer, str] = {}
        for at, buffer in enumerate(self.job.buffers):
            if buffer not in self.constants:
                name = f"{identifier(buffer.name)}_{_SUFFIXES[buffer.role]}".lower()
                names[buffer] = f"{name}{at}" if name in names.values() else name
        return names

    def c_header(self) -> str:
        buffers, arguments = self.job.buffers, self._arguments
        pointers = [f"{_c_pointer(buffer)}{name}" for buffer, name in arguments.items()]
        return self._filled(
            "header.h",
            libraries=" ".join(self.libraries),
            buffers=len(buffers) + 1,
            words=sum(3 + 2 * max(len(each.shape), 1) for each in buffers) + 1,
            threaded=int(self.code.threaded),
            handles=", ".join(f"(uintptr_t)MPI_{name}" for name in HANDLES),
            known=len(HANDLES),
            groups=self.code.groups,
            blocks=self.code.blocks,
            forgetting=_lines(
                f"{self.name}_forget(kernel, {block});"
                for block, each in enumerate(self.job.index_arguments)
                if each
            ),
            enumerators=_lines(f"{name} = {at}, /* {kind} */" for name, at, kind in self._enumerators()),
            parameters="".join(f",\n    {each}" for each in pointers),
            pointers=", ".join(pointers) or "void",
            passed="".join(f", {name}" for name in arguments.values()),
            messages=_lines(f"{_c_string(message)}," for message in self.code.messages),
            boxes=_lines(map(_c_boxes, buffers)),
            offsets=_lines(
                f"static const int64_t offsets{buffers.index(buffer)}[] = {_braced(starts)};"
                for buffer, starts in self.constants.items()
            ),
            data=_lines(
                f"(uintptr_t){arguments[buffer]},"
                if buffer in arguments
                else f"(uintptr_t)({self.name}_meshdsl_constants + offsets{at}[kernel->rank]),"
                for at, buffer in enumerate(buffers)
            ),
        )

    def fortran_module(self) -> str:
        enumerators = [
            f"integer(c_int), parameter :: {name} = {at}  ! {kind}" for name, at, kind in self._enumerators()
        ]
        declarations = [
            f"{_TYPES[buffer.element][1]} :: {name}{'(*)' * bool(buffer.shape)}"
            for buffer, name in self._arguments.items()
        ]
        return self._filled(
            "module.f90",
            enumerators=_lines(enumerators, indent=2),
            passed=", &\n        ".join(self._arguments.values()),
            declarations=_lines(declarations, indent=6),
        )

    def _enumerators(self) -> list[tuple[str, int, str]]:
        return [
            (f"{self.name}_{name}".upper(), self.job.buffers.index(buffer), type_name(buffer))
            for buffer, name in self._arguments.items()
        ]

    def _filled(self, template: str, **parts: object) -> str:
        text = Path(__file__).with_name(f"{template}.in").read_text(encoding="utf-8")
        dims = max([1, *(len(each.shape) for each in self.job.buffers)])
        return Template(text).substitute(
            parts, name=self.name, NAME=self.name.upper(), ranks=self.job.ranks, dims=dims
        )


def _lines(lines: Iterable[str], indent: int = 4) -> str:
    return ("\n" + " " * indent).join(lines)


def _braced(items: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, items))}}}"


def _c_pointer(buffer: JobBuffer) -> str:
    is_constant = buffer.role == "input" and buffer.owned == buffer.stored
    return f"{'const ' * is_constant}{_TYPES[buffer.element][0]} *"


def _c_boxes(buffer: JobBuffer) -> str:
    def box(owned: Box, stored: Box) -> str:
        starts, stored_starts = ([span.start for span in each] for each in (owned, stored))
        rows = starts, map(len, owned), stored_starts, map(len, stored)
        return _braced([len(owned), *map(_braced, rows), math.prod(map(len, stored))])

    return _braced(map(box, buffer.owned, buffer.stored)) + ","


def _c_string(text: str) -> str:
    """With every byte spelt out that could end the string, or be part of a trigraph."""
    spelt = (
        chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}"
        for byte in text.encode(errors="replace")
    )
    return f'"{"".join(spelt)}"'
