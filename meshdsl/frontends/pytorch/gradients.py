"""Make variables of the gradients that a call finds in `.grad`, and leaves there."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor

from meshdsl.errors import Error, caller
from meshdsl.frontends.pytorch.live_state import TRACE_AGAIN, StateVariable
from meshdsl.frontends.pytorch.tape import Tape


class RecordedGradients:
    """Where the call adds to a gradient, zeros do for one that is absent. Elsewhere its presence is fixed."""

    def __init__(
        self, tape: Tape, names: Mapping[Tensor, str], assumed_trained: Collection[Tensor], undo: ExitStack
    ) -> None:
        self._tape, self._names, self._assumed_trained, self._undo = tape, names, assumed_trained, undo
        self.variables: dict[Tensor, StateVariable] = {}
        self.checks: list[Callable[[], None]] = []
        self.trained: set[Tensor] = set()
        """The tensors that the call gives a gradient."""
        self._followed: set[Tensor] = set()

    def follow(self, tensor: Tensor) -> None:
        """A frozen parameter counts too, since the call may thaw it."""
        is_trainable = isinstance(tensor, torch.nn.Parameter) and tensor.is_floating_point()
        if tensor in self._followed or not (tensor.is_leaf and (tensor.requires_grad or is_trainable)):
            return
        self._followed.add(tensor)
        self._undo.callback(setattr, tensor, "grad", tensor.grad)
        required, tensor.requires_grad = tensor.requires_grad, True
        self._undo.enter_context(tensor.register_post_accumulate_grad_hook(self.trained.add))
        tensor.requires_grad = required
        if tensor in self._assumed_trained or tensor.grad is not None:
            self._add_variable(tensor)

    def note_assignments(self) -> None:
        """`p.grad = g` runs no hook."""
        for tensor in (each for each in self._followed if each.grad is not None):
            if tensor not in self.variables or tensor.grad is not self.variables[tensor].stand_in:
                self.trained.add(tensor)

    def discarded(self) -> set[Tensor]:
        """The tensors whose gradient the call clears unread. Another call may have given them one by then."""
        read = self._tape.operands()
        return {x for x, each in self.variables.items() if each.is_cleared and each.stand_in not in read}

    def before_first_step(self, parameters: Sequence[Tensor]) -> None:
        """An optimiser skips a parameter without a gradient."""
        if not self.trained and not any(each in self.variables for each in parameters):
            for each in (x for x in parameters if x.requires_grad):  # Another program computes them.
                self._add_variable(each)
        for each in (x for x in parameters if x not in self.trained):
            is_cleared = each.grad is None and each in self.variables
            if not is_cleared:
                self.checks.append(partial(_check_presence, each, self._names[each], each.grad is not None))

    def _add_variable(self, tensor: Tensor) -> None:
        tensor.grad = self._tape.fake_like(tensor)
        self.variables[tensor] = StateVariable(
            f"{self._names.get(tensor, 'tensor')}.grad",
            tensor.grad,
            partial(getattr, tensor, "grad"),
            partial(setattr, tensor, "grad"),
            partial(torch.zeros_like, tensor),
        )


def _check_presence(parameter: Tensor, name: str, is_expected: bool) -> None:
    if is_expected and parameter.grad is None:
        raise Error(f'"{name}" has no gradient, but the program updates it. Compute that first.', caller())
    if not is_expected and parameter.grad is not None:
        raise Error(
            f'"{name}" has a gradient, but had none when the program was made. {TRACE_AGAIN}', caller()
        )
