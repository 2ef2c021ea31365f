"""Detect a program's format, and convert it to the dialects that meshdsl compiles."""

import re
from collections.abc import Callable
from importlib import import_module
from os import PathLike

from meshdsl.errors import Location
from meshdsl.frontends.mlir.bytecode import decode
from meshdsl.frontends.mlir.preverify import check_nesting, preverified
from meshdsl.frontends.mlir.source import Source
from meshdsl.frontends.mlir.syntax import has_ops
from meshdsl.support import limits
from meshdsl.support.files import decode_text, read_bytes
from meshdsl.tensor.ir import TensorFunction

_BYTECODE = b"ML\xefR"
_STABLEHLO = "meshdsl.frontends.stablehlo.importer"

_CONVERTERS: dict[str, Callable[[str], bool]] = {
    "meshdsl.frontends.mlir.shardy": lambda text: "sdy." in text,
    "meshdsl.frontends.mlir.old_mesh": lambda text: has_ops(text, "mesh"),
    "meshdsl.frontends.mlir.tosa": lambda text: has_ops(text, "tosa"),
}
"""Modules with a function `convert`, each with the test of when it is imported and run. They run in order."""


def load(path: str | PathLike[str], entry: str | None) -> Source | TensorFunction:
    data, file = read_bytes(path, limits.PROGRAM_BYTES), str(path)
    if data.startswith(_BYTECODE) and re.search(rb"(vhlo|stablehlo)\0", data):
        function: TensorFunction = import_module(_STABLEHLO).from_stablehlo(data, file, entry)
        return function
    text = decode(data, file) if data.startswith(_BYTECODE) else decode_text(data, Location(file))
    return converted(Source(text, file, entry))


def converted(source: Source) -> Source | TensorFunction:
    if has_ops(source.text, "stablehlo", "chlo", "vhlo"):
        check_nesting(source.text, source.file)
        function: TensorFunction = import_module(_STABLEHLO).convert(source)
        return function
    for module, applies in _CONVERTERS.items():
        if applies(source.text):
            check_nesting(source.text, source.file)
            source = import_module(module).convert(source)
    return preverified(source)
