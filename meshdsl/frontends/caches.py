"""Pass a Hugging Face key-value cache to a program from PyTorch, in the place of its tensors."""

import sys
from collections.abc import Sequence
from typing import Any

from meshdsl.errors import Error, caller
from meshdsl.graph.signature import Formal
from meshdsl.support.element_types import as_torch


def is_cache(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("transformers.cache_utils"), "Cache", ()))


def cache_arguments(
    args: Sequence[object], formals: Sequence[Formal], results: Sequence[Formal]
) -> list[object]:
    """The arguments, with the tensors that the program names for the one that is a cache."""
    at, *others = (at for at, each in enumerate(args) if is_cache(each))
    if others:
        raise Error("A run takes one cache. Pass the tensors of the others.", caller())
    cache: Any = args[at]
    names = [each.name for each in formals[at : len(formals) - len(args[at + 1 :])]]
    tensors = [getattr(*_home(cache, name), None) for name in names]
    if missing := [name for name, tensor in zip(names, tensors, strict=True) if tensor is None]:
        raise Error(f'this cache has no "{missing[0]}". Fill it first, as the example was.', caller())
    made = [each.destination for each in results if each.destination and each.destination not in names]
    if any(layer.is_initialized and layer.get_seq_length() for layer, _ in (_home(cache, x) for x in made)):
        raise Error("the program was made for an empty cache. Pass one, or call its reset().", caller())
    return [*args[:at], *tensors, *args[at + 1 :]]


def without_cached(args: Sequence[object], values: Sequence[Any], results: Sequence[Formal]) -> list[Any]:
    """Puts the new keys and values in the cache, and gives the other results."""
    cache, pairs = next(filter(is_cache, args)), list(zip(results, values, strict=True))
    new = {_home(cache, result.destination): as_torch(value) for result, value in pairs if result.destination}
    for (layer, key), tensor in new.items():
        if key == "keys" and not layer.is_initialized:
            layer.lazy_initialization(tensor, new[layer, "values"])
        setattr(layer, key, tensor)
    return [value for result, value in pairs if not result.destination]


def _home(cache: object, name: str) -> tuple[Any, str]:
    """The object and the attribute that a name such as `past_key_values.layers.0.keys` leads to."""
    *steps, attribute = name.split(".")
    home: Any = cache
    try:
        for step in steps[next(at for at, each in enumerate(steps) if hasattr(cache, each)) :]:
            home = home[int(step)] if step.isdigit() else getattr(home, step)
    except (StopIteration, AttributeError, IndexError):
        raise Error(
            f'this cache has no "{name}". Make it as the example was, with config=.', caller()
        ) from None
    return home, attribute
