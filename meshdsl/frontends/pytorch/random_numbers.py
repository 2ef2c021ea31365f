"""Random numbers as a hash of a seed and of each element's position, so that any rank can draw any box."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten

GOLDEN_RATIO = 0x9E3779B97F4A7C15 - 2**64
_MIXING = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))
"""SplitMix64's shifts and factors."""


def _shifted(x: Tensor, count: int) -> Tensor:
    return (x >> count) & (2 ** (64 - count) - 1)


def _mixed(x: Tensor) -> Tensor:
    for count, factor in _MIXING:
        x = (x ^ _shifted(x, count)) * factor
    return x ^ _shifted(x, 31)


class SeededDraws(TorchDispatchMode):  # type: ignore[misc]
    """Replaces PyTorch's draws. Those that it doesn't know stay, and are refused later."""

    def __init__(self, seed: Callable[[], Tensor], salt: Callable[[], int]) -> None:
        super().__init__()
        self._seed, self._salt = seed, salt

    def __torch_dispatch__(self, op: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op not in _DRAWS or kwargs.get("generator") is not None:
            return op(*args, **kwargs)
        if op is aten.native_dropout.default:
            x, p, is_training = args
            keeps = self.uniform(x.shape) >= (0 if is_training is False else p)
            return x * keeps * (1 if is_training is False else 1 / (1 - p) if p < 1 else 0), keeps
        like = args[0] if op._schema.is_mutable else op(*args, **kwargs)
        drawn = _DRAWS[op](self, like, *args, **kwargs)
        return like.copy_(drawn) if op._schema.is_mutable else drawn.to(like.dtype)

    def bits(self, shape: Sequence[int], count: int) -> Tensor:
        counter = _mixed(self._seed() + self._salt())
        for dim, size in enumerate(shape):
            stride = (math.prod(shape[dim + 1 :]) * GOLDEN_RATIO + 2**63) % 2**64 - 2**63
            counter = counter.unsqueeze(-1) + torch.arange(size) * stride
        return _shifted(_mixed(counter), 64 - count)

    def uniform(self, shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
        """From 0 up to 1, which no rounding reaches."""
        digits = 1 - round(math.log2(torch.finfo(dtype).eps))
        return self.bits(shape, digits).to(dtype) * 2.0**-digits

    def normal(self, shape: Sequence[int]) -> Tensor:
        """By Box and Muller's transform."""
        radius, angle = (self.uniform(shape, torch.float64) for _ in range(2))
        return (-2 * (1 - radius).log()).sqrt() * (2 * math.pi * angle).cos()


def _uniform(
    draws: SeededDraws, like: Tensor, x: object, low: float = 0, high: float = 1, **_: Any
) -> Tensor:
    return draws.uniform(like.shape, like.dtype) * (high - low) + low


def _normal(draws: SeededDraws, like: Tensor, x: object, mean: float = 0, std: float = 1, **_: Any) -> Tensor:
    return draws.normal(like.shape) * std + mean


def _bernoulli(draws: SeededDraws, like: Tensor, x: Tensor, p: Tensor | float = 0.5, **_: Any) -> Tensor:
    return draws.uniform(like.shape) < p


def _integers(draws: SeededDraws, like: Tensor, low: int, high: int, *size: object, **_: Any) -> Tensor:
    return draws.bits(like.shape, 63) % (high - low) + low


_DRAWS: dict[object, Any] = {
    aten.native_dropout.default: None,
    **dict.fromkeys([aten.rand.default, aten.rand_like.default, aten.uniform_.default], _uniform),
    **dict.fromkeys([aten.randn.default, aten.randn_like.default, aten.normal_.default], _normal),
    **dict.fromkeys([aten.bernoulli_.float, aten.bernoulli_.Tensor, aten.bernoulli.p], _bernoulli),
    aten.bernoulli.default: lambda draws, like, p, **_: _bernoulli(draws, like, p, p),
    aten.randint.low: _integers,
    aten.randint.default: lambda draws, like, high, *size, **_: _integers(draws, like, 0, high),
}
"""Each takes a tensor like the result, and then the op's arguments."""
