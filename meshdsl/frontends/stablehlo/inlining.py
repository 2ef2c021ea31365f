"""Inline all calls, stop loops from carrying invariants, and remove dead ops."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from meshdsl.errors import Error
from meshdsl.frontends.stablehlo.hlo import HloBlock, HloFunction, HloOp, HloValue, captured, walk


def inline_calls(function: HloFunction, functions: Mapping[str, HloFunction]) -> HloBlock:
    body = _Inliner(functions, function.name).region(function.body, {}, HloOp("", [], []))
    _hoist_invariants(body)
    _remove_dead_ops(body)
    return body


class _Inliner:
    def __init__(self, functions: Mapping[str, HloFunction], entry: str) -> None:
        self.functions, self.active = functions, [entry]

    def region(self, block: HloBlock, known: dict[HloValue, HloValue], call: HloOp) -> HloBlock:
        copy = HloBlock([replace(each) for each in block.arguments], [], [])
        copy.returned = self._splice(block, copy.arguments, known, call, copy.ops)
        return copy

    def _splice(
        self,
        block: HloBlock,
        arguments: Sequence[HloValue],
        known: dict[HloValue, HloValue],
        call: HloOp,
        ops: list[HloOp],
    ) -> list[HloValue]:
        known.update(zip(block.arguments, arguments, strict=True))
        for source in block.ops:
            outer = [frame for frame in call.frames if frame not in source.frames]
            op = replace(
                source,
                operands=[known[each] for each in source.operands],
                frames=(*source.frames, *outer),
                backward=source.backward or call.backward,
            )
            if op.name == "func.call":
                results = self._call(op, ops)
            elif op.name in ("sdy.named_computation", "async_start"):
                results = self._splice(op.regions[0], op.operands, known, op, ops)
            elif op.name in ("optimization_barrier", "async_done"):
                results = op.operands
            else:
                results = op.results = [replace(each) for each in source.results]
                op.regions = [self.region(region, known, op) for region in source.regions]
                ops.append(op)
            for old, new in zip(source.results, results, strict=True):
                known[old], new.name = new, new.name or old.name
        return [known[each] for each in block.returned]

    def _call(self, op: HloOp, ops: list[HloOp]) -> list[HloValue]:
        name = op["callee"]
        if name not in self.functions:
            raise Error(f'"{name}" is an external function. Give it a body.', op.location)
        if name in self.active:
            raise Error(f'"{name}" is recursive. Write it as a loop.', op.location)
        self.active.append(name)
        results = self._splice(self.functions[name].body, op.operands, {}, op, ops)
        self.active.pop()
        return results


def _hoist_invariants(block: HloBlock) -> None:
    """JAX makes all that a loop reads part of its carried state."""
    same: dict[HloValue, HloValue] = {}

    def visit(block: HloBlock) -> None:
        for op in block.ops:
            op.operands = [same.get(each, each) for each in op.operands]
            if op.name == "while":
                test, body = op.regions
                fixed = [given is kept for given, kept in zip(body.arguments, body.returned, strict=True)]
                for values in (test.arguments, body.arguments, op.results):
                    same.update((each, op.operands[at]) for at, each in enumerate(values) if fixed[at])
                for values in (test.arguments, body.arguments, body.returned, op.results, op.operands):
                    values[:] = [each for at, each in enumerate(values) if not fixed[at]]
            for region in op.regions:
                visit(region)
        block.returned = [same.get(each, each) for each in block.returned]

    visit(block)


def _remove_dead_ops(block: HloBlock) -> None:
    """Ops with side effects stay, so that they are refused."""
    live, kept = set(block.returned), []
    for op in reversed(block.ops):
        if not live.isdisjoint(op.results) or any(map(_has_effects, walk(HloBlock([], [op], [])))):
            for region in op.regions:
                _remove_dead_ops(region)
            live.update(op.operands, captured(op))
            kept.append(op)
    block.ops = kept[::-1]


def _has_effects(op: HloOp) -> bool:
    is_call = op.name == "custom_call" and bool(op.attributes.get("has_side_effect"))
    return is_call or op.name in ("infeed", "outfeed", "send", "recv", "sdy.sharding_group")
