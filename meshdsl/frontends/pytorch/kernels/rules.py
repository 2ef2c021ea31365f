"""Find a node's rule, and put its kernels in the place of the call that stood for it in torch-mlir."""

from operator import getitem
from typing import Any

import torch
from mlir import ir
from torch.fx import Node
from torch.fx.node import map_arg

from meshdsl.frontends.pytorch.kernels import lookups, pointwise, pooling, reductions, scans
from meshdsl.frontends.pytorch.kernels.building import KernelBuilder, Result, Rule
from meshdsl.frontends.pytorch.kernels.numbers import element_of

aten = torch.ops.aten

_RULES = pointwise.RULES | reductions.RULES | pooling.RULES | scans.RULES | lookups.RULES
"""By the name of an op, or of one of its overloads."""
_ON_COMPLEX = ("_to_copy", "copy", "full", "full_like", "scalar_tensor", "where", "add", "sub", "mul", "sum")
"""Beside the loads and stores, these rules take complex numbers."""


def rule_of(node: Node) -> Rule | None:
    if getattr(node.target, "namespace", None) != "aten":
        return None
    name = node.target.__name__
    rule = named_rule(name)
    if rule is None:
        return None
    tensors = [*_values(node), *(each.meta["val"] for each in node.all_input_nodes)]
    is_complex = any(each.is_complex() for each in tensors) or complex in map(type, node.args)
    if is_complex and name.partition(".")[0] not in _ON_COMPLEX and rule not in lookups.RULES.values():
        return None
    return None if _is_plain_pool(node) else rule


def named_rule(overload: str) -> Rule | None:
    return _RULES.get(overload) or _RULES.get(overload.partition(".")[0])


def _is_plain_pool(node: Node) -> bool:
    """torch-mlir makes linalg's named op of it, which needs no test of the borders."""
    result, arguments = _values(node)[0], _arguments(node)
    if node.target is aten.max_pool2d_with_indices.default:
        return result.dim() == 4 and result.is_floating_point() and not (arguments[-1] or _is_used(node, 1))
    if node.target is aten.avg_pool2d.default:
        is_wide = result.dtype in (torch.float32, torch.float64)
        return result.dim() == 4 and is_wide and arguments[-3:] == [False, True, None]
    return False


def expand(call: ir.Operation, node: Node, rule: Rule) -> None:
    """The call's operands are the node's inputs."""
    builder = KernelBuilder(
        [
            Result(tuple(x.shape), element_of(x.dtype), _is_used(node, at))
            for at, x in enumerate(_values(node))
        ]
    )
    with ir.InsertionPoint(call), call.location:
        operands = {
            each: builder.operand(value, element_of(each.meta["val"].dtype))
            for each, value in zip(node.all_input_nodes, call.operands, strict=True)
        }
        made = rule(builder, *map_arg(_arguments(node), operands.get))
    for old, new in zip(call.results, made if isinstance(made, list) else [made], strict=False):
        old.replace_all_uses_with(new)
    call.erase()


def _values(node: Node) -> list[torch.Tensor]:
    value = node.meta["val"]
    return list(value) if isinstance(value, tuple | list) else [value]


def _is_used(node: Node, result: int) -> bool:
    return any(user.target is not getitem or user.args[1] == result for user in node.users)


def _arguments(node: Node) -> list[Any]:
    rest = node.target._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(each.name, each.default_value) for each in rest)]
