"""Simplify an FX graph: copy elimination, constant folding and common subexpression elimination."""

from collections.abc import Mapping

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from meshdsl.errors import Error
from meshdsl.frontends.pytorch.exporting import ExportedModel, LiftedTensor
from meshdsl.frontends.pytorch.fx_nodes import replace_node
from meshdsl.frontends.pytorch.naming import names_of

aten = torch.ops.aten

_COPIES = (aten.clone.default, aten.alias.default, aten.detach.default, aten.lift_fresh_copy.default)
_MAY_BE_COPIES = (aten._to_copy.default, aten.expand.default, aten.view.default)
_FREE = (aten.expand.default, aten.full.default, aten.full_like.default, aten.scalar_tensor.default)
"""These stay unfolded, since a rank needs no memory for them."""
_MOST_FOLDED_ELEMENTS = 2**20


def eliminate_copies(model: ExportedModel) -> None:
    """A copy's names pass to its source. torch-mlir would drop both."""
    if any(node.target is aten.as_strided.default for node in model.graph.nodes):
        return  # It sees how a copy lies in memory.
    for node in list(model.graph.nodes):
        may_copy = node.target in _MAY_BE_COPIES or (
            node.target is aten.mul.Tensor and node.args[1] == 1 and node.all_input_nodes
        )
        if node.target in _COPIES or (may_copy and _type(node) == _type(node.args[0])):
            replace_node(node, node.args[0])


def fold_constants(model: ExportedModel) -> None:
    """PyTorch evaluates what depends on no argument and no weight, such as positions and causal masks."""
    known = {
        node: lifted.tensor
        for node, lifted in model.lifted.items()
        if lifted.is_constant and not lifted.tensor.is_meta
    }
    for node in model.graph.nodes:
        if isinstance(value := node.meta.get("val"), torch.Tensor) and not value.numel():
            known[node] = torch.empty(value.shape, dtype=value.dtype)
        elif node.op == "call_function" and known.keys() >= set(node.all_input_nodes) and _can_fold(node):
            known[node] = _evaluated(model, node, known)
    for node in reversed(list(known)):
        if node.op == "placeholder":
            continue
        if node.users and (node.target in _FREE or not isinstance(known[node], torch.Tensor)):
            continue
        if node.users:
            with model.graph.inserting_before(next(iter(model.graph.nodes))):
                constant = model.graph.placeholder(f"{node.name}_folded")
            constant.meta = node.meta
            model.lifted[constant] = LiftedTensor(
                (f"constant${len(model.lifted)}",), known[node], is_constant=True
            )
            node.replace_all_uses_with(constant)
        model.graph.erase_node(node)


def eliminate_common_subexpressions(model: ExportedModel) -> None:
    """A value with a name of its own stays."""
    first: dict[str, Node] = {}
    for node in list(model.graph.nodes):
        if node.op == "call_function" and not names_of(node):
            earlier = first.setdefault(f"{node.target} {node.args} {node.kwargs}", node)
            if earlier is not node:
                replace_node(node, earlier)


def _evaluated(model: ExportedModel, node: Node, known: Mapping[Node, object]) -> object:
    # The copy that made a view possible has been skipped.
    function = aten.reshape.default if node.target is aten.view.default else node.target
    try:
        return function(*map_arg(node.args, known.get), **map_arg(node.kwargs, known.get))
    except (IndexError, RuntimeError) as error:
        raise Error(
            f"{node.target} fails on its constants: {error}. Mend them.", model.line_of(node)
        ) from None


def _type(node: Node) -> tuple[torch.Size, torch.dtype]:
    return node.meta["val"].shape, node.meta["val"].dtype


def _can_fold(node: Node) -> bool:
    """Whether PyTorch can run it, and its result is small."""
    if getattr(node.target, "namespace", None) == "meshdsl":
        return False
    value = node.meta.get("val")
    parts = value if isinstance(value, tuple | list) else [value]
    return all(isinstance(each, torch.Tensor) and each.numel() <= _MOST_FOLDED_ELEMENTS for each in parts)
