"""Print, log or save the gathered values of one output, in the process that the user started."""

import builtins
import importlib
import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from meshdsl.errors import Error, Location
from meshdsl.graph.actions import OutputAction, filled
from meshdsl.support import outputs
from meshdsl.support.element_types import Array
from meshdsl.support.progress import clear_progress

_SUFFIXES = {"save": ".npy", "savez": ".npz", "savez_compressed": ".npz"}
_COMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".lzma": "lzma"}
"""By which `np.savetxt` writes a file with such a name."""

_warned: dict[str, dict[Any, Any]] = {}
"""By file, what `warnings` has shown already."""


class ReadyOutput(NamedTuple):
    action: OutputAction
    location: Location
    arrays: Sequence[Array]
    """Each operand, whole."""

    @property
    def values(self) -> list[Any]:
        return [each.as_given(x) for each, x in zip(self.action.operands, self.arrays, strict=True)]

    @property
    def text(self) -> str:
        return filled(self.action.text, self.values)

    @property
    def options(self) -> dict[str, Any]:
        return {name: filled(template, self.values) for name, template in self.action.options}


def write_output(output: ReadyOutput) -> None:
    if not output.action.writes_file:
        clear_progress()
    with naming_failures(output.location):
        if output.action.writes_file:
            _save(output)
        elif output.action.destination == "log":
            _log(output)
        elif output.action.destination == "warning":
            _warn(output)
        else:
            print(output.text, end="", file=getattr(sys, output.action.destination), flush=True)


@contextmanager
def naming_failures(location: Location) -> Iterator[None]:
    """Turns a failure into an `Error` at the line that asked for the output."""
    try:
        yield
    except Error as error:
        raise (error if error.location == location else Error(str(error), location)) from None
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).rstrip('.')}"
        raise Error(f"this output failed with {cause}. Check its format and its target.", location) from None


def file_name(output: ReadyOutput) -> str:
    """With the suffix that NumPy adds."""
    name, suffix = output.text, _SUFFIXES.get(output.action.destination, "")
    return name if name.endswith(suffix) else name + suffix


def _save(output: ReadyOutput) -> None:
    function, path = output.action.destination, file_name(output)
    arrays: dict[str, Any] = dict(zip(output.action.arrays, output.arrays, strict=False))
    kind = {"save": outputs.ARRAY, "savetxt": outputs.TABLE}.get(function, outputs.ARCHIVE)
    with outputs.writing(path, kind) as stream:
        if function == "save":
            np.save(stream, *arrays.values())
        elif function == "savetxt":
            module = _COMPRESSORS.get(PurePath(path).suffix)
            with (
                importlib.import_module(module).open(stream, "wb") if module else nullcontext(stream) as file
            ):
                np.savetxt(file, *arrays.values(), **{"encoding": "utf-8", **output.options})
        else:
            getattr(np, function)(stream, **arrays)


def _warn(output: ReadyOutput) -> None:
    category = getattr(builtins, output.options["category"])
    if not issubclass(category, Warning):
        raise TypeError(f"{category.__name__} is no category of warnings")
    file, line = output.location.file, output.location.line
    warnings.warn_explicit(output.text, category, file, line, registry=_warned.setdefault(file, {}))


def _log(output: ReadyOutput) -> None:
    logger, level = logging.getLogger(output.options["logger"]), int(output.options["level"])
    if logger.isEnabledFor(level):
        file, line = output.location.file, output.location.line
        logger.handle(logger.makeRecord(logger.name, level, file, line, output.text, (), None))
