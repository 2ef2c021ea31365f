"""Run a Python loop during a trace: keep it as a loop if its iterations are alike, or else unroll it.

A loop that can't be kept is traced again with its first iteration peeled, and then unrolled.
"""

import itertools
import warnings
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import partial
from typing import Any, NoReturn

from meshdsl.errors import Error, Location
from meshdsl.frontends.numpy.dispatch import is_traced, origins_of
from meshdsl.frontends.numpy.frames import here, user_frames, variable_where
from meshdsl.frontends.numpy.python.branches import branch
from meshdsl.frontends.numpy.python.iterations import Stepped, Steps, steps_of
from meshdsl.frontends.numpy.python.kept_loops import KeptLoop, LoopSource, Unrolls
from meshdsl.frontends.numpy.python.loop_state import TypeChange, Unsteady
from meshdsl.frontends.numpy.python.variables import Variables
from meshdsl.frontends.numpy.recording import Origins, current, refuse, retrace_with, uncatchable
from meshdsl.frontends.numpy.sites import LONG, LoopSite
from meshdsl.frontends.python_source import comprehensions

_MOST_PEELED = 2
_MOST_GUARDED = 1000
_MOST_IN_PYTHON = 10_000
"""A loop on plain numbers runs while tracing for so many iterations, since a later shape may depend on it."""
_CHECKED_ERRORS = frozenset(
    ["ArithmeticError", "IndexError", "LookupError", "OverflowError", "ValueError", "ZeroDivisionError"]
)
"""Where Python raises these, a program stops."""
_WARNED: dict[Any, Any] = {}


def for_loop(iterable: Any, source: LoopSource, names: Sequence[str]) -> None:
    if type(iterable) is Stepped and len(iterable.levels) > 1:
        _nested(iterable, (), source, names)
    elif (steps := steps_of(iterable)) and steps.lists and source.variables().reaches(steps.lists):
        _PythonLoop(source, None).unroll(iterable, "its body may change the list that it runs over")
    elif steps:
        _PythonLoop(source._replace(index_name=names[0] if names else "index"), steps).run()
    else:
        kind = getattr(iterable, "__name__", type(iterable).__name__)
        _PythonLoop(source, None).unroll(iterable, f"it runs over a {kind}, not over a range or an array")


def _nested(product: Stepped, outer: tuple[Any, ...], source: LoopSource, names: Sequence[str]) -> None:
    """One loop for each factor of a product."""
    if (depth := len(outer)) == len(product.levels):
        source.body(product.item(*outer))
        return
    name = names[depth] if len(names) == len(product.levels) else f"{''.join(names[:1])}{depth}"
    is_empty = any(is_traced(x.count) or x.count <= 0 for x in product.levels[depth + 1 :])
    level = source._replace(
        body=lambda item: _nested(product, (*outer, item), source, names),
        index_name=name,
        outputs=() if is_empty else source.outputs,
    )
    _PythonLoop(level, product.levels[depth], depth).run()


def while_loop(source: LoopSource) -> None:
    _PythonLoop(source, None).run()


