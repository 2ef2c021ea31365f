"""Trace a loop's body once, for all of its iterations."""

from collections.abc import Callable, Container, Sequence
from typing import Any

from meshdsl.errors import Error
from meshdsl.frontends.numpy import integers, trees
from meshdsl.frontends.numpy.arrays import PLAIN_ARRAY, Traced, cast, common_type, lift, wrap_value
from meshdsl.frontends.numpy.frames import assigned_variable, here
from meshdsl.frontends.numpy.recording import uncatchable
from meshdsl.frontends.numpy.region_tracer import RegionTracer
from meshdsl.frontends.numpy.state.side_effects import changes_value, snapshot_of
from meshdsl.frontends.numpy.storage import AliasCell
from meshdsl.frontends.python_state.closure_scan import Reach
from meshdsl.frontends.python_state.places import UNBOUND
from meshdsl.scalar.expressions import Scalar, Symbol, constant
from meshdsl.scalar.ranges import induction_symbol
from meshdsl.tensor.builder import generate, results_like
from meshdsl.tensor.dtypes import BOOL, INT, DType
from meshdsl.tensor.elements import read
from meshdsl.tensor.ir import EmptyOp, ForOp, IterArg, TensorBlock, Value, WhileOp
from meshdsl.tensor.ops.scalars import from_index, to_index


def next_state(state: Any, new: Any) -> list[Any]:
    if (leaves := trees.matching(state, new)) is None:
        raise uncatchable(
            Error(
                f"the loop's state has {len(trees.leaves(state))} arrays, and its body returns "
                f"{len(trees.leaves(new))}, or in another structure. Return a state like the first.",
                here(),
            )
        )
    return leaves


