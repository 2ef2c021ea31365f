"""Name a graph's values after the modules that make them."""

from collections import defaultdict

from torch import Tensor
from torch.fx import Node

from meshdsl.frontends.pytorch.calls import PREFIX
from meshdsl.frontends.pytorch.exporting import ExportedModel

_NAMES = "meshdsl.names"


def names_of(node: Node) -> list[str]:
    names: list[str] = node.meta.setdefault(_NAMES, [])
    return names


def owner(node: Node) -> str:
    """The innermost module that it is in."""
    return next(reversed(_calls(node).values()), "")


def name_values(model: ExportedModel) -> None:
    """A module's only result gets the module's name, and one of the model's results its key."""
    taken = {*model.argument_names, *(name for lifted in model.lifted.values() for name in lifted.names)}
    taken.update(name for node in model.graph.nodes for name in names_of(node))
    leaving: dict[tuple[str, str], list[Node]] = defaultdict(list)
    for node in model.graph.nodes:
        if node.op == "call_function" and isinstance(node.meta.get("val"), Tensor):
            for call, path in reversed(_calls(node).items()):
                if any(user.op == "output" or call not in _calls(user) for user in node.users):
                    leaving[call, path].append(node)
    for node, name in zip(model.results, model.call.outcome.result_names, strict=False):
        if name and name not in taken:
            names_of(node).append(name)
            taken.add(name)
    for (_, path), nodes in leaving.items():
        if len(nodes) == 1 and path not in taken:
            names_of(nodes[0]).append(path)


def _calls(node: Node) -> dict[str, str]:
    """The calls of modules that it is in, outermost first, each with the module's name."""
    stack = node.meta.get("nn_module_stack") or {}
    return {call: path.removeprefix(PREFIX) for call, (path, _) in stack.items() if path.startswith(PREFIX)}
