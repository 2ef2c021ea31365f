"""Refuse a call whose changes to Python's state would make the next call another program.

A table that is made at the first call and kept is fine. A counter, or a weight that is rebound, is not. So a
call that changes anything is exported twice in a row, and both must compute and store the same.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.node import map_arg

from meshdsl.errors import Error
from meshdsl.frontends.pytorch.calls import KEEPS_NOTHING, ExportGuard, FlatCall
from meshdsl.frontends.pytorch.deep_snapshot import DeepSnapshot

Effects = list[tuple[str, object]]
"""What a call has returned and stored, by path. `torch.Tensor` stands for the next result of the graph."""


class CalledTwice(torch.nn.Module):  # type: ignore[misc]
    """Each of the two calls has arguments of its own."""

    def __init__(self, call: FlatCall) -> None:
        super().__init__()
        self.call = call
        self.examples = tuple(map(torch.empty_like, call.examples * 2))
        effects: list[Effects] = []
        # The export undoes what a module does to its own attributes, but not to a closure.
        self._report, self.effects = effects.append, effects.copy

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        before, outputs, half = self.call.snapshot_state(), [], len(tensors) // 2
        try:
            for given in (tensors[:half], tensors[half:]):
                returned = self.call.run(given, before, ExportGuard(self.call))
                results = [*(tensor for _, tensor in returned), *given]
                stored = DeepSnapshot((each.path, each.new) for each in before.changes()).leaves
                leaves = [*stored, *(("", each) for each in results)]
                outputs += [leaf.clone() for _, leaf in leaves if isinstance(leaf, torch.Tensor)]
                self._report([(path, torch.Tensor if torch.is_tensor(x) else x) for path, x in leaves])
        finally:
            before.restore()
        return tuple(outputs)


def check_repeatable(twice: CalledTwice, program: ExportedProgram) -> None:
    call, signature = twice.call, program.graph_signature
    nodes = {node.name: node for node in program.graph.nodes}
    arguments, outputs = (
        [nodes[x] for x in names] for names in (signature.user_inputs, signature.user_outputs)
    )
    numbering, half, remaining = _ValueNumbering(program), len(arguments) // 2, iter(outputs)
    first, second = (
        [(path, numbers[next(remaining)] if leaf is torch.Tensor else repr(leaf)) for path, leaf in effects]
        for effects, numbers in zip(
            twice.effects(), map(numbering.of, (arguments[:half], arguments[half:])), strict=True
        )
    )
    if first != second:
        path = next(
            (path for path, leaf in second if path and (path, leaf) not in first), call.outcome.changed[0]
        )
        raise Error(f'{call.title} changes "{path}", {KEEPS_NOTHING}', call.location)
    if lost := [path for path, leaf in second if path and leaf in numbering.varying]:
        warnings.warn(f'the program won\'t set "{lost[0]}" as {call.title} does. Return it.', stacklevel=6)


class _ValueNumbering:
    """Value numbering: nodes get the same number if they compute the same from the call's arguments."""

    def __init__(self, program: ExportedProgram) -> None:
        self._program = program
        self._numbers: dict[Any, int] = {}
        self.varying: set[int] = set()
        """The numbers of the values that depend on an argument."""

    def of(self, arguments: Sequence[Node]) -> dict[Node, int]:
        constants = self._program.graph_signature.inputs_to_lifted_tensor_constants
        numbers: dict[Node, int] = {}
        for node in self._program.graph.nodes:
            key: Any = node.name
            if node in arguments:
                key = arguments.index(node)
            elif node.name in constants:
                tensor = self._program.constants[constants[node.name]]
                key = (
                    tensor.dtype,
                    tensor.shape,
                    tensor.flatten().clone().view(torch.uint8).numpy().tobytes(),
                )
            elif node.op == "call_function":
                key = f"{node.target} {map_arg((node.args, node.kwargs), lambda each: f'%{numbers[each]}')}"
            numbers[node] = self._numbers.setdefault(key, len(self._numbers))
            if node in arguments or any(numbers[each] in self.varying for each in node.all_input_nodes):
                self.varying.add(numbers[node])
        return numbers
