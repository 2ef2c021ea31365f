"""What a `for` can step through by an index: ranges, arrays, and `enumerate`, `zip` and the like of those."""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from meshdsl.frontends.numpy import integers
from meshdsl.frontends.numpy.arrays import PYTHON_NUMBERS, Traced, lift
from meshdsl.frontends.numpy.dispatch import Function, is_traced, record
from meshdsl.frontends.numpy.python.conversions import extremum
from meshdsl.frontends.numpy.python.numbers import as_python
from meshdsl.frontends.numpy.python.variables import is_numeric
from meshdsl.frontends.numpy.sites import SHORT
from meshdsl.tensor.dtypes import INT


class Steps(NamedTuple):
    """The items `item(index)`, for each index in `range(lower, upper)`. Either bound may be traced."""

    lower: Any
    upper: Any
    """None if there is no end."""
    item: Callable[[Any], Any]
    lists: tuple[Any, ...] = ()
    """Those that the items come from, which must not change meanwhile."""

    @property
    def count(self) -> Any:
        return (
            self.upper
            if self.upper is None or (type(self.lower) is int and not self.lower)
            else self.upper - self.lower
        )

    def at(self, position: Any) -> Any:
        return self.item(position if type(self.lower) is int and not self.lower else self.lower + position)


def _index(number: Any) -> Any:
    if type(number) is not Traced:
        return operator.index(number)
    if number.dtype.kind not in "biu":
        raise TypeError(f"a {number.dtype} cannot be interpreted as an integer")
    return (
        number if (number.kind, number.dtype) == ("python", INT) else record("range", as_python, number, INT)
    )


@dataclass(frozen=True, eq=False)
class TracedRange:
    """A `range` whose start or stop is traced. Any use but a loop needs their values."""

    start: Any
    stop: Any
    step: Any

    def _plain(self) -> range:
        return range(self.start, self.stop, self.step)

    def __iter__(self) -> Iterator[int]:
        yield from self._plain()

    def __len__(self) -> int:
        return len(self._plain())

    def __getitem__(self, key: Any) -> Any:
        return self._plain()[key]

    def __contains__(self, number: Any) -> bool:
        return number in self._plain()


def traced_range(*args: Any) -> Any:
    if not is_traced(args) or not 0 < len(args) <= 3:
        return range(*args)
    start, stop, step = map(_index, (0, *args, 1) if len(args) == 1 else (*args, 1)[:3])
    return TracedRange(start, stop, step)


