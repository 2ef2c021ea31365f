"""Tell the format of a path, or of a library's open array."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from meshdsl.runtime.stores.base import StoredArray, StoreFormat, StorePath, failing_as
from meshdsl.runtime.stores.hdf5 import Hdf5Format
from meshdsl.runtime.stores.netcdf import NetcdfFormat
from meshdsl.runtime.stores.zarr_folders import ZarrFormat
from meshdsl.support import inputs
from meshdsl.support.files import user_path

_FORMATS = (ZarrFormat(), Hdf5Format(), NetcdfFormat())
_BY_SUFFIX = {suffix: each for each in _FORMATS for suffix in each.suffixes}


def store_path(given: object) -> StorePath | None:
    """It is cut after the first name with a format's suffix. A folder can only be Zarr's."""
    if not isinstance(given, str | os.PathLike):
        return None
    path = Path(user_path(given)).absolute()
    if path.suffix.lower() in (".npy", ".npz"):
        return None
    for file in (*reversed(path.parents), path):
        format, inside = _BY_SUFFIX.get(file.suffix.lower()), path.parts[len(file.parts) :]
        is_passed = ".." in inside or (os.path.isdir(file) and not isinstance(format, ZarrFormat))  # noqa: PTH112
        if format and not is_passed:
            return StorePath(file, "/".join(inside))
    return None


def format_of(path: StorePath) -> StoreFormat:
    return _BY_SUFFIX[path.file.suffix.lower()]


def is_stored(value: object) -> bool:
    """Whether it is a path into a store, or an open array of one."""
    return bool(store_path(value) or format_of_array(value))


def format_of_array(value: object) -> StoreFormat | None:
    return next((each for each in _FORMATS if sys.modules.get(each.package) and each.is_array(value)), None)


@contextmanager
def reading(source: object) -> Iterator[StoredArray]:
    """For what `is_stored`."""
    if path := store_path(source):
        inputs.note_read(path.file)
        with failing_as("read", path), format_of(path).open(path) as array:
            yield array
        return
    format = format_of_array(source)
    assert format
    with failing_as("read", f"<array of {format.package}>"):
        yield format.wrap(source)
