"""Element types, by their MLIR names, and the NumPy types that store them."""

import sys
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Integers = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

_TYPES: dict[str, np.dtype[Any] | None] = {
    "i1": np.dtype(np.bool_),
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"si{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    "index": np.dtype(np.int64),
    "bf16": None,
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "complex<f32>": np.dtype(np.complex64),
    "complex<f64>": np.dtype(np.complex128),
}


class _Types(Mapping[str, np.dtype[Any]]):
    """Imports `ml_dtypes`, which is slow, only when a program has a bf16."""

    def __getitem__(self, name: str) -> np.dtype[Any]:
        known = _TYPES[name]
        return np.dtype(import_module("ml_dtypes").bfloat16) if known is None else known

    def __iter__(self) -> Iterator[str]:
        return iter(_TYPES)

    def __len__(self) -> int:
        return len(_TYPES)


DTYPES = _Types()


_HARMLESS_OVERRIDES = frozenset(
    {"__new__", "__init__", "__array_finalize__", "__array_priority__", "__repr__", "__str__", "__doc__"}
    | {"__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__hash__"}
)
"""What a subclass of `ndarray` may override, and still compute as `ndarray` does."""


def custom_semantics(value: object) -> str | None:
    """For an array type with its own arithmetic, such as a masked array: the reason to refuse it."""
    kind = type(value)
    if isinstance(value, list | tuple):
        return next(filter(None, (custom_semantics(each) for each in value if not np.isscalar(each))), None)
    if issubclass(kind, np.ndarray):
        subclasses = set(kind.__mro__).difference(np.memmap.__mro__)
        overridden = {name for each in subclasses for name in vars(each) if name in vars(np.ndarray)}
        differs = bool(overridden - _HARMLESS_OVERRIDES)
    else:
        differs = any(getattr(kind, name, None) for name in ("__array_ufunc__", "__array_function__"))
    if not differs:
        return None
    if kind.__module__.startswith("meshdsl.runtime."):
        return "a distributed array, which no program can hold. Make it an argument, or use its gather()"
    remedy = (
        "its .filled(), with the mask as an array of its own"
        if any(each.__name__ == "MaskedArray" for each in kind.__mro__)
        else "np.asarray() of it, if its plain numbers are what you mean"
    )
    return f"a {kind.__name__}, whose rules a program doesn't follow. Use {remedy}"


def as_numpy(value: Any) -> Any:
    """A PyTorch tensor as an array, which shares its memory if that is the CPU's. Anything else as it is."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return value
    if value.is_meta:
        raise ValueError("A tensor on the meta device has no contents.")
    if value.dtype == torch.bfloat16:
        return value.detach().view(torch.int16).numpy(force=True).view(DTYPES["bf16"])
    return value.numpy(force=True)


def as_torch(array: Array) -> Any:
    """The inverse of `as_numpy`, for a process that has imported PyTorch."""
    torch = sys.modules["torch"]
    if array.dtype == DTYPES["bf16"]:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
