"""Zarr, in folders. Each chunk is a file, so ranks write at the same time."""

import os
import re
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice, product
from pathlib import Path
from typing import Any

from meshdsl.errors import Error
from meshdsl.runtime.stores.base import ArrayLayout, StoredArray, StoreFormat, StorePath, dimension_names
from meshdsl.sharding.boxes import Box
from meshdsl.support.element_types import Array

_METADATA = ("zarr.json", ".zarray", ".zattrs")
_CHUNK = re.compile(r"c|(c\.)?\d+(\.\d+)*")


class _ZarrArray(StoredArray):
    def read(self, box: Box) -> Array:
        if all(box) and (root := getattr(self.array.store, "root", None)):
            spans = (range(x.start // n, -(-x.stop // n)) for x, n in zip(box, self.chunks, strict=True))
            for key in map(self.array.metadata.encode_chunk_key, product(*spans)):
                if (file := Path(root, self.array.path, key)).is_file() and self._is_truncated(file):
                    raise Error(f'the chunk "{key}" is truncated. Copy or write the array again.')
        return super().read(box)

    def _is_truncated(self, chunk: Path) -> bool:
        """What the library misses: it takes an empty shard as unwritten, and Blosc reads beyond the end."""
        codecs = () if self.array.shards else self.array.compressors
        if codecs and type(codecs[-1]).__name__.startswith("Blosc"):
            with chunk.open("rb") as stream:
                return chunk.stat().st_size < max(int.from_bytes(stream.read(16)[12:], "little"), 16)
        return not chunk.stat().st_size


class ZarrFormat(StoreFormat):
    package = "zarr"
    array_class = "Array"
    suffixes = (".zarr",)
    has_parallel_writes = True

    def wrap(self, array: Any) -> StoredArray:
        return _ZarrArray(array, array.shards or array.chunks)

    @contextmanager
    def open(self, path: StorePath, writable: bool = False) -> Iterator[StoredArray]:
        # A chunk that equals the fill value would be left out, even where its zeros have another sign.
        with self.library.config.set({"array.write_empty_chunks": True}):
            if not path.file.is_dir():
                raise path.error("there is no such folder. Check the path.")
            yield self._array(path, self._node(path.file / path.name, "r+" if writable else "r"))

    def names(self, path: StorePath) -> list[str] | None:
        found = self._node(path.file / path.name)
        return sorted(found) if isinstance(found, self.library.Group) else None

    @contextmanager
    def draft(self, path: StorePath, layout: ArrayLayout) -> Iterator[StorePath]:
        """It lies beside the store, where no reader takes it for a member."""
        root, target = path.file.resolve(), (path.file / path.name).resolve()
        version = self._check_groups(path)
        draft = root.with_name(f".{root.name}.{os.urandom(4).hex()}.part")
        draft.mkdir()
        try:
            if _has_contents(target):
                self._copy_metadata(path, target, draft, layout)
            else:
                self._create(draft, Path(path.name).name or path.file.stem, layout, version)
            yield StorePath(draft, "")
            _flush(draft)
            self._publish(path, draft, target, version)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _create(self, folder: Path, name: str, layout: ArrayLayout, version: int) -> None:
        """xarray opens no group with a member that lacks dimensions, and masks version 2's fill value."""
        shape, dtype, chunks = layout
        dims = list(islice(dimension_names(name), len(shape)))
        options: dict[int, dict[str, Any]] = {
            2: {"attributes": {"_ARRAY_DIMENSIONS": dims}, "fill_value": None},
            3: {"dimension_names": dims},
        }
        self.library.create_array(
            folder, shape=shape, dtype=dtype, chunks=chunks, zarr_format=version, **options[version]
        )

    def _node(self, folder: Path, mode: str = "r") -> Any:
        if not any((folder / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup")):
            return None
        try:
            return self.library.open_array(folder, mode=mode)
        except ValueError:
            return self.library.open_group(folder, mode=mode, use_consolidated=False)

    def _array(self, path: StorePath, found: Any) -> StoredArray:
        names = None if self.is_array(found) else self.names(StorePath(path.file, ""))
        return self.as_array(path, found, names or [])

    def _check_groups(self, path: StorePath) -> int:
        """All folders around the array must be groups, or be new. Gives their version of the format."""
        if reserved := {*_METADATA, ".zgroup", ".zmetadata"}.intersection(Path(path.name).parts):
            raise path.error(f'"{reserved.pop()}" is the name of Zarr\'s metadata. Choose another.')
        version = 3
        for folder in filter(_has_contents, _groups(path)):
            if not isinstance(group := self._node(folder), self.library.Group):
                raise path.error(f"{folder} is no Zarr group. Choose another path.")
            version = group.metadata.zarr_format
        return version

    def _copy_metadata(self, path: StorePath, target: Path, draft: Path, layout: ArrayLayout) -> None:
        if (found := self._node(target)) is None:
            raise path.error("this is no Zarr array, and would be lost. Choose another path, or delete it.")
        self._array(path, found).check_replaceable(path, layout)
        shutil.copymode(target, draft)
        for each in target.rglob("*"):
            if each.name in _METADATA and each.parent == target:
                shutil.copy(each, draft)
            elif not _CHUNK.fullmatch(each.name):
                raise path.error(f'"{each.name}" is no part of this array, and would be lost. Move it away.')

    def _publish(self, path: StorePath, draft: Path, target: Path, version: int) -> None:
        """No system call swaps two folders everywhere, so the old one is moved aside first."""
        groups = [self.library.open_group(each, mode="a", zarr_format=version) for each in _groups(path)]
        old, is_new = draft.with_suffix(".old"), not _has_contents(target)
        if not is_new:
            target.rename(old)
        try:
            draft.rename(target)
        except OSError:
            if not is_new:
                old.rename(target)
            raise
        shutil.rmtree(old, ignore_errors=True)
        for group, folder in list(zip(groups, _groups(path), strict=True))[::-1] if is_new else ():
            if group.metadata.consolidated_metadata:  # Readers would not see a member that this lacks.
                with warnings.catch_warnings(action="ignore"):
                    self.library.consolidate_metadata(folder, zarr_format=version)


def _groups(path: StorePath) -> list[Path]:
    """Outermost first."""
    return [path.file / each for each in reversed(Path(path.name).parents)]


def _has_contents(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else path.exists()


def _flush(folder: Path) -> None:
    for each in filter(Path.is_file, folder.rglob("*")):
        with each.open("rb") as stream:
            os.fsync(stream.fileno())
