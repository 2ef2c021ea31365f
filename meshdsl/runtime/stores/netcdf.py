"""netCDF, through netCDF4. Packed numbers are unpacked, and missing ones are NaN."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np

from meshdsl.errors import Error
from meshdsl.runtime.stores.base import ArrayLayout, StoredArray, StoreFormat, StorePath, slices
from meshdsl.runtime.stores.single_files import changed_copy
from meshdsl.sharding.boxes import Box
from meshdsl.support.element_types import Array

_MARKS_OF_MISSING = {"_FillValue", "missing_value"}
_MASKING = {*_MARKS_OF_MISSING, "valid_min", "valid_max", "valid_range"}
_PACKING = {"scale_factor", "add_offset"}


class _Variable(StoredArray):
    def __init__(self, variable: Any) -> None:
        chunks = variable.chunking()
        super().__init__(variable, chunks if isinstance(chunks, list) else None)
        self._attributes = set(variable.ncattrs())
        # netCDF4 would mask the type's default fill value even in a variable that was never filled with it.
        self._masks = variable.mask and bool(
            self._attributes & _MASKING or variable.get_fill_value() is not None
        )

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """After unpacking."""
        return np.asarray(self._get(tuple(range(min(size, 1)) for size in self.shape), masks=False)).dtype

    def read(self, box: Box) -> Array:
        data = np.ma.asarray(self._get(box, self._masks))
        if np.ma.is_masked(data) and self.dtype.kind not in "fc":
            raise Error(
                f"this has missing values, and {self.dtype} has no NaN for them. Give the variable itself, "
                "after its set_auto_mask(False), to get its fill value there."
            )
        return np.asarray(data.filled(np.nan) if np.ma.is_masked(data) else data, self.dtype)

    def _get(self, box: Box, masks: bool) -> Any:
        usual = self.array.mask
        self.array.set_auto_mask(masks)
        try:
            return self.array[slices(box)]
        finally:
            self.array.set_auto_mask(usual)

    def write(self, box: Box, data: Array) -> None:
        if data.dtype.kind == "f" and self._attributes & (_MARKS_OF_MISSING | _PACKING):
            data = np.ma.array(np.where(missing := np.isnan(data), 0, data), mask=missing)
        with warnings.catch_warnings(action="ignore"):  # What doesn't fit shows when it is read back.
            super().write(box, data)


class NetcdfFormat(StoreFormat):
    package = "netCDF4"
    array_class = "Variable"
    suffixes = (".nc", ".nc4")
    has_parallel_writes = False

    def wrap(self, array: Any) -> StoredArray:
        return _Variable(array)

    @contextmanager
    def open(self, path: StorePath, writable: bool = False) -> Iterator[StoredArray]:
        with self._dataset(path, "r+" if writable else "r") as file:
            yield self.as_array(path, _find(file, path.name), _members(file))

    def names(self, path: StorePath) -> list[str] | None:
        with self._dataset(path, "r") as file:
            found = _find(file, path.name)
            return _members(found) if isinstance(found, self.library.Dataset) else None

    @contextmanager
    def draft(self, path: StorePath, layout: ArrayLayout) -> Iterator[StorePath]:
        with changed_copy(path) as copy:
            with self._dataset(copy, "r+" if copy.file.stat().st_size else "w") as file:
                if (found := _find(file, path.name)) is None:
                    _create(file, path.name, layout)
                else:
                    self.as_array(path, found, _members(file)).check_replaceable(path, layout)
            yield copy

    def _dataset(self, path: StorePath, mode: str) -> Any:
        return self.library.Dataset(str(path.file), mode, auto_complex=True)


def _find(file: Any, name: str) -> Any:
    with suppress(IndexError, KeyError):
        return file[name] if name else file
    return None


def _members(group: Any) -> list[str]:
    return [*group.variables, *group.groups]


def _create(file: Any, path: str, layout: ArrayLayout) -> None:
    """With dimensions of its own, and no fill value, so that no element counts as missing."""
    parent, _, name = path.rpartition("/")
    group = file.createGroup(parent) if parent else file
    dims = [group.createDimension(f"{name}_{dim}", size) for dim, size in enumerate(layout.shape)]
    group.createVariable(name, layout.dtype, dims, fill_value=False)