class _PythonLoop:
    def __init__(self, source: LoopSource, steps: Steps | None, level: int = 0) -> None:
        self._source, self._steps, self._trace, self._location = source, steps, current(), here()
        stack = tuple((frame.f_code, frame.f_lasti) for frame in user_frames())
        self._site = LoopSite((*stack, level), _static_count(steps))
        self._peeled, self._unrolled, self._first_op = 0, 0, len(self._trace.blocks[-1].ops)

    def run(self) -> None:
        decided = next(
            (x for x in self._trace.decisions if isinstance(x, LoopSite) and x == self._site), None
        )
        is_comprehension = comprehensions.NAME in self._source.functions[0].__qualname__
        if decided or self._site.trips in range(LONG if is_comprehension else 2):
            self._unroll(decided.reason if decided else "")
            return
        if not _CHECKED_ERRORS.isdisjoint(itertools.chain(*self._trace.handlers)):
            retrace_with(frozenset([self._site]), "a `try` around it may catch an error of its body")
        self._keep(self._source.going())

    def _keep(self, going: Any, may_run_plain: bool = True) -> None:
        """`going` is the loop's test, which has just been made."""
        steps = self._steps
        if self._peeling not in self._trace.decisions:
            self._keep_from(steps, going, may_run_plain)
            return

        def peeled() -> None:
            self._source.body(*([steps.item(steps.lower)] if steps else []))
            self._steps, self._peeled = steps and steps._replace(lower=steps.lower + 1), self._peeled + 1
            self._keep(self._source.going(), may_run_plain)

        runs = going & (steps.lower < steps.upper) if steps and steps.upper is not None else going
        self._when(runs, peeled, self._source.dead)

    @property
    def _peeling(self) -> tuple[Hashable, ...]:
        """The decision to peel one more iteration."""
        return "peel", self._site, self._peeled

    def _keep_from(self, steps: Steps | None, going: Any, may_run_plain: bool) -> None:
        if going is False:
            return
        if _static_count(steps) in (0, 1):
            self._unroll("")
            return
        origins = origins_of([going, *(steps[:2] if steps else ())]) | {self._site}
        is_brief = may_run_plain and (
            not steps or (self._site.trips or _MOST_IN_PYTHON + 1) <= _MOST_IN_PYTHON
        )
        loop = KeptLoop(self._source, steps, going, self._site, origins, partial(self._give_up, origins))
        try:
            loop.trace(may_run_plain=is_brief, may_convert=self._peeled > 0)
        except Unrolls:
            self._unroll("", going)
        except Unsteady as change:
            self._trace.fatal_error = None
            if isinstance(change, TypeChange) and self._peeled < _MOST_PEELED:
                retrace_with(frozenset([self._peeling]))
            self._give_up(origins, str(change))
        except Exception as error:
            fatal, self._trace.fatal_error = self._trace.fatal_error, None
            where = error.location if isinstance(error, Error) else None
            self._retrace(
                origins,
                f"line {where.line} can't be traced for all iterations at once" if where else repr(error),
            )
            uncatchable(fatal or error)
            raise

    def _retrace(self, origins: Origins, reason: str) -> None:
        if not self._peeled:
            retrace_with(frozenset([self._peeling]))
        retrace_with(origins, reason)

    def _give_up(self, origins: Origins, reason: str) -> NoReturn:
        self._retrace(origins, reason)
        self._refuse(reason)

    def _refuse(self, reason: str) -> NoReturn:
        raise uncatchable(
            Error(
                f"this loop ends on data, so it can't be unrolled. Nor can it stay a loop, because "
                f"{reason}. "
                "Keep its state in numbers and arrays of fixed shapes and types, store a history in an array "
                "that is made before it, and draw random numbers with md.random.",
                self._location,
            )
        )

    def _when(self, test: Any, action: Callable[[], object], dead: Collection[str] = ()) -> None:
        if is_traced(test):
            variables = partial(Variables, *self._source.functions, dead=dead)
            branch("a loop", test, [action, lambda: None], variables)
        elif test:
            action()

    def _unroll(self, reason: str, going: Any = None) -> None:
        if steps := self._steps:
            if is_traced(steps[:2]):
                retrace_with(origins_of(steps[:2]), reason)
                self._refuse(reason)
            indices = itertools.count(steps.lower) if steps.upper is None else range(steps.lower, steps.upper)
            self.unroll(map(steps.item, indices), reason)
            return
        going = self._source.going() if going is None else going
        while going is True and (reason or self._unrolled < _MOST_IN_PYTHON):
            self._source.body()
            self._count_iteration(reason)
            going = self._source.going()
        if reason and going is not False:
            retrace_with(going.origins(), reason)
        self._keep(going, may_run_plain=False)

    def unroll(self, iterable: Iterable[Any], reason: str) -> None:
        items, guarded, has_ended = iter(iterable), 0, False

        def iteration() -> None:
            """A generator runs only if the loop goes on, as it may update arrays."""
            nonlocal has_ended
            if not (has_ended := (item := next(items, self)) is self):
                self._source.body(item)

        while not has_ended and (going := self._source.going()) is not False:
            if is_traced(going) and not guarded and (name := variable_where(lambda held: held is items)):
                refuse(
                    f'this loop ends on data, and so does its use of the iterator "{name}". '
                    "Make that in the loop's header, or make a list of it.",
                    going.origins(),
                )
            if (guarded := guarded + is_traced(going)) > _MOST_GUARDED:
                refuse(
                    f"this loop ends on data, and can't stay a loop, because {reason}. Give it fewer steps."
                )
            has_ended = True  # It stays so if the test is proved false.
            self._when(going, iteration)
            self._count_iteration(reason)

    def _count_iteration(self, reason: str) -> None:
        self._unrolled += 1
        is_recording = len(self._trace.blocks[-1].ops) - self._first_op >= LONG
        if self._unrolled == LONG and is_recording and reason and self._location:
            warn_of_unrolling(self._location, reason)


def warn_of_unrolling(where: Location, reason: str) -> None:
    if not current().is_repeating:
        message = f"this loop is unrolled, which makes compiling slow, because {reason}."
        warnings.warn_explicit(message, RuntimeWarning, where.file, where.line, registry=_WARNED)


def _static_count(steps: Steps | None) -> int | None:
    if not steps or steps.upper is None or is_traced([steps.lower, steps.upper]):
        return None
    count: int = max(steps.upper - steps.lower, 0)
    return count
