"""`np.random` during a trace. It draws as it always does, so its numbers are constants of the program."""

from functools import wraps
from types import ModuleType
from typing import Any

import numpy as np

from meshdsl.frontends.numpy.arrays import Traced
from meshdsl.frontends.numpy.dispatch import IMPLEMENTATIONS, Function, record
from meshdsl.frontends.numpy.frames import user_frames
from meshdsl.frontends.numpy.recording import CLOSURES, active, refuse


class GeneratorProxy(np.random.Generator):
    """A proxy, which shares the bit generator of the user's own."""

    _is_unseeded = False

    def __getattribute__(self, name: str) -> Any:
        found = super().__getattribute__(name)
        return _drawing(found) if callable(found) and not name.startswith("_") else found


def _drawing(plain: Function) -> Function:
    @wraps(plain)
    def draw(*args: Any, **kwargs: Any) -> Any:
        if (trace := active()) is None:
            return plain(*args, **kwargs)
        if plain.__name__ == "shuffle" and args and isinstance(args[0], Traced):
            return _shuffle(plain, *args, **kwargs)
        if getattr(getattr(plain, "__self__", None), "_is_unseeded", False):
            refuse(
                "this generator has no seed, but a program would repeat the numbers of one draw. "
                "Draw with md.random, whose key can be an argument or hold a loop's index."
            )
        result = plain(*args, **kwargs)
        if type(result) is np.random.Generator:
            generator = GeneratorProxy(result.bit_generator)
            generator._is_unseeded = all(each is None for each in (*args, *kwargs.values()))
            return generator
        origin = (plain.__name__, *((frame.f_code, frame.f_lineno) for frame in user_frames()))
        if (
            type(result) is not np.ndarray
            or CLOSURES.isdisjoint(trace.decisions)
            or origin in trace.decisions
        ):
            return result

        def make() -> Any:
            trace.origins |= {origin}
            return IMPLEMENTATIONS[np.array](result)

        return record(f"np.random.{plain.__name__}", make)

    return draw


def _shuffle(plain: Function, x: Any, axis: int = 0) -> None:
    """NumPy would swap the rows as a list's, and so lose those that are views."""
    plain(order := np.arange(x.shape[axis]))
    x[...] = np.take(x, order, axis)


_FUNCTIONS = {
    name: each for name in np.random.__all__ if not isinstance(each := getattr(np.random, name), type)
}
PROXIES: dict[int, Any] = {id(each): _drawing(each) for each in _FUNCTIONS.values()}
PROXIES[id(np.random)] = _module = ModuleType("numpy.random")
vars(_module).update({name: PROXIES.get(id(each), each) for name, each in vars(np.random).items()})
