"""Add nodes to an exported FX graph, with the types and lines that the export gives its own."""

from typing import Any

from torch.fx import Node
from torch.fx.node import map_arg

from meshdsl.frontends.pytorch.naming import names_of

PROGRESSION = "meshdsl.progression"
"""In the `meta` of a constant that only counts: the expression for its elements."""


def insert_call(like: Node, target: Any, *args: object, **kwargs: object) -> Node:
    """A new node, which goes before `like` and is on its line."""
    with like.graph.inserting_before(like):
        node = like.graph.call_function(target, args, kwargs)
    node.meta = {key: like.meta.get(key) for key in ("stack_trace", "nn_module_stack")}
    values, keywords = map_arg((args, kwargs), lambda each: each.meta["val"])
    node.meta["val"] = target(*values, **keywords)
    return node


def replace_node(old: Node, new: Node) -> None:
    names_of(new).extend(names_of(old))
    old.replace_all_uses_with(new)
    old.graph.erase_node(old)


def shape_of(node: Node) -> list[int]:
    return list(node.meta["val"].shape)
