"""Compile in a child process, which a failed assertion inside MLIR can kill without harm."""

from functools import cache, lru_cache
from pathlib import Path

from meshdsl.lowering.native import PLAIN, NativeCode, Variant
from meshdsl.lowering.processor import processor
from meshdsl.mlir.cache import cached
from meshdsl.support.isolated_call import IsolatedModule

_STAGES = IsolatedModule("meshdsl.lowering.stages", "The compiler")


@cache
def usual_script() -> str:
    """The lowering script with every step, and no directive written in."""
    return Path(__file__).with_name("script.mlir").read_text(encoding="utf-8")


@lru_cache(maxsize=32)
def compile_spmd(spmd_ir: str, entry: str, variant: Variant = PLAIN, script: str | None = None) -> NativeCode:
    """Native code for this machine's processor."""
    request = (str(spmd_ir), entry, variant, script or usual_script())
    inputs = ["native code", processor(), *map(str, request)]
    return NativeCode.from_bytes(cached(inputs, lambda: _STAGES.call("to_native_code", *request).to_bytes()))


@lru_cache(maxsize=8)
def check_script(text: str) -> None:
    """Refuse what can be refused in a lowering script without a program."""
    cached(["sound script", text], lambda: _STAGES.call("check_script", text) or b"")


def start_compiler() -> None:
    """Its imports take as long as a small program's compilation."""
    _STAGES.start()
