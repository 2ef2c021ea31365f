"""The tensors in a checkpoint on disk: one file, the shards that an index names, or a folder."""

import json
import pickle
import zipfile
from collections import ChainMap
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import torch

from meshdsl.errors import Error, Location
from meshdsl.support import inputs
from meshdsl.support.files import read_text
from meshdsl.support.weights import read_safetensors

_PICKLES = (".pt", ".pth", ".bin")


class _Shards(Mapping[str, Any]):
    """What an index's `weight_map` lists. A shard is opened when one of its tensors is asked for."""

    def __init__(self, index: Path) -> None:
        self._index, self._open = index, cache(_file)
        try:
            self.files = {
                name: index.parent / file for name, file in json.loads(read_text(index))["weight_map"].items()
            }
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise Error(
                'this is no index of a checkpoint, with a "weight_map" from tensors to files. '
                "Give the checkpoint's folder, or download its index again.",
                Location(str(index)),
            ) from None

    def __getitem__(self, name: str) -> Any:
        if not (file := self.files[name]).is_file() or name not in self._open(file):
            raise Error(
                f'this index puts "{name}" in {file.name}, which '
                f"{'lacks it' if file.is_file() else 'is missing'}. Download the whole checkpoint again.",
                Location(str(self._index)),
            )
        return self._open(file)[name]

    def __contains__(self, name: object) -> bool:
        return name in self.files

    def __iter__(self) -> Iterator[str]:
        return iter(self.files)

    def __len__(self) -> int:
        return len(self.files)


def open_checkpoint(path: Path) -> Mapping[str, Any]:
    """One shard stands for the whole checkpoint whose index lists it."""
    if path.is_dir():
        return _folder(path)
    if path.suffix.lower() == ".json":
        return _Shards(path)
    indexes = map(_Shards, _listed(path.parent, f"*{path.suffix}.index*.json"))
    tensors: list[Any] = [_file(path), *(each for each in indexes if path in each.files.values())]
    return ChainMap(*tensors)


def _folder(folder: Path) -> Mapping[str, Any]:
    """As for Hugging Face, a whole `model.safetensors` goes before an index, and both before pickles."""
    if indexes := _listed(folder, "*.safetensors.index.json"):
        for name in ("model.safetensors", "model.safetensors.index.json"):
            if (folder / name).is_file():
                return open_checkpoint(folder / name)
    files = (
        indexes
        or _listed(folder, "*.safetensors")
        or _listed(folder, "pytorch_model.bin")
        or _listed(folder, "pytorch_model.bin.index.json")
    )
    if not files:
        raise Error("this folder has no .safetensors file. Give a checkpoint's path.", Location(str(folder)))
    tensors: ChainMap[str, Any] = ChainMap()
    for file in files:
        found: Any = _Shards(file) if file.suffix == ".json" else _file(file)
        if twice := [name for name in found if name in tensors]:
            raise Error(f'several files here have "{min(twice)}". Give one of them.', Location(str(folder)))
        tensors.maps.append(found)
    return tensors


def _listed(folder: Path, pattern: str) -> list[Path]:
    """Without hidden files, such as the `._` ones that macOS puts in archives."""
    return sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))


def _file(path: Path) -> Mapping[str, Any]:
    if path.suffix.lower() not in _PICKLES:
        return read_safetensors(path)[0]
    inputs.note_read(path)
    try:
        # Files from before PyTorch 1.6 are no archives, and can't be mapped.
        state = torch.load(path, map_location="cpu", mmap=zipfile.is_zipfile(path), weights_only=True)
    except (OSError, RuntimeError, EOFError, LookupError, pickle.UnpicklingError) as error:
        state = str(error).partition("\n")[0]
    if not isinstance(state, Mapping):
        raise Error(
            f"this is no state dict ({state!s:.200}). Use torch.save(module.state_dict(), path).",
            Location(str(path)),
        )
    return state
