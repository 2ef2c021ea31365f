"""Keep Python's garbage collector out of work that makes many objects and no garbage cycles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uncollected() -> Iterator[None]:
    """Searching the new objects again and again can take longer than making them, as in an all-to-all."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()
