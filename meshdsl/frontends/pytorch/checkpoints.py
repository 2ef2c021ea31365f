"""The contents of a model's parameters: the module's own memory, or a checkpoint that stays on disk."""

import pickle
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from meshdsl import inputs
from meshdsl.elements import Array, as_numpy
from meshdsl.errors import Error, Location, caller, suggest
from meshdsl.files import user_path
from meshdsl.frontends.pytorch.calls import PREFIX
from meshdsl.frontends.pytorch.exporting import Held, Model
from meshdsl.weights import read_safetensors

Weights = str | PathLike[str] | Mapping[str, object] | None

_PICKLES = (".pt", ".pth", ".bin")


def parameter_arrays(model: Model, weights: Weights) -> dict[str, Array]:
    """By the first name of each. Nothing is copied. One that is unused may be missing."""
    checkpoint = None if weights is None else _open(weights)
    saved = {name.removeprefix(PREFIX) for name in model.call.state_dict()}
    # Hugging Face's checkpoints are saved with or without the name of the model's trunk.
    trunk = f"{getattr(model.call.called, 'base_model_prefix', '')}."
    arrays = {}
    for node, held in model.held.items():
        keys = [*held.names, *(key for x in held.names for key in (x.removeprefix(trunk), trunk + x))]
        stored = next((key for key in keys if key in (checkpoint or ())), None)
        if held.is_constant and not node.users:
            continue
        if checkpoint and stored and not held.is_constant:
            arrays[held.names[0]] = _matching(held, checkpoint[stored])
        elif checkpoint is not None and node.users and held.names[0] in saved:
            raise Error(f'the weights have no "{held.names[0]}". {suggest(keys[0], checkpoint)}', caller())
        elif not held.tensor.is_meta:
            arrays[held.names[0]] = _array(held.names[0], held.tensor)
        elif node.users:
            remedy = (
                'Pass weights="model.safetensors"'
                if held.names[0] in saved
                else "No checkpoint holds it, so make it on the CPU"
            )
            raise Error(f'"{held.names[0]}" is on the meta device, and has no contents. {remedy}.', caller())
    return arrays


def _open(weights: Weights) -> Mapping[str, Any]:
    if isinstance(weights, Mapping):
        return weights
    if not isinstance(weights, str | PathLike):
        raise Error(
            f"weights= takes a path or a state dict, not a {type(weights).__name__}. "
            "Pass an argument of that name by position.",
            caller(),
        )
    path = Path(user_path(weights))
    if path.suffix in _PICKLES and not path.is_dir():
        return _unpickled(path)
    files = sorted(path.glob("*.safetensors")) if path.is_dir() else [path]
    if not files:
        raise Error("this folder has no .safetensors file. Give a checkpoint's path.", Location(str(path)))
    arrays: dict[str, Array] = {}
    for file in files:
        found = read_safetensors(file)[0]
        if twice := found.keys() & arrays.keys():
            raise Error(f'several files here have "{min(twice)}". Give one of them.', Location(str(path)))
        arrays |= found
    return arrays


def _unpickled(path: Path) -> Mapping[str, Any]:
    inputs.note_read(path)
    try:
        state = torch.load(path, map_location="cpu", mmap=True, weights_only=True)
    except (OSError, RuntimeError, pickle.UnpicklingError) as error:
        state = str(error).partition("\n")[0]
    if not isinstance(state, Mapping):
        raise Error(
            f"this is no state dict ({state!s:.200}). Use torch.save(module.state_dict(), path).",
            Location(str(path)),
        )
    return state


def _matching(held: Held, stored: object) -> Array:
    name, array = held.names[0], _array(held.names[0], stored)
    wanted = f"{str(held.tensor.dtype).removeprefix('torch.')}{list(held.tensor.shape)}"
    if wanted != (found := f"{array.dtype}{list(array.shape)}"):
        same_shape = array.shape == tuple(held.tensor.shape)
        remedy = f"Use module.to(torch.{array.dtype})" if same_shape else "Check the module's sizes"
        raise Error(f'"{name}" is {wanted} in the module, but {found} in the weights. {remedy}.', caller())
    return array


def _array(name: str, tensor: object) -> Array:
    try:
        return np.asarray(as_numpy(tensor))
    except (TypeError, ValueError) as error:
        raise Error(
            f'"{name}" can\'t be read: {error} Make it a dense tensor on the CPU.', caller()
        ) from None
