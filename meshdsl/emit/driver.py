"""The three texts of a plan: its payload, its script, and the SPMD program that they give."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from mlir import ir

from meshdsl.emit.rank_tables import GRID
from meshdsl.emit.symbols import unique_name
from meshdsl.graph.kernels import Kernel
from meshdsl.mlir.cache import cached
from meshdsl.mlir.context import mlir_context
from meshdsl.mlir.stage import TEXT
from meshdsl.mlir.tools import run_tool
from meshdsl.sharding.grid import Grid
from meshdsl.spmd.ir import SpmdProgram
from meshdsl.support.passes import Stage
from meshdsl.support.process_group import memory_file, path_in_child


class Emitted(NamedTuple):
    payload: str
    script: str


_EMITTED = Stage[Emitted]("lowering", "// -----\n".join, lambda _: None)
"""`_text` has verified both modules."""


def emit(program: SpmdProgram, grid: Grid, labels: Mapping[Kernel, str]) -> Emitted:
    # Imported here because the transform bindings are slow to import, and planning alone doesn't need them.
    from meshdsl.emit.payload import PayloadBuilder
    from meshdsl.emit.script import write_script

    def build() -> Emitted:
        with mlir_context():
            payload = PayloadBuilder(program, grid, labels)
            script = write_script(payload.entry, payload.rewrites)
            return Emitted(_text(payload.module), _text(script))

    return _EMITTED.run("emit-payload", build)


def entry_name(program: SpmdProgram) -> str:
    return unique_name(program.name, {GRID})


def _text(module: ir.Module) -> str:
    module.operation.verify()
    return str(module.operation.get_asm(use_name_loc_as_prefix=True))


def apply_script(emitted: Emitted, on_miss: Callable[[], None] = lambda: None) -> str:
    """The SPMD program: what stock `mlir-opt` makes of the payload and the script.

    On a cache miss, `on_miss` is called first.
    """

    def make() -> bytes:
        on_miss()
        return _interpret(emitted).encode()

    return TEXT.run("apply-schedule", lambda: cached(["SPMD program", *emitted], make).decode())


def _interpret(emitted: Emitted) -> str:
    with memory_file(emitted.script.encode()) as script:
        library = f"--transform-preload-library=transform-library-paths={path_in_child(script)}"
        spmd = run_tool(
            "mlir-opt",
            [library, "--transform-interpreter=disable-expensive-checks", "--mlir-disable-threading"],
            emitted.payload,
            script,
        )
    if 'tensor<0xi1, "layout' in spmd:
        raise RuntimeError("Two steps of the plan disagree on a tensor's layout. This is a bug in meshdsl.")
    return spmd
