"""Let tensors stand for the Python numbers that a training step reads from them, as with `.item()`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.overrides import TorchFunctionMode

from meshdsl.errors import Error
from meshdsl.frontends.pytorch import linalg

_FACTORS = {"add": "alpha", "sub": "alpha", "addcmul": "value", "addcdiv": "value"}
"""The keywords that take only numbers. Each scales the second operand."""


class NumbersAsTensors(TorchFunctionMode):  # type: ignore[misc]
    def __init__(
        self,
        is_nonzero: Callable[[Tensor], bool],
    ) -> None:
        super().__init__()
        self._is_nonzero = is_nonzero

    def __torch_function__(self, function: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = dict(kwargs or {}), function.__name__
        if function == Tensor.data.__get__:
            return args[0].detach()
        if function == Tensor.data.__set__:
            return self._assign(*args)
        if name in ("__repr__", "__format__"):
            raise Error("this prints a tensor, which a run wouldn't. Return it, and print it after the run.")
        if name in ("__float__", "numpy") and is_fake(args[0]):
            raise Error("this takes a tensor's contents out of PyTorch. Use .item(), or return the tensor.")
        if name in ("embedding", "embedding_bag") and kwargs.get("sparse"):
            raise Error("this has a sparse gradient, which a program can't hold. Use sparse=False.")
        if name == "item":
            x = args[0].detach().reshape(())
            return x.double() if x.is_floating_point() else x.clone()
        if name in ("ne", "__ne__") and self._is_nonzero(args[0]):
            return True
        if name.startswith("_foreach_"):
            return self._one_by_one(name.removeprefix("_foreach_"), args, kwargs)
        if isinstance(kwargs.get(keyword := _FACTORS.get(name.rstrip("_"), "")), Tensor) and args[1:]:
            return _scaled(function, kwargs.pop(keyword), *args, **kwargs)
        return linalg.REPLACEMENTS.get(function, function)(*args, **kwargs)

    def _assign(self, x: Tensor, new: Tensor) -> None:
        if (x.shape, x.dtype) != (new.shape, new.dtype):
            raise Error("this assigns another shape or type to a tensor's .data. Do that before the call.")
        x.detach().copy_(new.detach())

    def _one_by_one(self, name: str, args: Any, kwargs: dict[str, Any]) -> list[Any]:
        method = torch.linalg.vector_norm if name == "norm" else getattr(Tensor, name)
        if name.startswith("addc") and len(args) > 3:
            *args, kwargs["value"] = args

        def part(given: Any, at: int) -> Any:
            return given[at] if isinstance(given, list | tuple) else given

        return [
            self.__torch_function__(
                method, (), [part(x, at) for x in args], {key: part(x, at) for key, x in kwargs.items()}
            )
            for at in range(len(args[0]))
        ]


def _scaled(function: Any, factor: Tensor, x: Tensor, y: Any, *rest: Tensor, **kwargs: Any) -> Any:
    """As in PyTorch's kernels, narrow floats are rounded once."""
    dtype = x.dtype if function.__name__.endswith("_") else function(x, y, *rest).dtype
    wide = torch.promote_types(dtype, torch.float32) if dtype.is_floating_point else dtype
    term = torch.as_tensor(y, dtype=wide) * factor
    result = function(x, term, *rest, **kwargs)
    return result if result is x else result.to(dtype)
