"""The routine of `md.op`: a user's own function, in a shared library or in MLIR."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from meshdsl.errors import Error, Location
from meshdsl.graph.routines.routine import Routine, WindowType


class LibrarySymbol(NamedTuple):
    library: str
    """An absolute path, or a name for the system's loader to search for."""
    symbol: str
    failure: str | None = None
    """If there is one, the function returns an `int`, and any but 0 stops the run with this message."""


class MlirBody(NamedTuple):
    text: str
    file: str
    entry: str


@dataclass(frozen=True)
class UserRoutine(Routine):
    """With neither a symbol nor a body, it can be priced and not run."""

    name = "op"
    needs_dense = True

    label: str
    signature: str
    cost: float
    """The operations of the whole call."""
    scratch: int
    is_thread_safe: bool
    native: LibrarySymbol | None = None
    body: MlirBody | None = None

    @property
    def grain(self) -> int | None:  # type: ignore[override]
        return 1 if self.is_thread_safe else None

    @property
    def title(self) -> str:
        return self.label

    def operations(self, operands: Sequence[WindowType]) -> float:
        return self.cost

    def scratch_bytes(self, windows: Sequence[WindowType]) -> int:
        return self.scratch

    def check(self, operands: Sequence[WindowType]) -> None:
        if not (0 <= self.cost < math.inf and 0 <= self.scratch < 2**60):
            raise ValueError("its cost or its scratch is out of range")
        if not (self.label.isidentifier() and (not self.native or self.native.symbol.isidentifier())):
            raise ValueError("its name or its symbol is no identifier")


def without_code(name: str, location: Location | None) -> Error:
    return Error(
        f"{name} has no code, so it can be priced but not run. Give md.op a library or a body.", location
    )
