"""A digest of a graph of meshdsl's objects, which is the same in every process that builds that graph."""

import hashlib
from collections.abc import Container, Iterable
from enum import Enum
from typing import Any

import numpy as np

_ATOMS = frozenset([type(None), bool, int, float, complex, str, bytes, range])


def fingerprint_of(root: object, ignored: Container[str] = ()) -> str | None:
    """It covers all attributes but the `ignored`. A graph that holds code or foreign objects has none."""
    words: list[str] = []
    numbers: dict[int, int] = {}
    pending: list[Any] = [root]
    while pending:
        kind = type(thing := pending.pop())
        if kind in _ATOMS or isinstance(thing, np.dtype | np.generic | Enum):
            words.append(repr(thing))
        elif isinstance(thing, tuple | list | dict):
            words.append(f"{kind.__name__} {len(thing)}")
            pending += thing.items() if isinstance(thing, dict) else thing
        elif isinstance(thing, set | frozenset):
            if None in (members := [fingerprint_of(each, ignored) for each in thing]):
                return None
            words.append(f"set {sorted(map(str, members))}")
        elif kind is np.ndarray and not thing.dtype.hasobject:
            contents = hashlib.sha256(np.ravel(thing).view(np.uint8).data).hexdigest()
            words.append(f"array {thing.dtype} {thing.shape} {contents}")
        elif id(thing) in numbers:
            words.append(f"@{numbers[id(thing)]}")
        elif kind.__module__.startswith("meshdsl.") and hasattr(thing, "__dict__"):
            numbers[id(thing)] = len(numbers)
            names = [name for name in vars(thing) if name not in ignored]
            words.append(f"{kind.__name__} {' '.join(names)}")
            pending += [vars(thing)[name] for name in names]
        else:
            return None
    return text_digest(words)


def text_digest(lines: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(lines).encode(errors="surrogatepass")).hexdigest()
