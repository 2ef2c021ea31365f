"""Detect a program's format, and convert it to the dialects that meshdsl compiles."""

import re
from collections.abc import Callable
from importlib import import_module
from os import PathLike
from typing import NamedTuple

from meshdsl.errors import Location
from meshdsl.frontends.mlir.preverify import check_nesting, preverified
from meshdsl.frontends.mlir.source import Source
from meshdsl.frontends.mlir.syntax import has_ops
from meshdsl.support import limits
from meshdsl.support.files import decode_text, read_bytes
from meshdsl.tensor.ir import TensorFunction

_BYTECODE = b"ML\xefR"
_STABLEHLO = "meshdsl.frontends.stablehlo.importer"


class _Format(NamedTuple):
    recognises: Callable[[str], bool]
    module: str
    """It has a function `convert`, from a source to a source, and is imported only when needed."""


# Each one that applies gets what those above it made.
_FORMATS = (
    _Format(lambda text: "sdy." in text, "meshdsl.frontends.mlir.shardy"),
    _Format(lambda text: has_ops(text, "mesh"), "meshdsl.frontends.mlir.old_mesh"),
    _Format(lambda text: has_ops(text, "tosa"), "meshdsl.frontends.mlir.tosa"),
)


def load(path: str | PathLike[str], entry: str | None) -> Source | TensorFunction:
    data = read_bytes(path, limits.PROGRAM_BYTES)
    if data.startswith(_BYTECODE) and re.search(rb"(vhlo|stablehlo)\0", data):
        function: TensorFunction = import_module(_STABLEHLO).from_stablehlo(data, str(path), entry)
        return function
    return converted(Source(_text(data, str(path)), str(path), entry))


def converted(source: Source) -> Source | TensorFunction:
    if has_ops(source.text, "stablehlo", "chlo", "vhlo"):
        check_nesting(source.text, source.file)
        function: TensorFunction = import_module(_STABLEHLO).convert(source)
        return function
    for format in _FORMATS:
        if format.recognises(source.text):
            check_nesting(source.text, source.file)
            source = import_module(format.module).convert(source)
    return preverified(source)


def _text(data: bytes, file: str) -> str:
    if data.startswith(_BYTECODE):
        return str(import_module("meshdsl.frontends.mlir.bytecode").decode(data, file))
    return decode_text(data, Location(file))
