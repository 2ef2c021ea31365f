"""`md.jit`: a NumPy function that runs on a mesh, and is called as before."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import WRAPPER_UPDATES, cached_property, update_wrapper
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, cast

from meshdsl.api.arguments import check_directives
from meshdsl.api.mesh import Mesh
from meshdsl.errors import Error, caller
from meshdsl.frontends.numpy.recording import active
from meshdsl.runtime.local.pool import start_ranks
from meshdsl.schedule.directives import Directive

if TYPE_CHECKING:
    from meshdsl.api.jit_cache import JitCache, PreparedCall
    from meshdsl.api.planning import Plan

P = ParamSpec("P")
R = TypeVar("R")


def jit(mesh: Mesh, *directives: Directive) -> Callable[[Callable[P, R]], "JitFunction[P, R]"]:
    """Make a NumPy function run on a mesh. It is traced, planned and compiled at its first call.

    That happens again for other shapes or types, or once something that it depends on has changed.

    Args:
        mesh: From `topology.mesh`.
        *directives: As for `md.plan`. They name the function's parameters and variables.

    Returns:
        A decorator. The function that it gives also has `plan` and `place`.

    Example:
        >>> @md.jit(mesh, mesh.shard("u", "data"))
        ... def summary(u, scale=1.0):
        ...     return {"total": scale * u.sum(), "size": len(u)}
        >>> summary(np.ones(8), scale=0.5)
        {'total': np.float64(4.0), 'size': 8}
    """
    if not isinstance(mesh, Mesh):
        raise Error("md.jit takes a mesh. Write @md.jit(md.Topology.uniform(2).mesh(x=2)).", caller())
    check_directives(directives)

    def decorate(function: Callable[P, R]) -> JitFunction[P, R]:
        if not callable(function):
            raise Error(
                f"md.jit decorates a function, not a {type(function).__name__}. Put it right above def.",
                caller(),
            )
        plain = function.__func__ if isinstance(function, MethodType) else function
        return JitFunction(function, _Target(plain, mesh, directives))

    return decorate


@dataclass(eq=False)
class _Target:
    """What a method shares among all objects."""

    function: Callable[..., Any]
    mesh: Mesh
    directives: Sequence[Directive]
    has_run: bool = False

    @cached_property
    def cache(self) -> "JitCache":
        from meshdsl.api.jit_cache import JitCache  # The ranks start while the tracer is imported.

        return JitCache(self.function, self.mesh, self.directives)


class JitFunction(Generic[P, R]):
    """A function under `md.jit`. Its `__wrapped__` is the plain one."""

    __wrapped__: Callable[..., R]

    def __init__(self, function: Callable[..., R], target: _Target) -> None:
        update_wrapper(self, function, updated=WRAPPER_UPDATES if type(function) is FunctionType else ())
        self._target = target
        self._bound = (function.__self__,) if isinstance(function, MethodType) else ()

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if active():  # It becomes a part of the program that is being traced.
            from meshdsl.frontends.numpy.python.runtime import callee

            return cast(R, callee(self.__wrapped__)(*args, **kwargs))
        if not self._target.has_run:
            start_ranks(self._target.mesh.size)
            self._target.has_run = True
        return cast(R, self._prepare(args, kwargs).run())

    def plan(self, /, *args: Any, **kwargs: Any) -> "Plan":
        """The plan that a call with these arguments runs.

        Args:
            *args: As in a call. An `md.spec` may stand for an array.
            **kwargs: As in a call.

        Example:
            >>> print(md.jit(mesh, mesh.shard("x", "data", None))(layer).plan(x, w).sharding("y"))
            [8@data, 6]
        """
        return self._prepare(args, kwargs).compiled.plan

    def place(self, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Copy arrays to the ranks, where they stay for any number of calls.

        Args:
            *args: As in a call.
            **kwargs: As in a call. They are not returned.

        Returns:
            A copy of each of `args`, with distributed arrays in it. A method's object comes first.

        Example:
            >>> fast = md.jit(mesh)(layer)
            >>> _, weights = fast.place(x, w)
            >>> fast(x, weights).gather()[0]
            array([4., 4., 4., 4., 4., 4.])
        """
        return tuple(self._prepare(args, kwargs).placed()[: len(self._bound) + len(args)])

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> "PreparedCall":
        return self._target.cache.prepare(self._bound + args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "JitFunction[..., R]":
        if instance is None or self._bound:
            return self
        return JitFunction(MethodType(self.__wrapped__, instance), self._target)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name, as a function or a method is."""
        name = self.__wrapped__.__qualname__
        return (getattr, (*self._bound, name.rpartition(".")[2])) if self._bound else name

    def __repr__(self) -> str:
        return f"<md.jit of {self.__wrapped__!r}>"
