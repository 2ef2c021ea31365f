"""Verify MLIR in a subprocess, so that a crash can't end this process.

MLIR overflows its stack on deep nesting, and aborts on some malformed ops. The bindings also abort
if a pass reports an error and then succeeds.
"""

import os
import re
import resource
import signal
import subprocess
import sys
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial

from meshdsl.errors import Error, Location
from meshdsl.frontends.mlir.locations import LOCATED
from meshdsl.frontends.mlir.source import Source, invalid_mlir, without_locations
from meshdsl.frontends.mlir.syntax import STRING_OR_COMMENT, line_of
from meshdsl.mlir.cache import cached
from meshdsl.mlir.tools import toolchain_file
from meshdsl.support import limits
from meshdsl.support.child_errors import TIME_LIMIT
from meshdsl.support.files import normalize_newlines
from meshdsl.support.process_group import ProcessGroup

_FLAGS = (
    "--mlir-disable-threading",
    "--mlir-elide-elementsattrs-if-larger=16",
    "--mlir-elide-resource-strings-if-larger=16",
    "--mlir-print-op-on-diagnostic=false",
)
_ONLY_PARSING = (
    "--mlir-very-unsafe-disable-verifier-on-parsing",
    "--verify-each=false",
    "--mlir-print-op-generic",
)
_STACK_BYTES = 2**20
"""An eighth of the usual stack, so that what passes has room here, under Python's frames too."""
_DIAGNOSTIC = re.compile(r"^(?:<stdin>:(\d+):(\d+): |\S.*?: )?error: (.*)", re.MULTILINE)
_ASSERTION = re.compile(r"Assertion .(.{,200}?). failed|LLVM ERROR: (.*)")
_BRACKET = re.compile(rf"{STRING_OR_COMMENT}|([(\[{{])|([)\]}}])")
_STRUCTURE = re.compile(
    rf'(?P<op>^(?=[ \t]*(?:[%#!][^=\n(]*=|"?[a-z_]+\.[a-z_]|return\b|call\b)))|{STRING_OR_COMMENT}|[{{}}]',
    re.MULTILINE,
)
_TERMINATOR = "\nllvm.unreachable\n"


def preverified(source: Source) -> Source:
    """The same source, once it is known to be safe to parse, verify, lower from affine and print."""
    _preverify(source.text, source.file)
    return source


def check_nesting(text: str, file: str) -> None:
    depth = 0
    for token in _BRACKET.finditer(text):
        depth += bool(token[1]) - bool(token[2])
        if depth > limits.PROGRAM_NESTING:
            raise Error(
                f"nesting is over the limit of {limits.PROGRAM_NESTING} levels. Flatten this.",
                Location(file, line_of(token)),
            )


@lru_cache(maxsize=4)
def _preverify(text: str, file: str) -> None:
    def passes() -> bytes:
        located = normalize_newlines(text)
        check_nesting(located, file)
        _refuse_failure(without_locations(located), file)
        if LOCATED in located:
            _refuse_failure(located, file)
        return b""

    cached(["preverify", text], passes)


def _refuse_failure(text: str, file: str) -> None:
    status, messages = _run(text, "--lower-affine")
    if status in (-signal.SIGXCPU, -signal.SIGKILL):
        raise Error(
            "MLIR ran over its time limit on this. Look for aliases that repeat each other.", Location(file)
        )
    if found := _DIAGNOSTIC.search(messages):
        raise invalid_mlir(found[3], text, file, int(found[1] or 0), int(found[2] or 0))
    if status:
        cause = crash_cause(messages) or "it may be nested too deeply"
        raise Error(
            f"MLIR crashes on this ({cause}). Check the op's types and attributes, or write it another way.",
            Location(file, _crashing_line(text)),
        )


def crash_cause(messages: str) -> str | None:
    """The assertion that failed in `mlir-opt`, if it names one."""
    found = _ASSERTION.search(messages)
    return (found[1] or found[2]) if found else None


def _run(text: str, *flags: str) -> tuple[int, str]:
    """The exit status and the diagnostics of `mlir-opt`."""
    data = text.encode(errors="replace")
    with ProcessGroup() as group:
        child = group.start(
            [str(toolchain_file("bin/mlir-opt")), *_FLAGS, *flags],
            env=os.environ | {"LLVM_DISABLE_SYMBOLIZATION": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        limit_resources(child.pid, len(data), limits.PARSING_SECONDS)
        try:
            messages = child.communicate(data, TIME_LIMIT)[1]
        except subprocess.TimeoutExpired:
            return -signal.SIGXCPU, ""
    return child.returncode, messages.decode(errors="replace")


def limit_resources(child: int, nbytes: int, seconds: int) -> None:
    """The child is still waiting for its input. A limit that is already lower stays."""
    if sys.platform == "linux":
        for kind, most in (
            (resource.RLIMIT_STACK, _STACK_BYTES),
            (resource.RLIMIT_CPU, seconds + nbytes // 2**18),
            (resource.RLIMIT_DATA, 2**31 + 100 * nbytes),
            (resource.RLIMIT_CORE, 0),
        ):
            with suppress(OSError):
                resource.prlimit(child, kind, (most, most))


def _crashing_line(text: str) -> int:
    """Bisects for the line of the first op that makes MLIR crash. It is 0 if only a pass crashes.

    A text that lacks ops is invalid, and gets no further than the verifier unless that is turned off.
    """
    starts = [token.start() for token in _STRUCTURE.finditer(text) if token["op"] is not None]

    def crashes(flags: Sequence[str], cut: int) -> bool:
        status, _ = _run(_without_ops_from(cut, text), *flags)
        return status < 0

    for flags in (_ONLY_PARSING, ()):
        if crashes(flags, len(text)):
            kept = bisect_left(starts, True, key=partial(crashes, flags))
            return text.count("\n", 0, starts[kept - 1]) + 1 if kept else 0
    return 0


def _without_ops_from(cut: int, text: str) -> str:
    """The ops around the cut keep their ends, and each region that lost ops gets a terminator."""
    kept, copied, depth = [], 0, 0
    emptied: int | None = None
    for token in _STRUCTURE.finditer(text, cut):
        if token["op"] is not None and emptied is None:
            kept.append(text[copied : token.start()])
            emptied = depth
        elif token[0] == "}" and depth == emptied:
            kept.append(_TERMINATOR)
            copied, emptied = token.start(), None
        depth += (token[0] == "{") - (token[0] == "}")
    return "".join([*kept, text[copied:] if emptied is None else ""])
