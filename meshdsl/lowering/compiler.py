"""The compiler's entry points. It runs in a child process, so that a crash in MLIR can't end the caller."""

import os
from functools import cache, lru_cache
from pathlib import Path
from tempfile import NamedTemporaryFile

from meshdsl.lowering.hardware import processor
from meshdsl.lowering.native import PLAIN, NativeCode, Variant
from meshdsl.mlir.cache import cached
from meshdsl.support.isolated_call import IsolatedModule
from meshdsl.support.passes import PRINT_IR, VERIFY_IR, forward_dumps
from meshdsl.support.progress import activity

_STAGES = IsolatedModule("meshdsl.lowering.stages", "The compiler")


@cache
def default_script() -> str:
    """The lowering script with every pass, before a plan's directives are written in."""
    return Path(__file__).with_name("script.mlir").read_text(encoding="utf-8")


def compile_spmd(spmd_ir: str, entry: str, variant: Variant = PLAIN, script: str | None = None) -> NativeCode:
    """Native code for this machine's processor."""
    return _compile((str(spmd_ir), entry, variant, script or default_script()), os.environ.get(PRINT_IR, ""))


@lru_cache(maxsize=32)
def _compile(request: tuple[str, str, Variant, str], print_ir: str) -> NativeCode:
    # The child may be older than these settings.
    settings = {PRINT_IR: print_ir, VERIFY_IR: os.environ.get(VERIFY_IR, "")}

    def compile_in_child(dump_file: str = os.devnull) -> NativeCode:
        with activity("compiling"):
            code: NativeCode = _STAGES.call("compile_with_dumps", settings, dump_file, *request)
        return code

    if not print_ir:
        inputs = ["native code", processor(), *map(str, request)]
        return NativeCode.from_bytes(cached(inputs, lambda: compile_in_child().to_bytes()))
    # A cache hit would run no pass. A file keeps what was printed even if the child crashes.
    with NamedTemporaryFile("r", encoding="utf-8", errors="replace") as dumps:
        try:
            return compile_in_child(dumps.name)
        finally:
            forward_dumps(dumps.read())


@lru_cache(maxsize=8)
def check_script(text: str) -> None:
    """Raises the errors in a lowering script that can be found without a program."""
    cached(["sound script", text], lambda: _STAGES.call("check_script", text) or b"")


def start_compiler() -> None:
    """Starts the child early, since its imports take as long as compiling a small program."""
    _STAGES.start()
