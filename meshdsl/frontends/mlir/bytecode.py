"""MLIR bytecode, which a child process prints as text."""

import re

from meshdsl.errors import Error, Location
from meshdsl.frontends.mlir.locations import LOCATED
from meshdsl.mlir.tools import run_binary_tool
from meshdsl.support.child_errors import ToolError

_LINE_OF_A_FILE = r'(?<!"-)(?<!"<stdin>)":[1-9]\d*:\d'
_MODULE = r'^(module(?: @(?:[\w$.\-]+|"[^"]*"))?) (?:attributes \{|\{$)'


def decode(data: bytes, file: str) -> str:
    """Ops keep the lines of the source that the bytecode was made from, if it has them."""
    text = _printed(data, file, "--mlir-print-debuginfo")
    if not re.search(_LINE_OF_A_FILE, text):
        return _printed(data, file)
    if LOCATED in text:
        return text

    def located(module: re.Match[str]) -> str:
        return f"{module[1]} attributes {{{LOCATED}{', ' if module[0].endswith('attributes {') else '} {'}"

    return re.sub(_MODULE, located, text, count=1, flags=re.MULTILINE)


def _printed(data: bytes, file: str, *flags: str) -> str:
    try:
        return run_binary_tool("mlir-opt", ["--allow-unregistered-dialect", *flags], data).decode(
            errors="replace"
        )
    except ToolError as error:
        cause = (
            " ".join(line.rpartition("error: ")[2] for line in error.message.splitlines()[1:2])
            or error.message
        )
        raise Error(
            f"this bytecode can't be read: {cause}. Write it with LLVM 22, or give the program as text.",
            Location(file),
        ) from None
