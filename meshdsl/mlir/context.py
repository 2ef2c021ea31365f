"""The MLIR context in which meshdsl parses and builds IR."""

from collections.abc import Iterator
from contextlib import contextmanager

from mlir import ir


@contextmanager
def mlir_context() -> Iterator[None]:
    """Enters a new single-threaded context, at an unknown location."""
    with ir.Context() as context, ir.Location.unknown():
        context.enable_multithreading(False)
        yield
