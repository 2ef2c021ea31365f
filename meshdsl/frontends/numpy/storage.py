"""The memory that arrays share: a cell whose value is replaced at each update."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from meshdsl.frontends.numpy.dispatch import Recorded
from meshdsl.frontends.numpy.frames import variable_where
from meshdsl.frontends.numpy.recording import Origins, current, refuse
from meshdsl.tensor.ir import IterArg, Value

if TYPE_CHECKING:
    from meshdsl.frontends.numpy.arrays import Traced


class Capture(NamedTuple):
    """A loop's body uses a storage from outside, which had been written so often before."""

    storage: "AliasCell"
    carried: IterArg
    writes: int


class AliasCell:
    def __init__(self, value: Value, is_constant: bool = False) -> None:
        trace = current()
        self.held, self.block, self.is_constant = value, trace.blocks[-1], is_constant
        self.dtype = value.dtype
        self.origins: Origins = trace.origins
        self.name = ""
        self.writes = 0

    def get(self) -> Value:
        trace = current()
        trace.origins |= self.origins
        if self.block not in trace.blocks:
            refuse(
                "this array was made in a loop's body that has ended, or in another trace. "
                "Pass it on in the loop's state."
            )
        # Whether the body will update it is not known yet.
        for block in () if self.is_constant else trace.blocks[trace.blocks.index(self.block) + 1 :]:
            self.held = carried = IterArg(self.held.shape, self.dtype, self.held)
            self.block = carried.block = block
            trace.captures[block].append(Capture(self, carried, self.writes))
        return self.held

    def set(self, value: Value) -> None:
        self.get()
        self.held, self.origins = value, current().origins
        self.writes += 1
        self.name = self.name or variable_where(self._is_all_of)
        if self.name and not value.name:
            value.name, value.is_update = self.name, True

    def _is_all_of(self, thing: Any) -> bool:
        parts = vars(thing) if isinstance(thing, Recorded) else {}
        return parts.get("storage") is self and not parts["locate"]


class Lens(AliasCell):
    """The elements of another array in another form, such as a new shape. Updates go back to that array."""

    def __init__(
        self, parent: "Traced", forward: Callable[[Value], Value], backward: Callable[[Value], Value]
    ) -> None:
        super().__init__(forward(parent.value()))
        self.parent, self._forward, self._backward = parent, forward, backward
        self._seen = parent.storage.get()

    def get(self) -> Value:
        now = self.parent.storage.get()
        if now is not self._seen or self.held.block not in current().blocks:
            self.held, self._seen = self._forward(self.parent.value()), now
        return self.held

    def set(self, value: Value) -> None:
        self.parent.overwrite(self._backward(value))
        self.held, self._seen = value, self.parent.storage.get()
