"""`print`, `logging` and NumPy's functions that write files. In a trace they become ops of the program."""

import inspect
import io
import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from functools import partial, wraps
from types import FrameType
from typing import Any, Literal

import numpy as np

from meshdsl.errors import Location
from meshdsl.frontends.numpy.arrays import lift, with_static_shape
from meshdsl.frontends.numpy.dispatch import IMPLEMENTATIONS, Function, is_traced, record
from meshdsl.frontends.numpy.frames import is_debugging, user_frames
from meshdsl.frontends.numpy.placeholders import (
    Operands,
    checking_placeholders,
    has_placeholder,
    percent_format,
    readable,
    template,
)
from meshdsl.frontends.numpy.recording import active, current, recording_call, refuse
from meshdsl.frontends.python_state.closure_scan import Reach
from meshdsl.graph.actions import Destination, OutputAction, OutputOperand
from meshdsl.tensor.ir import OutputOp

_LEVELS = ("debug", "info", "warning", "error", "critical")
_MOST_LINES_NOTED = 20


def _record_output(
    destination: Destination, text: str, arrays: Mapping[str, Any] = {}, options: Mapping[str, str] = {}
) -> None:
    saved = [
        (x.value(), OutputOperand(x.dtype.name, "array")) for x in map(with_static_shape, arrays.values())
    ]
    shown: Operands = {}
    own = template(text, shown, len(saved))
    keywords = tuple((name, template(each, shown, len(saved))) for name, each in options.items())
    operands = [*saved, *shown]
    action = OutputAction(destination, own, tuple(x for _, x in operands), tuple(arrays), keywords)
    OutputOp(action, [value for value, _ in operands])


# Text


class _StreamProxy:
    """`sys.stdout` or `sys.stderr` during a trace. What libraries and other threads write passes through."""

    def __init__(self, name: Literal["stdout", "stderr"], reach: Reach) -> None:
        self.destination, self.plain, self._reach = name, getattr(sys, name), reach

    def __getattr__(self, name: str) -> Any:
        return getattr(self.plain, name)

    def write(self, text: str) -> int:
        return self._write(text, sys._getframe(1))

    def writelines(self, lines: Iterable[str]) -> None:
        self._write("".join(lines), sys._getframe(1))

    def flush(self) -> None:
        if self.plain:
            self.plain.flush()

    def _write(self, text: str, caller: FrameType) -> int:
        if isinstance(text, str) and _is_programs(text, caller, self._reach):
            record("print", _record_output, self.destination, text)
        elif self.plain:
            self.plain.write(text)
        return len(text)


def _is_programs(text: str, caller: FrameType, reach: Reach) -> bool:
    """Whether text that is written now belongs to the program that is being traced."""
    return _is_recording() and (has_placeholder(text) or reach.is_users(caller.f_globals))


def _is_recording() -> bool:
    return bool((trace := active()) and not trace.call and not is_debugging())


@wraps(print)
def _print(*things: Any, file: Any = None, flush: bool = False, **options: Any) -> None:
    """A run flushes every output."""
    if not _is_recording():
        return print(*things, file=file, flush=flush, **options)
    print(*things, file=(line := io.StringIO()), **options)
    target = sys.stdout if file is None else file
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, _StreamProxy) and (target is stream or target is stream.plain):
            record("print", _record_output, stream.destination, line.getvalue())
            return None
    if _needs_a_run(line.getvalue()) and not isinstance(target, io.StringIO):
        refuse("a program prints only to sys.stdout and sys.stderr. Write a file with np.savetxt or np.save.")
    return print(line.getvalue(), end="", file=target, flush=flush)


def _needs_a_run(text: str) -> bool:
    """To know what it says, or how often it is reached."""
    return has_placeholder(text) or len(current().blocks) > 1


def writing_text(method: Any) -> Function:
    """For `write` and `writelines` of a text file, which then follow the rules of `print`."""

    def write(given: Any) -> int:
        text = "".join(given) if method.__name__ == "writelines" else given
        _print(text, end="", file=method.__self__) if isinstance(text, str) else method(text)
        return len(text)

    return write


@wraps(warnings.warn)
def _warn(message: Any, category: Any = None, stacklevel: int = 1, *args: Any, **options: Any) -> None:
    """A run gives it in the nearest built-in category."""
    if not _is_recording() or not _needs_a_run(text := str(message)):
        return warnings.warn(message, category, max(stacklevel, 1) + 1, *args, **options)
    kind = type(message) if isinstance(message, Warning) else category or UserWarning
    name = next(each.__name__ for each in kind.__mro__ if each.__module__ == "builtins")
    record("warnings.warn", _record_output, "warning", text, {}, {"category": name})
    return None


def _logging(plain: Callable[..., None], level: int | None, reach: Reach) -> Function:
    """For a method of `logging.Logger`. Without a level of its own, it takes one first."""
    leading = [] if level is None else [level]

    @wraps(plain)
    def log(logger: logging.Logger, *given: Any, stacklevel: int = 1, **options: Any) -> None:
        if _is_recording() and len(leading) + len(given) > 1:
            arguments: list[Any] = [*leading, *given]
            number, message, *args = arguments
            caller = next(each for each in user_frames() if each.f_code.co_filename != logging.__file__)
            if is_traced(given) or any(map(has_placeholder, given)) or reach.is_users(caller.f_globals):
                text = _log_message(message, args)
                if logger.isEnabledFor(number) and _has_name(logger) and not options:
                    with recording_call("logging", Location(caller.f_code.co_filename, caller.f_lineno)):
                        return _record_output("log", text, {}, {"logger": logger.name, "level": str(number)})
                given = (number, readable(text))[len(leading) :]
        return plain(logger, *given, stacklevel=stacklevel + 1, **options)

    return log


