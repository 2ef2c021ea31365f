"""Load a user's script as a directive."""

from functools import lru_cache

from meshdsl.errors import Error, Location
from meshdsl.mlir.transform_scripts import ScriptLike, TransformScript, read_script
from meshdsl.schedule.directives import FromTransform
from meshdsl.support.child_errors import ToolError
from meshdsl.support.isolated_call import IsolatedModule

_READER = IsolatedModule("meshdsl.schedule.script.reader", "MLIR's parser")


def read_schedule(given: ScriptLike) -> FromTransform:
    return _read(read_script(given, "<schedule>"))


@lru_cache(maxsize=8)
def _read(script: TransformScript) -> FromTransform:
    try:
        return FromTransform(_READER.call("read_statements", script), Location(script.file))
    except ToolError as error:
        raise Error(error.message, Location(script.file)) from None
