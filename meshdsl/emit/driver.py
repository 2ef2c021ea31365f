"""The three texts of a plan: its payload, its script, and the SPMD program that they give."""

from collections.abc import Callable
from typing import NamedTuple

from mlir import ir

from meshdsl.mlir.cache import cached
from meshdsl.mlir.context import mlir_context
from meshdsl.mlir.stage import TEXT
from meshdsl.mlir.tools import run_tool
from meshdsl.planner.script_export import ScriptOutline
from meshdsl.schedule.script.writer import write_script
from meshdsl.sharding.grid import Grid
from meshdsl.spmd.ir import SpmdProgram
from meshdsl.support.passes import Stage
from meshdsl.support.process_group import memory_file, path_in_child
from meshdsl.support.progress import activity


class Emitted(NamedTuple):
    payload: str
    script: str


_EMITTED = Stage[Emitted]("lowering", "// -----\n".join, lambda _: None)
"""`_text` has verified the payload, and `mlir-opt` verifies the script."""


def emit(program: SpmdProgram, grid: Grid, outline: ScriptOutline) -> Emitted:
    # Imported here because the dialects' bindings are slow to import, and planning alone doesn't need them.
    from meshdsl.emit.parts import common_parts
    from meshdsl.emit.payload import PayloadBuilder

    def build() -> Emitted:
        with mlir_context():
            payload = PayloadBuilder(program, grid, outline)
            parts = {paragraph: common_parts(ops) for paragraph, ops in payload.scopes.by_paragraph.items()}
            script = write_script({outline.program: (), **parts}, sorted(payload.split_loops))
            return Emitted(_text(payload.module), script)

    with activity("writing the IR"):
        return _EMITTED.run("emit-payload", build)


def _text(module: ir.Module) -> str:
    module.operation.verify()
    return str(module.operation.get_asm(use_name_loc_as_prefix=True, assume_verified=True))


def apply_script(emitted: Emitted, on_miss: Callable[[], None] = lambda: None) -> str:
    """The SPMD program: what stock `mlir-opt` makes of the payload and the script.

    On a cache miss, `on_miss` is called first.
    """

    def make() -> bytes:
        on_miss()
        return _interpret(emitted).encode()

    with activity("partitioning"):
        return TEXT.run("apply-schedule", lambda: cached(["SPMD program", *emitted], make).decode())


def _interpret(emitted: Emitted) -> str:
    with memory_file(emitted.script.encode()) as script:
        library = f"--transform-preload-library=transform-library-paths={path_in_child(script)}"
        return run_tool(
            "mlir-opt",
            [library, "--transform-interpreter=disable-expensive-checks", "--mlir-disable-threading"],
            emitted.payload,
            script,
        )
