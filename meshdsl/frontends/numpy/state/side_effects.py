"""Tell which changes to Python state matter to a trace: new values, and traced arrays that are kept."""

import io
import pickle
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

from meshdsl.frontends.numpy.dispatch import TracedBase, is_traced, traced_in
from meshdsl.frontends.python_state.closure_scan import Reach
from meshdsl.frontends.python_state.places import UNBOUND, table
from meshdsl.frontends.python_state.snapshot import Change, Snapshot


def snapshot_of(reach: Reach) -> Snapshot:
    # A library may keep its own books, but no traced array.
    foreign = [table(*each)._replace(matters=is_traced) for each in reach.foreign_attributes]
    return Snapshot([*reach.places(), *foreign])


def changes_value(change: Change) -> bool:
    """Whether it is more than a new object with the old value."""
    old, new = _Pickled(change.old), _Pickled(change.new)
    return change.old is UNBOUND or old.data is None or old.data != new.data


def newly_traced(change: Change) -> list[TracedBase]:
    """The traced arrays that the new value holds, and the old one didn't."""
    old = _Pickled(change.old).traced
    return [each for key, each in _Pickled(change.new).traced.items() if key not in old]


class _Pickled(pickle.Pickler):
    """Any value in a form that can be compared, with the traced arrays in it."""

    def __init__(self, thing: Any) -> None:
        super().__init__(stream := io.BytesIO())
        self.traced: dict[int, TracedBase] = {}
        self.data: bytes | None = None
        with suppress(Exception):  # An object that can't be pickled may raise anything.
            self.dump([*traced_in(thing), thing])
            self.data = stream.getvalue()

    def persistent_id(self, thing: Any) -> int | None:
        kind = type(thing)
        if issubclass(kind, TracedBase):
            self.traced[id(thing)] = thing
        return id(thing) if issubclass(kind, TracedBase | type | FunctionType | ModuleType) else None
