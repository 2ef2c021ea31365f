"""Programs from PyTorch modules."""

from collections.abc import Callable, Mapping
from os import PathLike

from meshdsl.api.program import Program
from meshdsl.support.imports import require


def from_torch(
    module: Callable[..., object],
    /,
    *args: object,
    weights: str | PathLike[str] | Mapping[str, object] | None = None,
    **kwargs: object,
) -> Program:
    """The program that `module(*args, **kwargs)` runs. Its arguments are the tensors among those.

    Parameters and buffers keep their PyTorch names, and stay outside the IR. `weights` takes the place
    of the module's own, which may then be on the meta device: a checkpoint's path, or a state dict.
    """
    for package in ("torch", "torch_mlir"):
        require(package, "torch")
    from meshdsl.frontends.pytorch.conversion import source_of

    return Program(source_of(module, args, kwargs, weights))
