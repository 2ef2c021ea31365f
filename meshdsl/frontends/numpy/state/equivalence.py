"""Whether two calls in one trace recorded the same program."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from meshdsl.frontends.numpy.recording import Block
from meshdsl.frontends.numpy.values import Argument, Assertion, Handle, Loop, Nest, Step
from meshdsl.scalar.expressions import Apply, Scalar, Symbol


def first_difference(first: Sequence[Any], second: Sequence[Any], block: Block) -> list[Step] | None:
    """Compares all that two lists of steps need. Gives the steps around a difference, if there is one.

    The order of the steps doesn't count, as the second call may reuse arrays that the first has cached.
    """
    makers: dict[Step, tuple[Step, int]] = {
        result: (step, at) for step in _makers(block) for at, result in enumerate(step.results)
    }
    pending: list[tuple[Any, Any, list[Step]]] = [(first, second, [])]
    seen: set[tuple[Step | Scalar, Step | Scalar]] = set()
    while pending:
        a, b, around = pending.pop()
        if a is b:
            continue
        if type(a) is not type(b):
            return around
        if not isinstance(a, Step | Scalar | Block | list | tuple):
            if not _are_equal(a, b):
                return around
            continue
        if isinstance(a, Step | Scalar):
            if (a, b) in seen:
                continue
            seen.add((a, b))
        around = [a] if isinstance(a, Step) else around
        ours, theirs = _parts(a, makers), _parts(b, makers)
        if len(ours) != len(theirs):
            return around
        pending += [(*pair, around) for pair in zip(ours, theirs, strict=True)]
    return None


def assertions(steps: Sequence[Step]) -> list[Step]:
    return [each for each in steps if isinstance(each, Assertion)]


def _makers(block: Block) -> Iterator[Nest | Loop]:
    for step in block.steps:
        if isinstance(step, Nest | Loop):
            yield step
        if isinstance(step, Loop):
            yield from _makers(step.body)


def _parts(thing: Any, makers: dict[Step, tuple[Step, int]]) -> Sequence[Any]:
    match thing:
        case Argument():
            return [thing.name, thing.sharding]
        case Step():
            return [*(getattr(thing, x.name) for x in fields(thing) if x.name != "home"), makers.get(thing)]
        case Block():
            return assertions(thing.steps)
        case Apply():
            return [thing.name, thing.types, thing.attributes, thing.position, *thing.operands]
        case Handle():
            return [thing.value]
        case Symbol():
            return [thing.type, thing.name]
        case Scalar():
            return [id(thing)]
    return list(thing)


def _are_equal(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray):
        return np.array_equal(a.reshape(-1).view(np.uint8), b.reshape(-1).view(np.uint8))
    return bool(a == b)