def _log_message(message: Any, args: list[Any]) -> str:
    text = str(message)
    if not args:
        return text
    try:
        return percent_format(text, args[0] if len(args) == 1 and isinstance(args[0], dict) else tuple(args))
    except (TypeError, ValueError, KeyError):  # To logging, a bad format is no reason to stop.
        return " ".join([text, *map(str, args)])


def _has_name(logger: logging.Logger) -> bool:
    """Whether a run can find it again."""
    return logger is logging.root or logging.root.manager.loggerDict.get(logger.name) is logger


@contextmanager
def _noting_prints() -> Iterator[None]:
    """No run follows a trace that fails, so its exception shows what was printed on the way."""
    ops = current().blocks[0].ops
    start = len(ops)
    try:
        yield
    except Exception as error:
        actions = (each.action for each in ops[start:] if isinstance(each, OutputOp))
        if lines := "".join(x.outline for x in actions if x.destination in ("stdout", "stderr")).splitlines():
            heading = "Before this the function printed, with {} for each traced value:"
            error.add_note("\n  ".join([heading, *lines[-_MOST_LINES_NOTED:]]))
        raise


@contextmanager
def capturing_output(reach: Reach) -> Iterator[None]:
    """Around a call of the user's function."""
    methods = {"log": None} | {name: getattr(logging, name.upper()) for name in _LEVELS}
    stdout: Any = _StreamProxy("stdout", reach)
    stderr: Any = _StreamProxy("stderr", reach)
    with (
        _noting_prints(),
        checking_placeholders(),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
        ExitStack() as undo,
    ):
        for name, level in methods.items():
            undo.callback(setattr, logging.Logger, name, plain := getattr(logging.Logger, name))
            setattr(logging.Logger, name, _logging(plain, level, reach))
        yield


# Files


def _save_as(
    destination: Destination, file: Any, arrays: Mapping[str, Any], options: Mapping[str, str] = {}
) -> None:
    if not isinstance(file, str | os.PathLike) or not (name := os.fsdecode(file)):
        refuse(f"a program writes files only by name. Give np.{destination} a path.")
    if not has_placeholder(name):
        current().written_files.add(os.path.realpath(name))
    _record_output(destination, name, arrays, options)


def _save(file: Any, arr: Any, allow_pickle: bool = True) -> None:
    _save_as("save", file, {"arr": arr})


def _savez(
    destination: Destination, /, file: Any, *args: Any, allow_pickle: bool = True, **kwds: Any
) -> None:
    numbered = {f"arr_{at}": each for at, each in enumerate(args)}
    if any(map(has_placeholder, kwds)) or numbered.keys() & kwds:
        raise ValueError("each array needs a name of its own, with no traced value in it")
    _save_as(destination, file, kwds | numbered)


def _savetxt(fname: Any, X: Any, *args: Any, **kwargs: Any) -> None:
    table = lift(X)
    options = inspect.signature(np.savetxt).bind(fname, table, *args, **kwargs).arguments
    options = {name: each for name, each in list(options.items())[2:] if each is not None}
    sample = np.zeros((1, *table.shape[1:])[: table.ndim], table.dtype)
    np.savetxt(io.StringIO(), sample, **options)  # NumPy checks the shape and the format.
    if not isinstance(options.get("fmt", ""), str):
        options["fmt"] = options.get("delimiter", " ").join(options["fmt"])
    _save_as("savetxt", fname, {"X": table}, options)


_WRITERS: dict[Function, Function] = {
    np.save: _save,
    np.savez: partial(_savez, "savez"),
    np.savez_compressed: partial(_savez, "savez_compressed"),
    np.savetxt: _savetxt,
}
IMPLEMENTATIONS.update(_WRITERS)


def _writing(plain: Function) -> Function:
    @wraps(plain)
    def write(*args: Any, **kwargs: Any) -> Any:
        is_stream = any(hasattr(each, "write") for each in args[:1])
        if not _is_recording() or (is_stream and not is_traced((args, kwargs))):
            return plain(*args, **kwargs)
        return record(f"np.{plain.__name__}", _WRITERS[plain], *args, **kwargs)

    return write


def _reading(plain: Function) -> Function:
    """A file is read while tracing, and so before the program has written it."""

    @wraps(plain)
    def read(*args: Any, **kwargs: Any) -> Any:
        file = next(iter([*args, *kwargs.values()]), None)
        if _is_recording() and isinstance(file, str | os.PathLike):
            name = os.fsdecode(file)
            path, written = "" if has_placeholder(name) else os.path.realpath(name), current().written_files
            if not path or not written.isdisjoint([path, *map(path.removesuffix, (".npy", ".npz"))]):
                refuse(
                    f"np.{plain.__name__} reads its file while tracing, and would miss what a run writes. "
                    "Load it outside the function, and pass the array in."
                )
        return plain(*args, **kwargs)

    return read


PROXIES: dict[int, Callable[..., Any]] = {id(print): _print, id(warnings.warn): _warn}
PROXIES |= {id(each): _writing(each) for each in _WRITERS}
PROXIES |= {id(each): _reading(each) for each in (np.load, np.loadtxt, np.genfromtxt)}
