"""Users' transform scripts: their text, and errors at their lines."""

import os
import re
from dataclasses import dataclass
from typing import TypeAlias

from mlir import ir

from meshdsl.errors import Error, Location, caller
from meshdsl.support.child_errors import first_diagnostics
from meshdsl.support.files import normalize_newlines, read_text, user_path

MAIN = "__transform_main"
LIBRARY = "transform.with_named_sequence"

ScriptLike: TypeAlias = "str | os.PathLike[str] | ir.Module | ir.Operation | ir.OpView"


@dataclass(frozen=True)
class TransformScript:
    text: str
    file: str
    """Its name in messages: a path, or a title such as `<script>`."""

    def parse(self) -> ir.Operation:
        """Its top-level op, in the current context. Bad text can crash the parser, so use a child process."""
        text = self.text.encode(errors="replace").decode()
        try:
            return ir.Operation.parse(text, source_name=self.file).operation
        except ir.MLIRError as error:
            first = error.error_diagnostics[0]
            raise Error(f"this is no valid MLIR: {first.message}.", self.where(first.location)) from None

    def where(self, location: ir.Location) -> Location:
        """The line of an op or a diagnostic. A place outside the script stands for the whole script."""
        is_own = location.is_a_file() and location.filename == self.file
        return Location(self.file, location.start_line if is_own else 0)

    def failure(self, what: str, report: str) -> Error:
        """For the `ValueError` of `apply_named_sequence`. It joins all diagnostics, the cause first."""
        line = re.search(rf'loc\("{re.escape(self.file)}":(\d+)', report)
        _, cause, *_ = *re.split(r"at loc\(.*?\): ", report), report
        return Error(
            f"{what}: {first_diagnostics(cause.strip().encode())}",
            Location(self.file, int(line[1]) if line else 0),
        )


def read_script(given: ScriptLike, title: str = "<script>") -> TransformScript:
    """From text, a path, or IR that was built in any context. `title` names a script that has no file."""
    if isinstance(given, ir.Module | ir.Operation | ir.OpView):
        return TransformScript(_printed(given.operation), title)
    if not isinstance(given, str | os.PathLike):
        raise Error(
            f"{type(given).__name__} is no transform script. Give its text, its path, or an mlir.ir.Module.",
            caller(),
        )
    if isinstance(given, str) and _is_text(given):
        return TransformScript(normalize_newlines(given), title)
    path = user_path(given)
    return TransformScript(read_text(path), path)


def _printed(op: ir.Operation) -> str:
    """A module gets the mark without which its named sequences are invalid."""
    if op.name == "builtin.module":
        op = op.clone(ip=False).operation
        op.attributes[LIBRARY] = ir.UnitAttr.get(op.context)
    return str(op)


def _is_text(given: str) -> bool:
    looks_so = re.search(r"^$|[\n{]|transform\.named_sequence", given)
    return bool(looks_so) and not os.path.exists(given)  # noqa: PTH110 - `Path` fails on a long text.
