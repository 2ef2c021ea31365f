"""Programs from JAX."""

from collections.abc import Callable
from typing import Any

from meshdsl.api.program import Program
from meshdsl.frontends.stablehlo.jax_lowering import from_function


def from_jax(function: Callable[..., Any], *args: Any) -> Program:
    """Make a program of what `jax.jit(function)` runs. JAX's shardings become directives.

    Args:
        function: Anything that `jax.jit` takes, or its result.
        *args: An example of each argument, as a pytree of arrays, `jax.ShapeDtypeStruct`s or `md.spec`s.

    Returns:
        A program whose arguments and results are the leaves of those pytrees.

    Example:
        >>> import jax
        >>> md.from_jax(jax.nn.relu, md.spec((8,), "float32")).results[0].shape
        (8,)
    """
    return Program(from_function(function, args))
