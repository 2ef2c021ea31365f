"""Whether two calls in one trace recorded the same program."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from meshdsl.graph.statements import Buffer, Statement
from meshdsl.scalar.expressions import Apply, Scalar, Symbol, Variable
from meshdsl.tensor.ir import AssertOp, FunctionArgument, MultiResultOp, Op, TensorBlock, TensorRef
from meshdsl.tensor.sizes import DynamicSize
from meshdsl.tensor.traversal import has_output, walk


def first_difference(first: Sequence[Any], second: Sequence[Any], block: TensorBlock) -> list[Op] | None:
    """Compares the use-def graphs of two lists of ops. Gives the op at which they differ, if they do.

    The order of the ops doesn't count, as the second call may reuse arrays that the first has cached.
    """
    owners: dict[Op, tuple[Op, int]] = {
        result: (op, at)
        for op in walk(block)
        if isinstance(op, MultiResultOp)
        for at, result in enumerate(op.results)
    }
    pending: list[tuple[Any, Any, list[Op]]] = [(first, second, [])]
    seen: set[tuple[Op | Scalar, Op | Scalar]] = set()
    while pending:
        a, b, around = pending.pop()
        if a is b:
            continue
        if type(a) is not type(b):
            return around
        if not isinstance(a, Op | Scalar | TensorBlock | Statement | Buffer | DynamicSize | list | tuple):
            if not _are_equal(a, b):
                return around
            continue
        if isinstance(a, Op | Scalar):
            if (a, b) in seen:
                continue
            seen.add((a, b))
        around = [a] if isinstance(a, Op) else around
        ours, theirs = _parts(a, owners), _parts(b, owners)
        if len(ours) != len(theirs):
            return around
        pending += [(*pair, around) for pair in zip(ours, theirs, strict=True)]
    return None


def effects(ops: Sequence[Op]) -> list[Op]:
    return [each for each in ops if isinstance(each, AssertOp) or has_output(each)]


def _parts(thing: Any, owners: dict[Op, tuple[Op, int]]) -> Sequence[Any]:
    match thing:
        case FunctionArgument():
            return [thing.name, thing.shardings]
        case Op():
            return [*(getattr(thing, x.name) for x in fields(thing)), owners.get(thing)]
        case TensorBlock():
            return effects(thing.ops)
        case Apply():
            return [thing.name, thing.types, thing.attributes, thing.position, *thing.operands]
        case DynamicSize():
            return [thing.length]
        case TensorRef():
            return [thing.value]
        case Symbol() | Variable():
            return [thing.type, thing.name]
        case list() | tuple():
            return thing
    return [getattr(thing, each.name) for each in fields(thing)]


def _are_equal(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray):
        return np.array_equal(a.reshape(-1).view(np.uint8), b.reshape(-1).view(np.uint8))
    return bool(a == b)
