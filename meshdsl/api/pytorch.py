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
    """Export a call of a PyTorch module or function as a program.

    Parameters and buffers keep their PyTorch names, such as `"fc1.weight"`, and stay outside the IR.
    The module and the arguments are left as they were.

    Args:
        module: A `torch.nn.Module`, or a function on tensors.
        *args: Examples of its positional arguments. Each tensor, NumPy array or `md.spec` among them becomes
            an argument of the program, with that shape and type. Anything else is a constant.
        weights: A state dict, or the path of a checkpoint, to use in place of the module's own weights.
            The module may then be on the meta device.
        **kwargs: Examples of its keyword arguments. Their tensors follow the positional ones.

    Returns:
        The program that computes `module(*args, **kwargs)`.

    Example:
        >>> import torch
        >>> model = torch.nn.Linear(4, 6)
        >>> exported = md.from_torch(model, torch.ones(8, 4))
        >>> by_features = md.plan(exported, mesh, mesh.shard("weight", "data", None))
        >>> [len(box[0]) for box in by_features.sharding("bias").boxes]
        [3, 3]
    """
    for package in ("torch", "torch_mlir"):
        require(package, "torch")
    from meshdsl.frontends.pytorch.conversion import source_of

    return Program(source_of(module, args, kwargs, weights))
