"""Loops and branches that stay such in a program. Outside a trace they are plain Python, and mean the same.

A loop's state is passed by value. An array of it that the body returns in its own place is updated in place.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from meshdsl.errors import Error
from meshdsl.frontends.numpy import trees
from meshdsl.frontends.numpy.arrays import Traced
from meshdsl.frontends.numpy.frames import here
from meshdsl.frontends.numpy.loop_tracer import LoopTracer, next_state
from meshdsl.frontends.numpy.python.branches import branch
from meshdsl.frontends.numpy.python.runtime import callee
from meshdsl.frontends.numpy.python.variables import Variables
from meshdsl.frontends.numpy.recording import active, uncatchable
from meshdsl.frontends.numpy.state.numpy_patching import parameter_names

_NO_STATE: Any = object()


def loop(count: Any, body: Callable[..., Any], state: Any = _NO_STATE) -> Any:
    """Run `state = body(i, state)` for each `i` in `range(count)`, as a loop that `md.trace` keeps.

    Args:
        count: An integer, which may be traced, or a `range`.
        body: It takes the index and the state, and gives the next state. Without a state it takes only the
            index, and updates arrays in place.
        state: An array or a number, or a tuple, list or dictionary of them. It keeps its shapes and types.

    Returns:
        The last state.

    Example:
        >>> md.loop(3, lambda i, x: 2 * x + i, np.ones(2))
        array([12., 12.])
    """
    stateless = state is _NO_STATE
    steps = count if isinstance(count, range) else range(0) if _is_traced_count(count) else range(count)

    def step(index: Any, now: Any) -> Any:
        if not stateless:
            return callee(body)(index, now)
        if callee(body)(index) is not None:
            raise uncatchable(
                Error("this loop has no state for what its body returns. Give md.loop a first state.", here())
            )

    state = None if stateless else state
    if not active():
        plain = _PlainState(state)
        for index in steps:
            plain.advance(step(index, plain.now))
        return plain.finish()
    tracer = LoopTracer("md.loop", body, state, *parameter_names(body, 2))
    return tracer.trace_for(
        count if isinstance(count, Traced) else len(steps),
        lambda at, now: step(at * steps.step + steps.start, now),
    )


def while_loop(condition: Callable[[Any], Any], body: Callable[[Any], Any], state: Any) -> Any:
    """Run `state = body(state)` while `condition(state)`, as a loop that `md.trace` keeps.

    Args:
        condition: It takes the state, and gives one boolean.
        body: It takes the state, and gives the next.
        state: An array or a number, or a tuple, list or dictionary of them. It keeps its shapes and types.

    Returns:
        The last state.

    Example:
        >>> md.while_loop(lambda x: x.max() > 1, lambda x: x / 2, np.array([8.0, 2.0]))
        array([1.  , 0.25])
    """
    if active():
        return LoopTracer("md.while_loop", body, state, "", *parameter_names(body, 1)).trace_while(
            callee(condition), callee(body)
        )
    plain = _PlainState(state)
    while condition(plain.now):
        plain.advance(body(plain.now))
    return plain.finish()


def scan(body: Callable[[Any, Any], Any], state: Any, xs: Any = None, length: int | None = None) -> Any:
    """Run `state, y = body(state, x)` for each `x` of `xs`, as a loop that `md.trace` keeps.

    Args:
        body: It takes the state and one row of `xs`, and gives the next state and a `y`, which may be None.
        state: An array or a number, or a tuple, list or dictionary of them. It keeps its shapes and types.
        xs: Arrays whose first dimensions are stepped through together.
        length: The number of steps, if there are no `xs`.

    Returns:
        The last state, and the `y`s stacked.

    Example:
        >>> md.scan(lambda total, x: (total + x, total), 0.0, np.arange(4.0))[1]
        array([0., 0., 1., 3.])
    """
    lengths = {np.shape(leaf)[:1] for _, leaf in trees.leaves(xs)} | (
        {(length,)} if length is not None else set()
    )
    if len(lengths) != 1 or not (count := next(iter(lengths))) or count[0] < 1:
        raise uncatchable(
            Error(
                "md.scan needs one length, from 1 up. Give xs whose first dimensions agree, or else length=.",
                here(),
            )
        )

    def step(index: Any, now: Any, sequences: Any) -> tuple[Any, Any]:
        pair = callee(body)(now, trees.mapped_over(lambda each: each[index], sequences))
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise uncatchable(
                Error("the body of md.scan must give a pair. Write `return state, y`; y may be None.", here())
            )
        return pair

    if active():
        return LoopTracer("md.scan", body, state, "step", *parameter_names(body, 1)).trace_scan(
            count[0], step, xs
        )
    plain, rows = _PlainState(state), []
    for index in range(count[0]):
        new, ys = step(index, plain.now, xs)
        rows.append([np.array(leaf) for _, leaf in trees.leaves(ys)])
        plain.advance(new)
    return plain.finish(), trees.rebuilt(ys, map(np.stack, zip(*rows, strict=True)))


def cond(test: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *state: Any) -> Any:
    """Run `if_true(*state) if test else if_false(*state)`, as a branch on data that `md.trace` keeps.

    Args:
        test: One boolean, which may be traced. Then both branches are traced, and a run takes one.
        if_true: It takes the state, and may update arrays in place.
        if_false: The same. It must return the same structure, shapes and types as `if_true`.
        *state: The arguments of either branch.

    Returns:
        What the branch returns, with its arrays copied.

    Example:
        >>> def clipped(g):
        ...     norm = np.linalg.norm(g)
        ...     return md.cond(norm > 1, lambda g: g / norm, lambda g: g, g)
        >>> clipped(np.array([3.0, 4.0]))
        array([0.6, 0.8])
    """
    if not (callable(if_true) and callable(if_false)):
        raise uncatchable(
            Error("the branches of md.cond are functions. Write `lambda: value` for each.", here())
        )
    results: list[Any] = []

    def side(function: Callable[..., Any]) -> Any:
        """A dictionary of the second side takes the order of the first's."""
        results.append(result := trees.mapped_over(_copied, callee(function)(*state)))
        leaves = trees.matching(results[0], result)
        return result if leaves is None else trees.rebuilt(results[0], leaves)

    if type(test) is not Traced:
        return side(if_true if test else if_false)
    functions = [partial(each, *state) for each in (if_true, if_false)]
    return branch(
        "md.cond", test, [partial(side, if_true), partial(side, if_false)], partial(Variables, *functions)
    )


def _is_traced_count(count: Any) -> bool:
    like = count if isinstance(count, Traced) else np.asarray(count)
    if like.shape or like.dtype.kind not in "iu":
        raise uncatchable(Error(f"md.loop can't count to {count!r}. Give it an integer or a range.", here()))
    return isinstance(count, Traced)


class _PlainState:
    """A loop's state outside a trace, with the same by-value meaning as inside."""

    def __init__(self, state: Any) -> None:
        self._first, self.now = state, trees.mapped_over(_copied, state)
        self._copies = [leaf for _, leaf in trees.leaves(self.now)]

    def advance(self, new: Any) -> None:
        pairs = zip(trees.leaves(self.now), next_state(self.now, new), strict=True)
        self.now = trees.rebuilt(
            self.now, [leaf if leaf is old else _copied(leaf) for (_, old), leaf in pairs]
        )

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


def _copied(leaf: Any) -> Any:
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf
