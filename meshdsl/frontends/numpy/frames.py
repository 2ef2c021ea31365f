"""What the user's Python frames tell: the current line, and the names of variables."""

import inspect
import sys
import threading
import traceback
from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import filterfalse
from pathlib import Path
from types import FrameType
from typing import Any

from meshdsl.errors import Location
from meshdsl.frontends.python_code import OWN_FILES, instructions, is_library
from meshdsl.frontends.python_source.syntax import HIDDEN, RESULT

_DEBUGGER_PROMPTS = ("_cmdloop", "do_wait_suspend")
"""The functions in which pdb and pydevd wait for commands."""
_RUNTIME = f"{Path(__file__).parent}/python/"
_STORES = ("STORE_FAST", "STORE_DEREF", "STORE_NAME", "STORE_GLOBAL")
_GENERATED = ("<string>", "<frozen ")


def user_frames() -> Iterator[FrameType]:
    """From the innermost outwards."""
    frame = inspect.currentframe()
    while frame:
        if not frame.f_code.co_filename.startswith(OWN_FILES):
            yield frame
        frame = frame.f_back


def here() -> Location | None:
    """What SciPy does with a traced array is reported at the call of SciPy."""
    frame = next(filterfalse(is_scipys, user_frames()), None)
    return frame and Location(frame.f_code.co_filename, frame.f_lineno)


def is_scipys(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("scipy.")


def is_debugging() -> bool:
    """Whether a debugger has stopped the user's code, and is the one that runs."""
    return any(frame.f_code.co_name in _DEBUGGER_PROMPTS for frame in user_frames())


def following_line() -> Callable[[], str | None]:
    """By this function another thread learns the user's line that this one is at, or None in a debugger."""
    thread = threading.get_ident()

    def line() -> str | None:
        stack = [(each.f_code, at) for each, at in traceback.walk_stack(sys._current_frames().get(thread))]
        if any(code.co_name in _DEBUGGER_PROMPTS for code, _ in stack):
            return None
        files = ((code.co_filename, at) for code, at in stack if not is_library(code.co_filename))
        return next((f"{Path(file).name}:{at}" for file, at in files if not file.startswith(_GENERATED)), "")

    return line


def assigned_variable() -> str:
    """The variable that the running call's result is about to be stored in, perhaps after some returns."""
    is_returning = False
    for frame in user_frames():
        if not is_returning:
            code = instructions(frame.f_code)
            at = bisect_right(code, frame.f_lasti, key=lambda each: each.offset)
            at += code[at - 1].opname == "PRECALL"
            following = code[min(at, len(code) - 1)]
            if following.opname.startswith(_STORES):
                name = str(following.argval[0] if isinstance(following.argval, tuple) else following.argval)
                if name != RESULT:
                    return "" if name.startswith(HIDDEN) else name
                is_returning = True
            elif following.opname != "RETURN_VALUE":
                break
        if _is_ours(frame.f_back):
            break
        is_returning &= frame.f_code.co_name.startswith("<")
    return ""


def variable_where(fits: Callable[[Any], bool]) -> str:
    """A variable of the running code, or an attribute or entry of one, whose value fits."""
    for frame in user_frames():
        for name, held in (*frame.f_locals.items(), *frame.f_globals.items()):
            if fits(held) and not name.startswith(HIDDEN):
                return name
        for name, held in frame.f_locals.items():
            has_attributes = (
                not name.startswith(HIDDEN) and inspect.getattr_static(held, "__dict__", None) is not None
            )
            for key, member in (held if type(held) is dict else vars(held) if has_attributes else {}).items():
                if fits(member):
                    return str(key) if name == "self" else f"{name}.{key}"
        if _is_ours(frame.f_back):
            break
    return ""


def _is_ours(frame: FrameType | None) -> bool:
    """The runtime that rewritten code calls doesn't count, since it stands for the user's own statements."""
    file = frame.f_code.co_filename if frame else OWN_FILES[0]
    return file.startswith(OWN_FILES) and not file.startswith(_RUNTIME)
