"""Find which modules' `training` flags a call depends on, and which it sets."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch.nn import Module


class ModeLog:
    """A step that begins with `model.train()` suits any mode, and so does a model that never asks."""

    def __init__(self) -> None:
        self.assumed: dict[Module, bool] = {}
        """The flags that the call has read before it set them."""
        self.assigned: dict[Module, bool] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        def read(module: Module) -> object:
            if "training" not in vars(module):
                raise AttributeError("training")
            if module not in self.assigned:
                self.assumed[module] = vars(module)["training"]
            return vars(module)["training"]

        def write(module: Module, flag: bool) -> None:
            vars(module)["training"] = self.assigned[module] = flag

        Module.training = property(read, write)
        try:
            yield
        finally:
            del Module.training
