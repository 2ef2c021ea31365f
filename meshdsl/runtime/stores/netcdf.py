"""netCDF, through netCDF4. Packed numbers are unpacked, and missing ones are NaN."""

import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from meshdsl.errors import Error
from meshdsl.runtime.stores.base import (
    ArrayLayout,
    Shape,
    StoredArray,
    StoreFormat,
    StorePath,
    dimension_names,
    slices,
)
from meshdsl.runtime.stores.netcdf3 import check_length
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
        if (file := Path(array.group().filepath())).is_file():  # The user may have opened it.
            check_length(file)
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
                    self._fill_out(found, layout.shape)
                    self.as_array(path, found, _members(file)).check_replaceable(path, layout)
            yield copy

    @contextmanager
    def _dataset(self, path: StorePath, mode: str) -> Iterator[Any]:
        with self.library.Dataset(str(path.file), mode, auto_complex=True) as file:
            check_length(path.file)
            yield file

    def _fill_out(self, found: Any, shape: Shape) -> None:
        """An unlimited dimension that is still empty takes the array's length."""
        if not (self.is_array(found) and found.ndim == len(shape) and all(shape) and 0 in found.shape):
            return
        if all(old in (0, new) for old, new in zip(found.shape, shape, strict=True)):
            found[tuple(size - 1 for size in shape)] = np.ma.masked


def _find(file: Any, name: str) -> Any:
    """The library stores names with their accents composed, but doesn't look them up so."""
    with suppress(IndexError, KeyError):
        return file[unicodedata.normalize("NFC", name)] if name else file
    return None


def _members(group: Any) -> list[str]:
    return [*group.variables, *group.groups]


def _create(file: Any, path: str, layout: ArrayLayout) -> None:
    """With dimensions of its own, and no fill value, so that no element counts as missing."""
    parent, _, name = unicodedata.normalize("NFC", path).rpartition("/")
    group = file.createGroup(parent) if parent else file
    dims = list(map(group.createDimension, dimension_names(name, group.dimensions), layout.shape))
    group.createVariable(name, layout.dtype, dims, fill_value=False)
