"""Load the shared libraries of users' own ops, and load them anew once they have been rebuilt."""

import ctypes
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from meshdsl.errors import Error, Location
from meshdsl.support import inputs

Stamp = tuple[int, ...]


class _Version(NamedTuple):
    stamp: Stamp
    digest: bytes
    library: ctypes.CDLL


_versions: dict[str, list[_Version]] = {}
"""By path, the latest last. None is unloaded, as older code may still call it."""


def library_stamps(libraries: Iterable[str]) -> tuple[Stamp, ...]:
    """They change when a library does."""
    return tuple(map(_stamp, libraries))


def library_function(library: str, symbol: str, location: Location | None) -> int:
    """The function's address, in the library as it is now."""
    try:
        function = _latest(library, location)[symbol]
    except OSError as error:
        cause = error.strerror or str(error).replace("/./", "/")
        raise Error(
            f"can't load {library}: {cause}. Build it with -shared and all that it needs, "
            "where every rank finds it.",
            location,
        ) from None
    except AttributeError:
        raise missing_symbol(library, symbol, "", location) from None
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def missing_symbol(library: str, symbol: str, suggestion: str, location: Location | None) -> Error:
    advice = 'Export it, with extern "C" in C++ or bind(c) in Fortran.'
    return Error(f'{library} has no function "{symbol}". {advice} {suggestion}'.strip(), location)


def _stamp(library: str) -> Stamp:
    """The device and the inode come first."""
    if not (Path(library).is_absolute() and os.path.exists(library)):  # noqa: PTH110 - It never raises.
        return ()
    status = Path(library).stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def _latest(library: str, location: Location | None) -> ctypes.CDLL:
    path, stamp, versions = Path(library), _stamp(library), _versions.setdefault(library, [])
    if not path.is_absolute():
        return ctypes.CDLL(library)
    if versions and versions[-1].stamp == stamp:
        return versions[-1].library
    inputs.note_read(path)
    digest = hashlib.sha256(path.read_bytes()).digest()
    if any(each.stamp[:2] == stamp[:2] and each.digest != digest for each in versions):
        raise Error(
            f"{library} was overwritten while it was loaded. Start this process again, "
            "and next time delete the file before you copy another there.",
            location,
        )
    # The system's loader gives the library that it already has for a path that it has seen.
    loaded = ctypes.CDLL(f"{path.parent}/{'./' * (len(versions) + 1)}{path.name}")
    versions.append(_Version(stamp, digest, loaded))
    return loaded
