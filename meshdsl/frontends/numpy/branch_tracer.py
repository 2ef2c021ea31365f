"""Trace both sides of `md.cond` into an `IfOp`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from meshdsl.frontends.numpy import trees
from meshdsl.frontends.numpy.arrays import Traced, cast, common_type, lift, wrap_value
from meshdsl.frontends.numpy.frames import assigned_variable
from meshdsl.frontends.numpy.recording import uncatchable
from meshdsl.frontends.numpy.region_tracer import RegionTracer
from meshdsl.frontends.numpy.state.side_effects import changes_value, snapshot_of
from meshdsl.frontends.numpy.storage import AliasCell, CapturingBlock
from meshdsl.frontends.python_state.closure_scan import Reach
from meshdsl.tensor.builder import results_like
from meshdsl.tensor.dtypes import DType
from meshdsl.tensor.elements import read
from meshdsl.tensor.ir import IfOp, Value


class _Branch(NamedTuple):
    block: CapturingBlock
    returned: Any
    """With copies of the arrays, which later updates don't reach."""
    updates: dict[AliasCell, Value]
    """What it leaves in the arrays from outside that it writes."""


class BranchTracer(RegionTracer):
    def trace(self, test: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        variable, condition = assigned_variable(), read(self._condition(test), ())
        branches = first, second = self._branch(if_true), self._branch(if_false)
        leaves, others = (
            trees.leaves(first.returned, "result"),
            trees.matching(first.returned, second.returned),
        )
        if others is None:
            self._refuse("the branches return different structures. Return the same arrays from both")
        with self._recording():
            pairs = [(leaf, other) for (_, leaf), other in zip(leaves, others, strict=True)]
            dtypes = [self._result_type(path, *pair) for (path, _), pair in zip(leaves, pairs, strict=True)]
            starts = {cell: cell.get() for cell in first.updates | second.updates}
            yields = []
            for side, branch in enumerate(branches):
                with self._trace.inside(branch.block):
                    values = [
                        cast(pair[side], dtype).value() for pair, dtype in zip(pairs, dtypes, strict=True)
                    ]
                yields.append([*values, *(starts | branch.updates).values()])
            results = IfOp(results_like(yields[0]), condition, [first.block, second.block], yields).results
            for cell, result in zip(starts, results[len(pairs) :], strict=True):
                cell.set(result)
            arrays = [_result(*each) for each in zip(results, pairs, strict=False)]
        for (path, _), array in zip(trees.leaves(first.returned, variable), arrays, strict=True):
            array.set_name(path if variable else "")
        return trees.rebuilt(first.returned, arrays)

    def _branch(self, function: Callable[[], Any]) -> _Branch:
        before = None if self._trace.is_repeating else snapshot_of(Reach(function))
        with self._trace.inside(block := CapturingBlock()):
            try:
                returned = function()
            except Exception as error:
                uncatchable(error)  # A handler would run whichever way the test turns out.
                raise
            with self._recording():
                copies = trees.mapped_over(
                    lambda leaf: wrap_value((x := lift(leaf)).value(), x.kind), returned
                )
        for change in filter(changes_value, before.changes() if before else ()):
            self._refuse(
                f'a branch changes "{change.path}", but both branches are traced, whichever will run. '
                "Return the new value, or update an array that the function makes in place"
            )
        return _Branch(block, copies, block.release(self._trace.blocks[-1]))

    def _result_type(self, path: str, first: Traced, second: Traced) -> DType:
        """A Python number takes the type that the other branch gives."""
        dtype = common_type(first, second)
        if first.shape != second.shape or any(
            x.kind != "python" and x.dtype != dtype for x in (first, second)
        ):
            self._refuse(
                f"one branch returns {first.dtype}{list(first.shape)} for {path}, and the other "
                f"{second.dtype}{list(second.shape)}. Give both one shape and type"
            )
        return dtype


def _result(value: Value, pair: Sequence[Traced]) -> Traced:
    kinds = {each.kind for each in pair}
    return wrap_value(value, "array" if "array" in kinds else "scalar" if "scalar" in kinds else "python")
