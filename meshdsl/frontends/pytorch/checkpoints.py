"""The contents of a model's parameters: the module's own memory, or a checkpoint that stays on disk."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from meshdsl.errors import Error, caller, suggest
from meshdsl.frontends.pytorch.calls import PREFIX
from meshdsl.frontends.pytorch.checkpoint_files import open_checkpoint
from meshdsl.frontends.pytorch.exporting import ExportedModel, LiftedTensor
from meshdsl.support.element_types import Array, as_numpy
from meshdsl.support.files import user_path

Weights = str | PathLike[str] | Mapping[str, object] | None


def parameter_arrays(model: ExportedModel, weights: Weights) -> dict[str, Array]:
    """By the first name of each. Nothing is copied. One that is unused may be missing."""
    checkpoint = None if weights is None else _open(weights)
    saved = {name.removeprefix(PREFIX) for name in model.call.state_dict()}
    # Hugging Face's checkpoints are saved with or without the name of the model's trunk.
    trunk = f"{getattr(model.call.called, 'base_model_prefix', '')}."
    arrays = {}
    for node, lifted in model.lifted.items():
        keys = [*lifted.names, *(key for x in lifted.names for key in (x.removeprefix(trunk), trunk + x))]
        stored = next((key for key in keys if key in (checkpoint or ())), None)
        if lifted.is_constant and not node.users:
            continue
        if checkpoint and stored and not lifted.is_constant:
            arrays[lifted.names[0]] = _matching(lifted, checkpoint[stored])
        elif checkpoint is not None and node.users and lifted.names[0] in saved:
            raise Error(f'the weights have no "{lifted.names[0]}". {suggest(keys[0], checkpoint)}', caller())
        elif not lifted.tensor.is_meta:
            arrays[lifted.names[0]] = _array(lifted.names[0], lifted.tensor)
        elif node.users:
            remedy = (
                'Pass weights="model.safetensors"'
                if lifted.names[0] in saved
                else "No checkpoint holds it, so make it on the CPU"
            )
            raise Error(
                f'"{lifted.names[0]}" is on the meta device, and has no contents. {remedy}.', caller()
            )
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
    return open_checkpoint(Path(user_path(weights)))


def _matching(lifted: LiftedTensor, stored: object) -> Array:
    name, array = lifted.names[0], _array(lifted.names[0], stored)
    wanted = f"{str(lifted.tensor.dtype).removeprefix('torch.')}{list(lifted.tensor.shape)}"
    if wanted != (found := f"{array.dtype}{list(array.shape)}"):
        same_shape = array.shape == tuple(lifted.tensor.shape)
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
