"""Run a user's script in `mlir-opt`, and turn whatever goes wrong into an error at the script's line."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from mlir import ir

from meshdsl.errors import Error, Location, suggest
from meshdsl.frontends.mlir.preverify import crash_cause, limit_resources
from meshdsl.frontends.transform.labels import LINE, NAME, Labels
from meshdsl.frontends.transform.script import (
    MATCHED,
    REACHED,
    add_probes,
    entry_sequence,
    has_negative_size,
    parse_library,
    resolve_aliases,
    steps,
    wanted_labels,
)
from meshdsl.mlir.build import create
from meshdsl.mlir.context import mlir_context
from meshdsl.mlir.tools import toolchain_file
from meshdsl.mlir.transform_scripts import TransformScript
from meshdsl.mlir.traversal import body, nested, ops_in
from meshdsl.support import limits
from meshdsl.support.child_errors import TIME_LIMIT, describe_signal, first_diagnostics
from meshdsl.support.files import read_bytes
from meshdsl.support.process_group import ProcessGroup

SECONDS = 60
"""Of processor time for a script, and 4 more for each MiB of the program."""

_FLAGS = (
    "--transform-interpreter",
    "--mlir-disable-threading",
    "--emit-bytecode",  # It has all locations, and leaves `transform.print` its usual form.
    "--mlir-print-op-on-diagnostic=false",
)
_DIAGNOSTIC = re.compile(r"^(?:(.*?):(\d+):\d+: )?(error|warning|remark): (.*)", re.MULTILINE)
_RACE = "not thread safe"
"""Upstream only warns when it tiles a reduction with `scf.forall`."""


@dataclass(frozen=True)
class _Run:
    status: int
    printed: str
    log: str
    program: bytes

    def remarks(self, kind: str) -> list[list[int]]:
        found = re.findall(rf"remark: {re.escape(kind)} ([\d ]+)", self.log)
        return [list(map(int, each.split())) for each in found]


def apply_script(script: TransformScript, program: ir.Operation, labels: Labels) -> bytes:
    """The bytecode of the transformed program."""
    return _Interpreter(script, program, labels).apply()


class _Interpreter:
    def __init__(self, script: TransformScript, program: ir.Operation, labels: Labels) -> None:
        self._script, self._program, self._labels = script, program, labels
        self._text = program.get_asm(enable_debug_info=True, print_generic_op_form=True)
        self._root = parse_library(script)  # It owns the ops below.
        self._main = entry_sequence(script, self._root)
        self._top_level = ops_in(body(self._main))[:-1]
        self._steps = steps(self._main)
        self._wanted = [wanted_labels(op, labels) for op in self._steps]
        for op in nested(self._main.parent):
            resolve_aliases(op, labels)
        for number, op in enumerate(self._steps):
            add_probes(op, number)

    def apply(self) -> bytes:
        for op in filter(has_negative_size, nested(self._main.parent)):
            raise self._error("a size is negative. Give a positive one, or 0 to leave that loop whole.", op)
        run = self._run()
        self._forward_output(run)
        empty = self._empty_matches(run)
        if by_name := [at for at in empty if self._wanted[at]]:
            raise self._no_match(by_name[0])
        if run.status:
            raise self._failure(run, empty)
        if _RACE in run.log:
            before = replace(run, log=run.log.partition(_RACE)[0])
            raise self._error(
                "the tiles of a reduction would race in an scf.forall. "
                "Give that loop the size 0, or use tile_using_for or tile_reduction_using_forall.",
                self._last_step(before),
            )
        if empty and self._is_unchanged(run.program):
            raise self._no_match(empty[0])
        return run.program

    def _run(self) -> _Run:
        with ProcessGroup(Path(tempfile.gettempdir())) as group:
            script, printed, log, result = (group.folders[0] / x for x in ("script", "out", "log", "result"))
            script.write_bytes(self._main.parent.get_asm(binary=True, enable_debug_info=True))
            library = f"--transform-preload-library=transform-library-paths={{{script}}}"
            with printed.open("wb") as stdout, log.open("wb") as stderr:
                child = group.start(
                    [str(toolchain_file("bin/mlir-opt")), library, *_FLAGS, "-o", str(result)],
                    env=os.environ | {"LLVM_DISABLE_SYMBOLIZATION": "1"},
                    stdin=subprocess.PIPE,
                    stdout=stdout,
                    stderr=stderr,
                )
            limit_resources(child.pid, len(self._text), SECONDS)
            with suppress(subprocess.TimeoutExpired):
                child.communicate(self._text.encode(), TIME_LIMIT)
            status = -signal.SIGXCPU if child.returncode is None else child.returncode
            program = b"" if status else read_bytes(result, limits.PROGRAM_BYTES)
            return _Run(status, _contents(printed), _contents(log), program)

    def _forward_output(self, run: _Run) -> None:
        """What `transform.print` and the script's own remarks say."""
        sys.stdout.write(run.printed)
        for found in _DIAGNOSTIC.finditer(run.log):
            if found[3] != "error" and not found[4].startswith((REACHED, MATCHED)) and _RACE not in found[4]:
                where = Location(found[1] or self._script.file, int(found[2] or 0))
                sys.stderr.write(f"{where}: {found[3]}: {found[4]}\n")

    def _is_unchanged(self, result: bytes) -> bool:
        with mlir_context():
            return str(ir.Module.parse(result)) == str(self._program)

    def _empty_matches(self, run: _Run) -> list[int]:
        """Those that ran, perhaps in a loop, and never found an op."""
        matches = run.remarks(MATCHED)
        fruitful = {number for number, count in matches if count}
        return [number for number, _ in matches if number not in fruitful]

    def _last_step(self, run: _Run) -> ir.Operation:
        reached = run.remarks(REACHED)
        return self._steps[reached[-1][0]] if reached else self._main

    def _no_match(self, number: int) -> Error:
        op = self._steps[number]
        for key, name in self._wanted[number].items():
            if name not in self._labels[key]:
                what = "no op computes a value" if key == NAME else "there is no loop"
                return self._error(f'{what} "{name}". {suggest(name, self._labels[key])}', op)
        for key, name in self._wanted[number].items():
            label = ir.StringAttr.get(self._labels[key][name])
            found = [x for x in nested(self._program) if key in x.attributes and x.attributes[key] == label]
            places = dict.fromkeys(f"a {x.name} on line {x.attributes[LINE].value}" for x in found)
            return self._error(
                f'this matches nothing. In the source, "{name}" is {" and ".join(places)}. '
                "If an earlier step replaced that op, use the handle that the step gave.",
                op,
            )
        kinds = {each.name for each in nested(self._program)}
        wanted = [each.value for each in op.attributes["ops"]] if "ops" in op.attributes else []
        advice = suggest(wanted[0], sorted(kinds)) if wanted and wanted[0] not in kinds else "Match a name."
        return self._error(f"this matches no op of the program. {advice}", op)

    def _failure(self, run: _Run, empty: list[int]) -> Error:
        step = self._last_step(run)
        if run.status in (-signal.SIGXCPU, -signal.SIGKILL):
            return self._error("this step ran over its limit of time or memory. Ask less of it.", step)
        errors = [found for found in _DIAGNOSTIC.finditer(run.log) if found[3] == "error"]
        if run.status < 0:
            cause = crash_cause(run.log) or describe_signal(-run.status)
            return self._error(f"MLIR crashes on this step ({cause}). Check its sizes and its target.", step)
        if used := [at for at in empty if self._steps[at].result in list(step.operands)]:
            return self._no_match(used[0])
        if not errors:
            return self._error(
                "this step failed, and MLIR doesn't say why. Check that it suits the ops that it is given: "
                "fusion, for one, needs tensors.",
                step,
            )
        cause = first_diagnostics(errors[0][4].encode()).rstrip(".")
        if errors[0][1] != self._script.file and int(errors[0][2] or 0):
            cause += f", at {errors[0][1]}:{errors[0][2]}"
        if step == self._steps[-1]:
            return self._error(
                f"this leaves invalid IR: {cause}. Change this step.", self._invalidating_step()
            )
        return self._error(f"this step failed: {cause}. Check that it suits the ops that it is given.", step)

    def _invalidating_step(self) -> ir.Operation:
        """Runs the script again, with the verifier after each step, while the program's handle is valid."""
        program = body(self._main).arguments[0]
        for op in self._top_level:
            if op.name == "transform.apply_registered_pass" and op.operands[0] == program:
                program = op.result
            with ir.InsertionPoint.after(op):
                create("transform.verify", [program])
        return self._last_step(self._run())

    def _error(self, message: str, op: ir.Operation) -> Error:
        """With the line's text, since a script from the builders has no file to look it up in."""
        where = self._script.where(op.location)
        shown = "".join(self._script.text.split("\n")[where.line - 1 : where.line]).strip()
        return Error(f"{message}\n  {shown[:200]}" if shown else message, where)


def _contents(path: Path) -> str:
    return read_bytes(path, limits.PROGRAM_BYTES).decode(errors="replace")
