"""The tensors that outlast a run of a program, such as a model's weights and its optimiser's moments."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from meshdsl.support.element_types import Array


class ProgramState(Mapping[str, Array]):
    """The last arguments of a program, which no caller passes. This class holds the arrays itself."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._arrays = {name: np.array(array) for name, array in arrays.items()}

    @contextmanager
    def borrowed(self, names: Collection[str], is_run: bool = True) -> Iterator[dict[str, Array]]:
        """Arrays for a run to read and change, or only to overwrite. They count if the block succeeds."""
        yield {name: self._arrays[name] for name in names}

    def version(self, name: str) -> object:
        """It differs once something else has changed the array, as far as that shows."""
        return None

    def weight_versions(self) -> dict[str, object]:
        """The same for the weights that the program only reads."""
        return {}

    def mark_resident(self, names: Collection[str]) -> None:
        """From now on, these are the arrays whose current values are only on the ranks."""

    def __getitem__(self, name: str) -> Array:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __reduce__(self) -> tuple[object, ...]:
        return ProgramState, (dict(self),)

    def __repr__(self) -> str:
        return f"<State of {len(self)} arrays: {', '.join(self):.200}>"
