"""Trace the body of a Python loop for all of its iterations, and build a `ForOp` or a `WhileOp`."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple, NoReturn

from meshdsl.frontends.numpy import integers
from meshdsl.frontends.numpy.arrays import Traced, cast, wrap_value
from meshdsl.frontends.numpy.dispatch import is_traced, origins_of
from meshdsl.frontends.numpy.python.histories import Histories
from meshdsl.frontends.numpy.python.iterations import Steps
from meshdsl.frontends.numpy.python.loop_aliases import LoopAliases
from meshdsl.frontends.numpy.python.loop_state import Carried, LoopState, Unsteady
from meshdsl.frontends.numpy.python.numbers import truth, value_as
from meshdsl.frontends.numpy.python.variables import Variables, tensor_name, title_of
from meshdsl.frontends.numpy.recording import DATA, Origins, retrace_with
from meshdsl.frontends.numpy.region_tracer import RegionTracer
from meshdsl.frontends.numpy.sites import SHORT, LoopSite, arguments_in
from meshdsl.frontends.numpy.storage import AliasCell, CapturingBlock
from meshdsl.scalar.expressions import Scalar, compare, constant
from meshdsl.scalar.linear import simplified
from meshdsl.scalar.ranges import induction_symbol
from meshdsl.tensor.builder import generate, results_like
from meshdsl.tensor.dtypes import BOOL, INT
from meshdsl.tensor.elements import read
from meshdsl.tensor.facts import at_least, proves
from meshdsl.tensor.in_place import walks_over_tiles
from meshdsl.tensor.ir import ForOp, IterArg, LoopOp, TensorBlock, Value, WhileOp
from meshdsl.tensor.nest_formation import SMALL, is_nest, is_subscript, largest_op
from meshdsl.tensor.ops.scalars import every, from_index, to_index
from meshdsl.tensor.traversal import has_output


class LoopSource(NamedTuple):
    """A `for` or a `while`, as the rewritten code hands it over."""

    body: Callable[..., object]
    test: Callable[[], Any] | None
    """That of a `while`, or whether a `for` has not been left."""
    functions: tuple[Callable[..., Any], ...]
    """The rewritten code itself, whose closures hold the variables."""
    outputs: Collection[str]
    """The variables that each iteration assigns before it reads them, and that are read after the loop."""
    dead: Collection[str]
    index_name: str = ""

    def going(self) -> Any:
        return truth(self.test()) if self.test else True

    def variables(self) -> Variables:
        return Variables(*self.functions, dead=self.dead)


class Unrolls(Exception):
    """The loop had better run in Python. Nothing has changed."""


class _Body(NamedTuple):
    block: CapturingBlock
    arguments: dict[AliasCell, IterArg]
    """What it sees of each array from outside."""
    updates: dict[AliasCell, Value]
    counter: IterArg | None
    """With the `flag`, what a `WhileOp` carries for itself."""
    flag: IterArg | None
    origins: Origins
    """With those of the test."""


class KeptLoop(RegionTracer):
    def __init__(
        self,
        source: LoopSource,
        steps: Steps | None,
        going: Any,
        site: LoopSite,
        origins: Origins,
        give_up: Callable[[str], NoReturn],
    ) -> None:
        super().__init__("for" if steps else "while", origins)
        self._source, self._steps, self._going = source, steps, going
        self._site, self._give_up = site, give_up
        lower, upper = steps[:2] if steps else (0, None)
        with self._recording():
            self._lower, self._upper = _bound(lower), None if upper is None else _bound(upper)
        self._index = induction_symbol(source.index_name, self._lower, self._upper or self._lower)
        self._values = integers.index_range(lower, upper)
        self._is_open = upper is None or going is not True
        """Whether a test can end it."""
        self._ends_on_data = DATA in origins_of(going)
        self._runs_once = going is True and (
            not self._upper or proves(compare("slt", self._lower, self._upper))
        )

    def trace(self, may_run_plain: bool, may_convert: bool) -> None:
        """With `may_convert`, a number of the state may be converted to the type of its later values."""
        variables = self._source.variables()
        if variables.iterators:
            raise Unsteady(f'its body uses the iterator "{variables.iterators[0]}"')
        state = LoopState(variables, self._source.outputs, self._runs_once)
        self._histories = Histories(variables, self._origins)
        while not (body := self._trace_body(state)):
            pass
        if may_run_plain and self._is_plain(state.carried, body):
            raise Unrolls
        if not may_convert and (converted := [each for each in state.carried if each.converts]):
            raise Unsteady(f"the type of {title_of(converted[0].path)} changes")
        aliases = LoopAliases(state.carried, self._trace.blocks)
        aliases.check(body.arguments, body.updates)
        self._histories.check(state.carried, body.updates)
        with self._recording():
            loop = self._build(state.carried, body)
            self._reconsider(loop)
            results: dict[Value, Value] = dict(zip(loop.carried, loop.results, strict=True))
            self._take_results(state.carried, body, results)
            trips = self._trips(body, results)
            aliases.finish(trips, trips if type(trips) is int else int(self._runs_once), self._conflict)
            self._histories.finish(state.carried, self._give_up)
        state.leave(body.origins, self._histories.items())

    def _is_plain(self, state: list[Carried], body: _Body) -> bool:
        """Whether it computes nothing but numbers that Python knows."""
        origins = origins_of([each.final for each in state]).union(
            body.origins, *(x.origins for x in body.updates)
        )
        has_effects = body.updates.keys() - self._histories.cells() or any(map(has_output, body.block.ops))
        return origins == {self._site} and not has_effects

    def _trace_body(self, state: LoopState) -> _Body | None:
        """Nothing, if the state or the kind of loop has turned out otherwise than it was traced for."""
        known, was_open, counter, flag = list(state.carried), self._is_open, None, None
        with self._recording():
            starts = [each.start() for each in known]
            own = [generate((), INT, from_index(self._lower)), cast(self._going, BOOL).value()]
        with self._trace.inside(block := self._block(is_loop=True)):
            with self._recording():
                if was_open:
                    counter, flag = (IterArg((), each.dtype, each) for each in own)
                index = self._enter(block, to_index(read(counter, ())) if counter else self._index)
                for each, start in zip(known, starts, strict=True):
                    each.enter(start, self._origins)
                    if (each.kind, each.dtype, each.values.start) == ("python", INT, 0):
                        block.facts += (compare("sge", read(each.argument, ()), 0),)
            state.enter()
            self._histories.enter()
            self._source.body(*([self._steps.item(index)] if self._steps else []))
            going = self._source.going()
            self._is_open |= going is not True
            self._ends_on_data |= DATA in origins_of(going)
            self._histories.leave_body()
            with self._recording():
                is_settled = state.settle() and self._is_open == was_open and self._histories.is_complete
                for each in known if is_settled else ():
                    final = value_as(each.final, each.dtype)
                    each.argument.final = None if final is each.argument else final
                if counter and flag:
                    counter.final = generate((), INT, read(counter, ()) + 1)
                    flag.final = cast(going, BOOL).value()
        arguments = {each.cell: each.argument for each in block.captures}
        updates = block.release(self._trace.blocks[-1])
        for cell, before in block.invalidated.items():
            if not is_settled:  # The array may yet turn out to be part of the state.
                cell.conflict = before
            elif cell in arguments and cell.conflict:
                cell.conflict()
        if not is_settled:
            return None
        if going is True and not self._upper:
            raise Unsteady("nothing in its state ends it")
        return _Body(block, arguments, updates, counter, flag, self._origins | origins_of(going))

    def _enter(self, block: CapturingBlock, position: Scalar) -> Traced:
        """The index, as a Python integer."""
        block.conditions = (compare("sge", position, self._lower),)
        block.conditions += (compare("slt", position, self._upper),) if self._upper else ()
        block.facts += block.conditions
        block.index, block.histories = self._index if position is self._index else None, self._histories
        span = self._upper and self._index.values
        block.most_trips = span.stop - span.start if span else None
        block.ends_on_data = self._ends_on_data
        self._trace.origins = self._origins
        index = wrap_value(generate((), INT, from_index(position)), "python")
        index.value_range = self._values
        return index

    def _build(self, state: list[Carried], body: _Body) -> LoopOp:
        for cell, final in body.updates.items():
            body.arguments[cell].final = final
        arguments = [body.flag, body.counter, *(each.argument for each in state), *body.arguments.values()]
        carried = [each for each in arguments if each and each.final]
        results = results_like(carried)
        for each in results:
            each.is_update = True
        if not (body.flag and body.counter):
            assert self._upper
            return ForOp(results, carried, body.block, self._index, self._lower, self._upper, is_python=True)
        results[0].label, results[1].label = "condition", self._source.index_name or "iteration"
        tests = [read(body.flag, ())]
        tests += [compare("slt", to_index(read(body.counter, ())), self._upper)] if self._upper else []
        return WhileOp(results, carried, body.block, TensorBlock(), every(tests), is_python=True)

    def _reconsider(self, loop: LoopOp) -> None:
        """Starts over where static bounds or static subscripts give better kernels."""
        if not isinstance(loop, ForOp):
            return
        is_tiled = bool(loop.carried) and walks_over_tiles(loop)
        if is_tiled and (self._site.trips or SHORT + 1) <= SHORT and largest_op(loop) > SHORT * SMALL:
            retrace_with(frozenset([self._site]))  # Its kernels can then be split along any dimension.
        if DATA not in self._origins and is_subscript(loop) and is_nest(loop):
            retrace_with(arguments_in(self._origins))

    def _take_results(self, state: list[Carried], body: _Body, results: dict[Value, Value]) -> None:
        for cell in body.updates:
            self._trace.origins = cell.origins | body.origins
            cell.set(results[body.arguments[cell]])
        for each in state:
            last = results.get(each.argument, each.argument.source)
            last.name = tensor_name(each.path) if each.argument.final else last.name
            each.last = each.holding(last, body.origins, each.final.origins())
            each.last.storage.name = tensor_name(each.path)
            if (each.kind, each.dtype) == ("python", INT):
                entering = [integers.range_of(each.first)] if each.first is not None else []
                each.last.value_range = integers.hull(*entering, integers.range_of(each.final))

    def _trips(self, body: _Body, results: dict[Value, Value]) -> Any:
        if self._steps and not body.counter and not is_traced(self._steps[:2]):
            return self._steps.count
        end = to_index(read(results[body.counter], ())) if body.counter else self._upper
        assert end
        self._trace.origins = body.origins
        count = wrap_value(generate((), INT, from_index(at_least(end - self._lower, constant(0)))), "python")
        count.value_range = integers.index_range(0, None)
        return count

    def _conflict(self, carried: Carried) -> NoReturn:
        self._give_up(f"{title_of(carried.path)} is rebound, and may share an array that is updated in place")


def _bound(number: Any) -> Scalar:
    return simplified(to_index(number.element(()))) if is_traced(number) else constant(number)