class LoopTracer(RegionTracer):
    def __init__(
        self, call: str, body: Callable[..., Any], state: Any, index_name: str, state_name: str
    ) -> None:
        super().__init__(call)
        self._functions, self._state, self._index_name = [body], state, index_name
        self._runs_again = self._trace.is_repeating
        """In the verifying call the body is traced twice, so that a body that varies is noticed."""
        variable = assigned_variable() if call != "md.scan" else ""
        self._names = [path for path, _ in trees.leaves(state, variable or state_name)]
        self._promotions: list[tuple[Traced, DType | None]] = []
        with self._recording():
            self._inits: list[Traced] = [lift(leaf) for _, leaf in trees.leaves(state)]

    def trace_for(self, count: Any, step: Callable[[Any, Any], Any]) -> Any:
        with self._recording():
            trips = to_index(cast(count, INT).element(()))
        index = induction_symbol(self._index_name, constant(0), trips)

        def numbered(state: Any) -> tuple[Any, None]:
            with self._recording():
                number = wrap_value(generate((), INT, from_index(index)), "python")
                number.value_range = integers.index_range(0, index.values.stop if index.values else None)
            return step(number, state), None

        return self._run(numbered, index, trips)

    def trace_while(self, condition: Callable[[Any], Any], body: Callable[[Any], Any]) -> Any:
        def tested(state: Any) -> tuple[Any, Value]:
            new = body(state)
            return new, self._condition(condition(trees.rebuilt(state, next_state(state, new))))

        self._functions.append(condition)
        return self._run(tested, flag=self._condition(condition(self._state)))

    def trace_scan(
        self, count: int, step: Callable[[Any, Any, Any], tuple[Any, Any]], xs: Any
    ) -> tuple[Any, Any]:
        outer, stacks = self._trace.blocks[-1], []
        with self._recording():
            sequences = trees.mapped_over(lift, xs)

        def stack(index: Any, y: Any) -> Traced:
            row = lift(y)
            with self._trace.inside(outer):
                rows = wrap_value(EmptyOp((count, *row.shape), row.dtype))
            rows[index] = row
            return rows

        def stacked(index: Any, state: Any) -> Any:
            new, ys = step(index, state, sequences)
            with self._recording():
                stacks.append(trees.mapped_over(lambda y: stack(index, y), ys))
            return new

        return self.trace_for(count, stacked), stacks[-1]

    def _run(
        self,
        step: Callable[[Any], tuple[Any, Value | None]],
        index: Symbol | None = None,
        count: Scalar | None = None,
        flag: Value | None = None,
    ) -> Any:
        """Traces the body and builds the loop. For a while loop, `step` also gives the next `flag`."""
        with self._recording():
            starts = [each.value() for each in self._inits]
            self._trace.blocks.append(block := self._block(is_loop=True))
            carried = [IterArg(each.shape, each.dtype, each) for each in starts]
            given = [wrap_value(value, first.kind) for value, first in zip(carried, self._inits, strict=True)]
        for array, name in zip(given, self._names, strict=True):
            array.storage.name, array.aliases.laid_out_by = name, frozenset()
        before = None if self._trace.is_repeating else snapshot_of(Reach(*self._functions))
        new, going_on = step(trees.rebuilt(self._state, given))
        for change in before.changes() if before else ():
            if change.old is not UNBOUND and changes_value(change):  # A new variable has passed nothing on.
                self._refuse(
                    f'the body changes "{change.path}", but it is traced only once. Put that in the loop\'s '
                    "state, or update an array that the function makes in place, and draw random numbers "
                    "with md.random"
                )
        with self._recording():
            returned = next_state(self._state, new)
            is_settled = self._settle_types([lift(each) for each in returned])
            if is_settled and self._runs_again:
                is_settled = self._runs_again = False
            for value, first, leaf in zip(carried, self._inits, returned, strict=True):
                final = cast(leaf, first.dtype).value()
                value.final = None if final is value or not is_settled else final
            if flag:
                carried.insert(0, IterArg((), BOOL, flag, going_on))
            self._trace.blocks.pop()
            arguments = {each.cell: each.argument for each in block.captures}
            updates = block.release(self._trace.blocks[-1])
            if is_settled:
                for cell, final in updates.items():
                    arguments[cell].final = final
                results = self._build(block, index, count, [*carried, *arguments.values()])
                for cell in updates:
                    cell.set(results[arguments[cell]])
                ends = zip(self._inits, self._names, carried[bool(flag) :], given, returned, strict=True)
                return trees.rebuilt(self._state, [self._last(updates, results, *each) for each in ends])
            self._inits = [cast(first, dtype) if dtype else first for first, dtype in self._promotions]
        return self._run(step, index, count, flag)

    def _settle_types(self, returned: Sequence[Traced]) -> bool:
        """Whether the state keeps its types. If a Python number doesn't, the body is traced again."""
        self._promotions = []
        for first, new, name in zip(self._inits, returned, self._names, strict=True):
            promoted = first.kind == "python" and (new.kind != "python" or new.dtype != first.dtype)
            fits = new.dtype == first.dtype or (
                new.kind == "python" and common_type(first, new) == first.dtype
            )
            if new.shape != first.shape or not (promoted or fits):
                self._refuse(
                    f'"{name}" enters the loop as {first.dtype}{list(first.shape)}, and the body returns '
                    f"{new.dtype}{list(new.shape)}. Give it one shape and type throughout"
                )
            dtype = common_type(first, new) if promoted else None
            self._promotions.append((first, dtype))
        return all(dtype is None for _, dtype in self._promotions)

    def _build(
        self, body: TensorBlock, index: Symbol | None, count: Scalar | None, arguments: list[IterArg]
    ) -> dict[Value, Value]:
        """Builds the loop, which carries the arguments that change, and gives the result for each."""
        carried = [each for each in arguments if each.final]
        lasts = results_like(carried)
        if index and count:
            ForOp(lasts, carried, body, index, constant(0), count)
        else:
            WhileOp(lasts, carried, body, TensorBlock(), read(carried[0], ()))
            lasts[0].label = "condition"
        for result in lasts:
            result.is_update = True
        return dict(zip(carried, lasts, strict=True))

    def _last(
        self,
        updated: Container[AliasCell],
        results: dict[Value, Value],
        first: Traced,
        name: str,
        value: IterArg,
        given: Traced,
        returned: Any,
    ) -> Traced:
        last = results.get(value, value.source)
        if value.final:
            last.name = first.storage.name if "." in name and first.storage.name else name
        if returned is not given or first.kind != "array" or first.read_only not in ("", PLAIN_ARRAY):
            return wrap_value(last, first.kind)
        if first.storage in updated:
            self._refuse(f'the body updates "{name}" behind the back of its state. Leave it out of the state')
        if value.final:
            first.overwrite(last)
        return first
