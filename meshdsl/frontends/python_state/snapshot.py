"""Record Python state before a call, find what the call has changed, and put it back."""

from collections.abc import Callable, Iterable
from operator import is_
from typing import Any, NamedTuple

import numpy as np

from meshdsl.frontends.python_state.places import ITSELF, UNBOUND, Contents, Place, member_name


class Change(NamedTuple):
    path: str
    old: Any
    new: Any


class Snapshot:
    ATOMS: tuple[type, ...] = (bool, int, float, complex, str, bytes, type(None), np.number, np.bool_)
    """Equal values of these types count as the same object."""

    def __init__(self, places: Iterable[Place]) -> None:
        self.recorded = [(place, place.read()) for place in places]

    def path_of(self, place: Place, key: object) -> str:
        return place.path if key is ITSELF else member_name(place.path, key)

    def changes(self) -> list[Change]:
        return [change for place, old in self.recorded for change in self._changes(place, old).values()]

    def restore(self, is_undone: Callable[[Change], object] = lambda _: True) -> None:
        for place, old in self.recorded:
            undone = {key for key, change in self._changes(place, old).items() if is_undone(change)}
            if undone and place.is_whole:
                place.write(old)
            elif undone:
                new = place.read()
                contents = {key: (old if key in undone else new).get(key, UNBOUND) for key in old | new}
                place.write({key: value for key, value in contents.items() if value is not UNBOUND})

    def _changes(self, place: Place, old: Contents) -> dict[Any, Change]:
        new, changes = place.read(), {}
        if list(old) == list(new) and all(map(is_, old.values(), new.values())):  # Quick for long lists.
            return {}
        for key in old | new:
            before, after = old.get(key, UNBOUND), new.get(key, UNBOUND)
            if before is not after and not self._are_equal_atoms(before, after) and place.matters(after):
                changes[key] = Change(self.path_of(place, key), before, after)
        if changes and place.is_whole:
            return {ITSELF: Change(place.path, list(old.values()), list(new.values()))}
        return changes

    def _are_equal_atoms(self, a: object, b: object) -> bool:
        return type(a) is type(b) and issubclass(type(a), self.ATOMS) and bool(a == b)
