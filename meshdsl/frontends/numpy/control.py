"""Loops that stay loops in a program. Outside a trace they are plain Python, with the same meaning.

The state is passed by value. An array of it that the body returns in its own place is updated in place.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from meshdsl.errors import Error
from meshdsl.frontends.numpy import trees
from meshdsl.frontends.numpy.arrays import Traced
from meshdsl.frontends.numpy.frames import here
from meshdsl.frontends.numpy.iteration import Iteration, next_state
from meshdsl.frontends.numpy.recording import active, noted
from meshdsl.frontends.numpy.state.numpy_patching import parameter_names

_NO_STATE: Any = object()


def loop(count: Any, body: Callable[..., Any], state: Any = _NO_STATE) -> Any:
    """Runs `state = body(i, state)` for each `i` in `range(count)`, or in a range, and gives the last state.

    Without a state it runs `body(i)`, which updates arrays in place.
    """
    stateless = state is _NO_STATE
    steps = count if isinstance(count, range) else range(0) if _is_traced_count(count) else range(count)

    def step(index: Any, now: Any) -> Any:
        if not stateless:
            return body(index, now)
        if body(index) is not None:
            raise noted(
                Error("this loop has no state for what its body returns. Give md.loop a first state.", here())
            )

    state = None if stateless else state
    if not active():
        plain = _PlainState(state)
        for index in steps:
            plain.advance(step(index, plain.now))
        return plain.finish()
    iteration = Iteration("md.loop", body, state, *parameter_names(body, 2))
    return iteration.counted(
        count if isinstance(count, Traced) else len(steps),
        lambda at, now: step(at * steps.step + steps.start, now),
    )


def while_loop(condition: Callable[[Any], Any], body: Callable[[Any], Any], state: Any) -> Any:
    """Runs `state = body(state)` while `condition(state)`, and gives the last state."""
    if active():
        return Iteration("md.while_loop", body, state, "", *parameter_names(body, 1)).conditional(
            condition, body
        )
    plain = _PlainState(state)
    while condition(plain.now):
        plain.advance(body(plain.now))
    return plain.finish()


def scan(body: Callable[[Any, Any], Any], state: Any, xs: Any = None, length: int | None = None) -> Any:
    """Runs `state, y = body(state, x)` for each `x` along the first dimension of `xs`, or `length` times.

    It gives the last state, and the `y`s stacked.
    """
    lengths = {np.shape(leaf)[:1] for _, leaf in trees.leaves(xs)} | (
        {(length,)} if length is not None else set()
    )
    if len(lengths) != 1 or not (count := next(iter(lengths))) or count[0] < 1:
        raise noted(
            Error(
                "md.scan needs one length, from 1 up. Give xs whose first dimensions agree, or else length=.",
                here(),
            )
        )

    def step(index: Any, now: Any, sequences: Any) -> tuple[Any, Any]:
        pair = body(now, trees.mapped_over(lambda each: each[index], sequences))
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise noted(
                Error("the body of md.scan must give a pair. Write `return state, y`; y may be None.", here())
            )
        return pair

    if active():
        return Iteration("md.scan", body, state, "step", *parameter_names(body, 1)).stacking(
            count[0], step, xs
        )
    plain, rows = _PlainState(state), []
    for index in range(count[0]):
        new, ys = step(index, plain.now, xs)
        rows.append([np.array(leaf) for _, leaf in trees.leaves(ys)])
        plain.advance(new)
    return plain.finish(), trees.rebuilt(ys, map(np.stack, zip(*rows, strict=True)))


def _is_traced_count(count: Any) -> bool:
    like = count if isinstance(count, Traced) else np.asarray(count)
    if like.shape or like.dtype.kind not in "iu":
        raise noted(Error(f"md.loop can't count to {count!r}. Give it an integer or a range.", here()))
    return isinstance(count, Traced)


class _PlainState:
    def __init__(self, state: Any) -> None:
        self._first, self.now = state, trees.mapped_over(_own, state)
        self._copies = [leaf for _, leaf in trees.leaves(self.now)]

    def advance(self, new: Any) -> None:
        pairs = zip(trees.leaves(self.now), next_state(self.now, new), strict=True)
        self.now = trees.rebuilt(self.now, [leaf if leaf is old else _own(leaf) for (_, old), leaf in pairs])

    def finish(self) -> Any:
        results = []
        for (_, first), copy, (_, last) in zip(
            trees.leaves(self._first), self._copies, trees.leaves(self.now), strict=True
        ):
            in_place = last is copy and isinstance(first, np.ndarray)
            if in_place and first.flags.writeable:
                first[...] = last
            results.append(first if in_place and first.flags.writeable else last)
        return trees.rebuilt(self._first, results)


def _own(leaf: Any) -> Any:
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf
