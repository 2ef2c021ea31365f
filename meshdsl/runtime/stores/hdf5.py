"""HDF5, through h5py. Its wheels have no MPI, so ranks write in turn."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from meshdsl.errors import Error
from meshdsl.runtime.stores.base import ArrayLayout, StoredArray, StoreFormat, StorePath
from meshdsl.runtime.stores.single_files import changed_copy


class Hdf5Format(StoreFormat):
    package = "h5py"
    array_class = "Dataset"
    suffixes = (".h5", ".hdf5")
    has_parallel_writes = False

    def wrap(self, array: Any) -> StoredArray:
        if array.external:
            _check_raw_files(array)
        return StoredArray(array, array.chunks)

    @contextmanager
    def open(self, path: StorePath, writable: bool = False) -> Iterator[StoredArray]:
        with self.library.File(path.file, "r+" if writable else "r") as file:
            yield self.as_array(path, file.get(path.name or "/"), list(file))

    def names(self, path: StorePath) -> list[str] | None:
        with self.library.File(path.file, "r") as file:
            found = file.get(path.name or "/")
            return list(found) if isinstance(found, self.library.Group) else None

    @contextmanager
    def draft(self, path: StorePath, layout: ArrayLayout) -> Iterator[StorePath]:
        with changed_copy(path) as copy:
            with self.library.File(copy.file, "r+" if copy.file.stat().st_size else "w") as file:
                self._refuse_other_files(path, file)
                if (found := file.get(path.name or "/")) is None:
                    file.create_dataset(path.name, layout.shape, layout.dtype)
                else:
                    self.as_array(path, found, list(file)).check_replaceable(path, layout)
            yield copy

    def _refuse_other_files(self, path: StorePath, file: Any) -> None:
        """No copy protects those."""
        found, is_linked = file, False
        for part in filter(None, path.name.split("/")):
            if not isinstance(found, self.library.Group):
                break
            is_linked |= isinstance(found.get(part, getlink=True), self.library.ExternalLink)
            found = None if is_linked else found.get(part)
            is_linked |= found is not None and found.file != file
        if is_linked or (self.is_array(found) and (found.is_virtual or found.external)):
            raise path.error("this keeps its elements in other files. Save to those, or under another name.")


def _check_raw_files(array: Any) -> None:
    """Those of an external array. The library reads zeros beyond their ends."""
    folder, left = os.fsdecode(array.id.get_access_plist().get_efile_prefix()), array.nbytes
    for name, offset, size in array.external:
        if left > 0 and Path(folder, name).stat().st_size < offset + min(size, left):
            raise Error(f'"{name}" ends before this array does. Copy or write it again.')
        left -= size