def _range_steps(span: range | TracedRange) -> Steps:
    start, stop, step = span.start, span.stop, span.step
    if type(step) is int and step == 1:
        return Steps(start, stop, lambda index: index)
    if isinstance(span, range):
        return Steps(0, len(span), lambda index: start + index * step)
    if type(step) is int and step == -1:
        return Steps(0, start - stop, lambda index: start - index)
    return Steps(0, -((start - stop) // step), lambda index: start + index * step)


def number_table(items: Any) -> Callable[[Any], Any] | None:
    """Looks up a traced index in a list or a tuple, if that holds numbers of one type."""
    if (
        len(kinds := set(map(type, items))) != 1
        or not is_numeric(items[0])
        or issubclass(type(items[0]), Traced | np.ndarray)
    ):
        return None
    table = np.array(items)

    def look_up(index: Any) -> Any:
        number = lift(table)[index]
        if kinds <= set(PYTHON_NUMBERS):
            number.kind = "python"
        if table.dtype.kind == "i":
            number.value_range = integers.hull(range(min(items), max(items) + 1))
        return number

    is_exact = table.dtype == np.dtype(type(items[0]))
    return (
        (lambda index: record("indexing", look_up, index) if is_traced(index) else items[index])
        if is_exact
        else None
    )


class Stepped(Iterator[Any]):
    """The result of `zip` or the like in a loop's header. It is the plain iterator to any other user."""

    def __init__(self, plain: Callable[[], Iterable[Any]], levels: Sequence[Steps], item: Function) -> None:
        self._plain, self.levels, self.item = plain, levels, item
        """Nested loops, and how their items make one of the iterator's."""

    @cached_property
    def iterator(self) -> Iterator[Any]:
        self.levels = ()
        return iter(self._plain())

    def __next__(self) -> Any:
        return next(self.iterator)


def with_plain_iterators(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function that may go through an iterator in parts."""
    return function(*(each.iterator if type(each) is Stepped else each for each in args), **kwargs)


def steps_of(iterable: Any) -> Steps | None:
    kind = type(iterable)
    if kind is TracedRange or (
        kind is range and all(x in integers.ANY for x in (iterable.start, iterable.stop))
    ):
        return _range_steps(iterable)
    if kind is Stepped and len(iterable.levels) == 1:
        (steps,) = iterable.levels
        return steps._replace(item=lambda index: iterable.item(steps.item(index)))  # type: ignore[no-any-return]
    if kind is Traced and iterable.ndim:
        return Steps(0, iterable.shape[0], iterable.__getitem__)
    if kind is np.ndarray and is_numeric(iterable) and iterable.ndim and len(iterable) > SHORT:
        return Steps(
            0,
            len(iterable),
            lambda at: record("indexing", lift, iterable)[at] if is_traced(at) else iterable[at],
        )
    if kind in (list, tuple) and len(iterable) > SHORT and (look_up := number_table(iterable)):
        return Steps(0, len(iterable), look_up, (iterable,) * (kind is list))
    return None


def _enumerate(iterable: Any, start: Any = 0) -> Steps | None:
    steps = steps_of(iterable)
    return steps and Steps(0, steps.count, lambda at: (at + _index(start), steps.at(at)), steps.lists)


def _zip(*iterables: Any, strict: bool = False) -> Steps | None:
    parts = [steps for each in iterables if (steps := steps_of(each))]
    counts = [each.count for each in parts if each.upper is not None]
    if (
        len(parts) < len(iterables)
        or not counts
        or (strict and (is_traced(counts) or counts != counts[:1] * len(parts)))
    ):
        return None
    lists = tuple(x for each in parts for x in each.lists)
    return Steps(0, extremum(min, counts), lambda at: tuple(each.at(at) for each in parts), lists)


def _reversed(sequence: Any) -> Steps | None:
    if type(sequence) is Stepped or not (steps := steps_of(sequence)):
        return None
    return Steps(0, steps.count, lambda at: steps.item(steps.upper - 1 - at), steps.lists)


def _count(start: Any = 0, step: Any = 1) -> Steps | None:
    return Steps(0, None, lambda at: start + at * step) if type(start) is type(step) is int else None


def _one_level(plain: Function, steps: Callable[..., Steps | None]) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        found = steps(*args, **kwargs)
        return (
            Stepped(lambda: plain(*args, **kwargs), [found], lambda item: item)
            if found
            else plain(*args, **kwargs)
        )

    return call


def _product(*iterables: Any, repeat: int = 1) -> Any:
    levels = [steps for each in iterables if type(each) in (range, TracedRange) and (steps := steps_of(each))]
    if len(levels) < len(iterables) or not levels * repeat:
        return itertools.product(*iterables, repeat=repeat)
    return Stepped(
        lambda: itertools.product(*iterables, repeat=repeat), levels * repeat, lambda *items: items
    )


def _ndindex(*shape: Any) -> Any:
    return _product(
        *map(traced_range, shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape)
    )


def _ndenumerate(array: Any) -> Any:
    if type(array) is not Traced or not array.ndim:
        return np.ndenumerate(array)
    indices = _ndindex(array.shape)
    return Stepped(lambda: ((at, array[at]) for at in indices), indices.levels, lambda *at: (at, array[at]))


def without_progress_bar(function: Any) -> Function | None:
    """For `tqdm` and `trange`, whose bar would only show the tracing."""
    if str(getattr(function, "__module__", "")).partition(".")[0] != "tqdm":
        return None
    if function.__name__.endswith("range"):
        return lambda *args, **_: traced_range(*args)
    return (lambda iterable, *_, **__: iterable) if isinstance(function, type) else None


_STAND_INS: list[tuple[object, Function]] = [
    (enumerate, _one_level(enumerate, _enumerate)),
    (zip, _one_level(zip, _zip)),
    (reversed, _one_level(reversed, _reversed)),
    (itertools.count, _one_level(itertools.count, _count)),
    (itertools.product, _product),
    (np.ndindex, _ndindex),
    (np.ndenumerate, _ndenumerate),
]
HEADER_CALLS = {id(plain): stand_in for plain, stand_in in _STAND_INS}
"""By the `id` of the function that each stands for in a loop's header."""
