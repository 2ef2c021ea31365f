"""Keep JAX's tracing from changing the caller's objects, and refuse state that a program would freeze."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from meshdsl.errors import Error, Location
from meshdsl.frontends.python_state.closure_scan import Reach
from meshdsl.frontends.python_state.snapshot import Snapshot


@contextmanager
def preserving_state(jax: Any, roots: Sequence[Any], where: Location) -> Iterator[None]:
    """Afterwards, all that can be reached from the roots is as it was."""

    def holds(thing: Any, kinds: Any) -> bool:
        with suppress(TypeError, ValueError):  # A dictionary whose keys have no order is no pytree.
            return any(isinstance(leaf, kinds) for leaf in jax.tree.leaves(thing))
        return False

    reach = Reach(*roots)
    before = Snapshot(reach.places())
    numbers = (jax.Array, np.ndarray, np.number, float, int)
    state = [(each, each.get()) for each in reach.variables if holds(each.get(), numbers)]
    try:
        yield
        for variable, old in state:
            if variable.get() is not old and holds(variable.get(), jax.core.Tracer):
                raise Error(
                    f'the function gives "{variable.name}" a new value, which no run of the program could '
                    "keep. Pass it as an argument, and return the new value.",
                    where,
                )
    finally:
        before.restore()


def refuse_references(jax: Any, traced: Any, where: Location) -> None:
    """XLA updates a `jax.Ref` in place, through an argument and a result that the function doesn't show."""
    outside = [*traced.jaxpr.in_avals, *map(jax.typeof, traced.jaxpr.consts)]
    if any(isinstance(each, jax.ref.AbstractRef) for each in outside):
        raise Error(
            "the function uses a jax.Ref from outside, which a program can't update. Pass its contents as an "
            "argument, and return the new ones.",
            where,
        )
