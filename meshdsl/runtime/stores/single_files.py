"""Change a copy of an HDF5 or netCDF file, since a write that is cut short can ruin all that it holds."""

import errno
import fcntl
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from meshdsl.runtime.stores.base import StorePath, failing_as
from meshdsl.support.files import atomic_write


@contextmanager
def changed_copy(path: StorePath) -> Iterator[StorePath]:
    """The copy is empty if there is no file yet."""
    with ExitStack() as stack:
        if (before := _version(path.file)) and not path.file.is_file():
            raise path.error("this is not in a regular file. Choose another path.")
        if before:
            original = stack.enter_context(path.file.open("r+b"))
            try:  # HDF5 takes this lock for as long as a file is open.
                fcntl.flock(original, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if error.errno == errno.EWOULDBLOCK:  # Some file systems have no locks.
                    raise path.error(
                        "this file is open, here or in another process. Close it first."
                    ) from None
        with atomic_write(path.file) as stream:
            if before:
                shutil.copy(path.file, stream.name)
            with failing_as("write", path):  # The libraries' own failures are `OSError`s too.
                yield StorePath(Path(stream.name), path.name)
            if _version(path.file) != before:
                raise path.error("something else has written this file meanwhile. Save again.")


def _version(file: Path) -> tuple[int, ...] | None:
    with suppress(FileNotFoundError):
        status = file.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None
